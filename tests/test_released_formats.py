"""What was stored in a released format must open, whole, and give the answers that it gave then."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import largescale as ls
from largescale.storage.runs import FORMAT

STORED = ["transduction_", "label_distributions_", "unreached_", "coef_", "objective_"]
STORED += ["estimated_accuracy_", "sample_weights_"]


def answers(opened, rows):
    found = {name: np.asarray(getattr(opened, name)) for name in STORED if hasattr(opened, name)}
    if (graph := opened if isinstance(opened, ls.Graph) else getattr(opened, "graph_", None)) is not None:
        found["graph"] = graph.to_scipy().toarray()
        if graph.ids is not None:
            found["ids"] = np.concatenate(list(graph.ids()))
    if hasattr(opened, "predict"):
        found["predicted"] = getattr(opened, "predict_proba", opened.predict)(rows)
    return {name: values.astype(str) if values.dtype == object else values for name, values in found.items()}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_format_still_opens(number, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released" / f"format-{number}.zip", tmp_path)
    kept = sorted(tmp_path.glob("*.npz"))
    assert len(kept) > 20
    for path in kept:
        expected = dict(np.load(path))
        found = answers(ls.load(path.with_suffix("")), expected.pop("rows"))
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(found[name], values, atol=5e-3, err_msg=f"{path.stem} {name}")
            else:
                np.testing.assert_array_equal(found[name], values)
