"""`suggest`: which rows it picks, the table that it writes, and suspect labels."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import chisquare
from sklearn.datasets import make_blobs

import largescale as ls
from largescale.cli.main import cli
from largescale.review import pool, suggestions
from largescale.review.cells import cell_lists

pytestmark = pytest.mark.filterwarnings("ignore::largescale.GraphWarning")

#: Five islands, of which the last is too small for a sample to be sure of.
X, ISLAND = make_blobs([600, 600, 600, 600, 25], 6, center_box=(-40, 40), random_state=0)
MODELS = ["SemiSupervisedClassifier", "SSGReLSR", "SSGLReLSR", "ReLSR", "WGLR"]


def labels(islands, each=4):
    return {int(row): island for island in islands for row in np.flatnonzero(island == ISLAND)[:each]}


@pytest.fixture(params=["all rows", "a sample"])
def either_pool(request, monkeypatch):
    if request.param == "a sample":
        monkeypatch.setattr(pool, "POOL_ROWS", 150)


@pytest.mark.usefixtures("either_pool")
@pytest.mark.parametrize("name", MODELS)
def test_suggestions_are_new_distinct_and_repeatable(name):
    given = labels(range(3))
    model = getattr(ls, name)(n_jobs=1).fit(X, given)
    table = ls.suggest(model, n=12)
    assert list(table.columns) == ["row", "label", "predicted", "confidence", "reason"]
    assert len(set(table) - set(given)) == len(table) == 12
    np.testing.assert_array_equal(table["predicted"], model.transduction_[table])
    np.testing.assert_allclose(table["confidence"], model.confidence_[table.rows], atol=1e-4)
    assert list(ls.suggest(model, n=12)) == list(table)
    if hasattr(model, "graph_"):
        assert 3 in set(ISLAND[model.unreached_]) & set(ISLAND[table.rows])


@pytest.mark.usefixtures("either_pool")
def test_a_bare_graph_gets_a_row_on_every_large_island():
    table = ls.suggest(ls.knn_graph(X, n_jobs=1), n=5)
    assert len(table) == 5
    assert {0, 1, 2, 3} <= set(ISLAND[table.rows])
    assert str(table).splitlines()[1] == f"{table[0]},,,,{table['reason'][0]}"


def test_cells_link_the_sampled_rows_that_are_near():
    points = np.random.default_rng(0).random((5000, 2))
    centres = np.arange(0, 5000, 50)
    nearest = cell_lists(ls.knn_graph(points, n_jobs=1).lists.indices, centres, 0).indices[:, 0]
    gaps = np.linalg.norm(points[centres, None] - points[centres], axis=2)
    ranks = gaps.argsort(axis=1).argsort(axis=1)[np.arange(100), nearest]
    assert nearest.min() >= 0
    assert 1 <= np.median(ranks) <= 4


def test_asking_for_more_rows_than_are_left():
    y = np.r_[np.arange(27) % 2, -1, -1, -1]
    assert sorted(ls.suggest(ls.LSR().fit(X[:30], y), n=10)) == [27, 28, 29]
    assert str(ls.suggest(ls.LSR().fit(X[:30], y.clip(0)))) == "row,label,predicted,confidence,reason"
    with pytest.raises(ls.InputError, match="at least 1"):
        ls.suggest(ls.LSR().fit(X[:30], y), n=0)


@pytest.mark.parametrize("name", MODELS[:2])
def test_flipped_labels_are_the_most_suspect(name):
    given = labels(range(5), each=12)
    flipped = list(given)[::13]
    given |= {row: (given[row] + 1) % 5 for row in flipped}
    table = ls.suggest(getattr(ls, name)(n_jobs=1).fit(X, given), len(flipped), suspect=True)
    assert sorted(table) == sorted(flipped)
    np.testing.assert_array_equal(table["predicted"], ISLAND[table.rows])
    assert table["given"].tolist() == [given[row] for row in table]


def test_suspects_need_a_graph():
    with pytest.raises(ls.InputError, match="no neighbour lists"):
        ls.suggest(ls.LSR().fit(X, labels(range(2))), suspect=True)


def run(command, code=0):
    result = CliRunner().invoke(cli, f"{command} --quiet --threads 1", catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


@pytest.fixture
def formula_run(tmp_path, monkeypatch):
    """A run whose ids and first class look like formulas."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).add_prefix("x").assign(sku=[f"@{row}" for row in range(len(X))]).to_parquet("x.parquet")
    lines = [f"{row},{'b' if island else '=SUM(A1)'}" for row, island in labels(range(5)).items()]
    Path("given.csv").write_text("\n".join(["row,label", *lines]))
    run("fit x.parquet --id-column sku --labels given.csv --out run")


@pytest.mark.usefixtures("formula_run")
def test_a_filled_in_table_goes_back_as_labels_and_is_never_replaced():
    printed = run("suggest run -n 40")
    lines = list(csv.DictReader(printed.splitlines()))
    assert list(lines[0]) == ["row", "sku", "label", "predicted", "confidence", "reason"]
    assert all(line["sku"] == f"'@{line['row']}" for line in lines)
    assert {line["predicted"] for line in lines} == {"'=SUM(A1)", "b"}
    as_json = json.loads(run("suggest run -n 40 --json"))["rows"]
    assert [line["sku"] for line in as_json] == [f"@{line['row']}" for line in lines]

    for name in ("next.parquet", "next.csv"):
        run(f"suggest run -n 3 --out {name}")
        run(f"suggest run -n 40 --out {name}")
    assert Path("next.csv").read_text() == printed
    table = pd.read_csv("next.csv")
    table.assign(label=table["predicted"][:30]).to_csv("next.csv", index=False, sep=";", decimal=",")
    refit = run("fit x.parquet --id-column sku --labels given.csv --labels next.csv --out run --json")
    assert json.loads(refit)["n_labelled"] == 50

    for name, cause in {
        "next.csv": "holds labels",
        "given.csv": "holds labels",
        "x.parquet": "is not",
    }.items():
        before = Path(name).read_bytes()
        assert cause in run(f"suggest run --out {name}", code=2)
        assert Path(name).read_bytes() == before


@pytest.mark.usefixtures("formula_run")
def test_a_corrected_table_of_all_labels_replaces_the_originals():
    run("suggest run --suspect --all --out checked.csv")
    table = pd.read_csv("checked.csv")
    assert len(table) == 20
    table.loc[0, "label"] = "c"
    table.to_csv("checked.csv", index=False)
    fit = "fit x.parquet --id-column sku --out run --labels checked.csv"
    assert "labelled both" in run(f"{fit} --labels given.csv", code=2)
    run(fit)
    model = ls.load("run")
    assert model.classes_.tolist() == ["=SUM(A1)", "b", "c"]
    assert model.transduction_[table["row"][0]] == "c"


@pytest.mark.parametrize("name", ["LSR", "WGLR"])
def test_an_audit_is_uniform_over_the_unlabelled_rows(name):
    model = getattr(ls, name)(n_jobs=1).fit(X[:30], np.r_[np.arange(10) % 2, [-1] * 20])
    sheets = [ls.suggest(model, 5, random=True, random_state=seed) for seed in range(200)]
    assert sheets[0]["reason"][-1] == "audit 5 of 5" and all(len(set(sheet)) == 5 for sheet in sheets)
    for drawn in (np.concatenate(sheets), [sheet[0] for sheet in sheets]):
        counts = np.bincount(drawn, minlength=30)
        assert not counts[:10].any() and chisquare(counts[10:]).pvalue > 0.01


def test_a_huge_n_is_bounded_or_refused(monkeypatch):
    model = ls.LSR().fit(X[:40], np.r_[np.arange(10) % 2, [-1] * 30])
    for random in (False, True):
        assert sorted(ls.suggest(model, 10**30, random=random)) == list(range(10, 40))
        monkeypatch.setattr(suggestions, "MOST_AUDITED" if random else "MOST_CHOSEN", 20)
        with pytest.raises(ls.InputError, match="at most 20 rows"):
            ls.suggest(model, 10**30, random=random)


@pytest.mark.usefixtures("formula_run")
def test_a_row_left_blank_is_asked_again_only_in_an_audit():
    run("suggest run -n 30 --out blank.xlsx")
    blank = set(pd.read_excel("blank.xlsx")["row"])
    assert set(ls.suggest("run", 30)) == blank
    assert "not asked for again: 30." in run("fit x.parquet --labels given.csv --labels blank.xlsx --out run")
    again = ls.suggest("run", 30)
    assert len(again) == 30 and not blank & set(again)
    assert blank < set(ls.suggest("run", len(X), random=True))
