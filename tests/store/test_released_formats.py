"""What was stored in a released format must open, whole, and give the answers that it gave then."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import largescale as ls

ARCHIVES = sorted((Path(__file__).parents[1] / "released").glob("format-*.zip"))

STORED = ["transduction_", "label_distributions_", "unreached_", "coef_", "objective_"]
STORED += ["estimated_accuracy_", "sample_weights_", "novelty_"]


def as_table(rows):
    """With a column of categories and some empty cells."""
    table = pd.DataFrame(np.where(rows < -1.5, np.nan, rows), columns=list("vwxyz"))
    return table.assign(side=np.where(rows[:, 0] > 1, "left", "right"))


def answers(opened, rows):
    rows = as_table(rows) if "side" in getattr(opened, "feature_names_in_", ()) else rows
    found = {name: np.asarray(getattr(opened, name)) for name in STORED if hasattr(opened, name)}
    if (graph := opened if isinstance(opened, ls.Graph) else getattr(opened, "graph_", None)) is not None:
        found["graph"] = graph.to_scipy().toarray()
        if graph.ids is not None:
            found["ids"] = np.concatenate(list(graph.ids()))
    if hasattr(opened, "predict"):
        found["predicted"] = getattr(opened, "predict_proba", opened.predict)(rows)
    if "novelty_" in found:
        found["predicted_novelty"] = opened.predict_novelty(
            rows + 1 if isinstance(rows, np.ndarray) else rows
        )
    return {name: values.astype(str) if values.dtype == object else values for name, values in found.items()}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_released_format_still_opens(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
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


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_released_run_can_be_reviewed_saved_again_and_refitted(archive, tmp_path, run_cli):
    shutil.unpack_archive(archive, tmp_path)
    rows, run = np.load(tmp_path / "default-table-run.npz")["rows"], tmp_path / "default-table-run"
    truth = np.array(["a", "b", "c"])[np.arange(48) % 3]
    assert ls.evaluate(run, truth).n_rows == 33
    assert len(ls.suggest(run, 5)) == len(ls.suggest(run, 5, suspect=True)) == 5
    assert len(ls.suggest(tmp_path / "graph", 5)) == 5
    ls.report(run, tmp_path / "report.html")
    ls.load(run).save(tmp_path / "again", training=True)
    np.testing.assert_array_equal(*(ls.load(path).predict_proba(rows) for path in (run, tmp_path / "again")))
    np.save(tmp_path / "rows.npy", rows)
    np.save(tmp_path / "labels.npy", np.where(np.arange(48) < 24, truth, ""))
    run_cli("fit", "rows.npy", "--labels", "labels.npy", "--out", run, "--graph", "knn-run")
    assert ls.evaluate(run, truth).n_rows == 24
