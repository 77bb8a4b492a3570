"""`why`: a row's label, its runner-up, and the labels behind it."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from problems import blobs

import largescale as ls
from largescale.cli.main import cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, TRUTH, Y = blobs(150, spread=3)
ROW, GIVEN = int(Y.argmin()), int(Y.argmax())
TEXTS = [f"note\x1b[2J\n{row}" for row in range(150)]


def run_with(ids, folder, name="SemiSupervisedClassifier"):
    pd.DataFrame(X).add_prefix("x").assign(sku=ids, text=TEXTS).to_parquet(folder / "a.parquet")
    model = getattr(ls, name)(n_jobs=1).fit(ls.open_data(folder / "a.parquet", id_column="sku"), Y)
    model.save(folder / "run", training=True)
    return model


def command(folder, *arguments, code=0):
    result = CliRunner().invoke(
        cli, ["why", str(folder / "run"), *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("name", ["SemiSupervisedClassifier", "SSGReLSR"])
def test_it_agrees_with_the_model_and_names_labels_of_the_class(name, tmp_path):
    model = run_with([f"s{row}" for row in range(150)], tmp_path, name)
    found = ls.why(model, ROW, 3, show=["text"])
    second, first = np.argsort(model.label_distributions_[ROW])[-2:]
    assert (found.id, found.label, found.runner_up) == (f"s{ROW}", first, second)
    assert found.confidence == pytest.approx(model.confidence_[ROW])
    assert found.novelty == (pytest.approx(model.novelty_[ROW]) if hasattr(model, "novelty_") else None)
    weights = [other.weight for other in found.influences]
    assert weights == sorted(weights, reverse=True) and 0 < sum(weights) <= 1 + 1e-6 and len(weights) <= 3
    assert found.influences[0].label == TRUTH[ROW]
    for other in found.influences:
        assert (other.label, other.shown) == (Y[other.row], {"text": TEXTS[other.row]})
    printed = command(tmp_path, f"s{ROW}", GIVEN, "--show", "text")
    assert f"Row {ROW} (s{ROW}) is {first}" in printed and "that label was given" in printed
    assert f"note [2J {ROW}" in printed and "\x1b" not in printed


def test_a_model_with_no_graph_names_the_nearest_labels_while_it_has_its_data(tmp_path):
    labelled = np.flatnonzero(Y >= 0)
    distances = np.linalg.norm(X[labelled] - X[ROW], axis=1)
    model, bare = run_with(np.arange(150) + 500, tmp_path, "LSR"), ls.LSR().fit(X, Y)
    for found in (ls.why(model, [GIVEN, ROW], 3)[1], ls.why(bare, ROW, 3, data=X)):
        assert [other.row for other in found.influences] == labelled[np.argsort(distances)[:3]].tolist()
        assert [other.distance for other in found.influences] == pytest.approx(np.sort(distances)[:3], 1e-4)
    assert "nearest labelled rows, and their distances" in command(tmp_path, 500 + ROW, "--show", "text")
    pd.read_parquet(tmp_path / "a.parquet")[::-1].to_parquet(tmp_path / "a.parquet")
    for found in (ls.why(model, ROW), ls.why(bare, ROW), ls.why(bare, ROW, data=X[::-1])):
        assert found.influences == [] and "--data" in str(found)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-25), (0, 1e15)])
def test_the_nearest_labels_are_the_same_in_any_units(offset, scale):
    moved = X * scale + offset
    usual, found = (ls.why(ls.LSR().fit(rows, Y), ROW, data=rows).influences for rows in (X, moved))
    assert [other.row for other in found] == [other.row for other in usual]
    assert [other.distance / scale for other in found] == pytest.approx([other.distance for other in usual])


def test_numbers_are_ids_where_the_ids_are_numbers(tmp_path):
    model = run_with(np.arange(150)[::-1] + 100, tmp_path, "LSR")
    assert [found.row for found in ls.why(model, [120, "120"])] == [120, 129]
    assert json.loads(command(tmp_path, 120, "--json"))["rows"][0]["row"] == 129
    assert json.loads(command(tmp_path, 120, "--rows", "--json"))["rows"][0]["id"] == 129
    assert "add --rows" in command(tmp_path, 7, code=2)
    for row in (150, -1, 1.5):
        with pytest.raises(ls.InputError, match="numbered 0 to 149"):
            ls.why(model, row)
