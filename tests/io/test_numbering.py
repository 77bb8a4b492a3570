"""Row numbers that count from 1, or whose rows have moved, are refused where that shows, and only there."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import largescale as ls
from largescale.cli import fit
from largescale.errors import InputError

N = 600
RNG = np.random.default_rng(0)
TRUE = RNG.integers(3, size=N)
X = 4 * np.eye(3, 5)[TRUE] + RNG.normal(size=(N, 5))
ROWS = RNG.choice(np.arange(1, N - 2), 60, replace=False)


def table(first, true=TRUE, rows=ROWS):
    return pd.DataFrame({"row": rows + first, "label": true[rows]})


@pytest.mark.parametrize("first", [1, 2])
def test_numbers_that_count_from_elsewhere_are_refused(first, tmp_path):
    table(first).to_csv(path := tmp_path / "y.csv", index=False)
    units = pd.DataFrame(X * [1, 1e-3, 1e4, 1e6, 1]).add_prefix("x")
    model = ls.LSR().fit(X, table(0)[:12])
    mapping = dict(table(first).to_numpy().tolist())
    for attempt in (
        lambda: ls.LSR().fit(X, path),
        lambda: ls.LSR().plan(sparse.csr_array(X), mapping),
        lambda: ls.LSR().plan(units, [{0: TRUE[0]}, table(first)]),
        lambda: ls.evaluate(model, path),
        lambda: model.score(X, mapping),
    ):
        with pytest.raises(InputError, match=f"count from {first}.*subtract {first}"):
            attempt()


def test_a_line_for_row_0_settles_it(tmp_path):
    (path := tmp_path / "y.csv").write_text(table(1).to_csv(index=False) + "0,\n")
    assert ls.LSR().plan(X, path).understood.labelled_rows == len(ROWS)


@pytest.mark.parametrize("kind", ["shuffled", "sorted", "cyclic", "noise", "constant"])
def test_numbers_that_count_from_0_are_not(kind):
    rng = np.random.default_rng(1)
    for n_classes, n_labels in [(2, 16), (2, 200), (5, 40), (30, 60)]:
        true = {"sorted": np.arange(N) * n_classes // N, "cyclic": np.arange(N) % n_classes}.get(
            kind, rng.integers(n_classes, size=N)
        )
        rows = 3 * np.eye(n_classes)[true] * (kind != "noise") + rng.normal(size=(N, n_classes))
        y = table(0, true, rng.choice(np.arange(2, N), n_labels, replace=False))
        assert ls.LSR().plan(rows * (kind != "constant"), y).understood.labelled_rows == n_labels


MOVES = {
    "shuffled": RNG.permutation(N),
    "one deleted": np.delete(np.arange(N), N // 2),
    "added on top": np.r_[-1, -2, np.arange(N - 2)],
}
FRAME = (
    pd.DataFrame(X.round(3))
    .add_prefix("x")
    .assign(age=RNG.integers(18, 60, N), town=RNG.choice(list("abc"), N))
)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_refit_notices_that_numbered_rows_have_moved(move, form):
    model, order = ls.LSR().fit(X, table(0)), MOVES[move]
    with pytest.raises(InputError, match="Rows have moved"):
        model.plan(form(X[order]), table(0))
    renumbered = table(0, TRUE[order], np.flatnonzero(np.isin(order, ROWS)))
    for rows, y in [
        (X[order], renumbered),
        (np.r_[X, X[:9]], table(0)),
        (2 * X, table(0)),
        (X[:, :4], table(0)),
    ]:
        assert model.plan(form(rows), y).understood.rows == len(rows)


def test_a_run_notices_it_too_and_is_kept(tmp_path):
    table(0).to_csv(tmp_path / "y.csv", index=False)
    arguments = [
        tmp_path / "x.csv",
        "--labels",
        tmp_path / "y.csv",
        "--model",
        "lsr",
        "--out",
        tmp_path / "run",
    ]
    for rows in (FRAME, FRAME.sort_values("age")):
        rows.to_csv(tmp_path / "x.csv", index=False)
        error = CliRunner().invoke(fit.command, list(map(str, arguments))).exception
        assert error is None if rows is FRAME else "Rows have moved" in str(error)
    assert ls.evaluate(tmp_path / "run", TRUE).accuracy > 0.8


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.filterwarnings("ignore:Left out of the features")
def test_shown_columns_give_away_a_sheet_whose_rows_have_moved(move):
    sheet = table(0).assign(
        predicted=0, reason="random", **FRAME.loc[ROWS, ["town", "age"]].reset_index(drop=True)
    )
    with pytest.raises(InputError, match="'age' differs"):
        ls.LSR().plan(FRAME.iloc[MOVES[move]].reset_index(drop=True), sheet)
    saved_index = {"Unnamed: 0": lambda frame: np.arange(len(frame))}
    assert ls.LSR().plan(FRAME.assign(**saved_index), sheet.assign(**saved_index)).understood.rows == N
    for returned in (sheet, sheet.assign(age=sheet.age.astype(str) + " years"), sheet.assign(town="a")):
        assert ls.LSR().plan(FRAME, returned).understood.labelled_rows == len(ROWS)


def test_truth_beside_the_features_is_not_taken_in_another_order():
    rows = FRAME.round()
    model, truth = ls.LSR().fit(rows, table(0)), rows.assign(label=TRUE)
    assert ls.evaluate(model, truth).accuracy > 0.8
    with pytest.raises(InputError, match="another order"):
        ls.evaluate(model, truth.sort_values("age", ignore_index=True))


def test_numbers_that_are_the_datas_ids_are_not_taken_for_rows(tmp_path):
    ids = MOVES["shuffled"]
    y = dict(zip(ids[ROWS].tolist(), TRUE[ROWS].tolist(), strict=True))
    ticketed = pd.DataFrame({"ticket": ids, "vector": list(X)})
    pd.Series(y).to_csv(tmp_path / "y.csv", header=False)
    by_id = pd.DataFrame({"id": np.arange(N), "label": TRUE[np.argsort(ids)]})
    for rows, labels, cause in [
        (FRAME.set_axis(ids), y, "are the data's index"),
        (ticketed, tmp_path / "y.csv", "are the data's 'ticket'"),
        (ticketed, by_id, "'ticket' in another order"),
    ]:
        with pytest.raises(InputError, match=cause):
            ls.LSR().plan(rows, labels)
    by_row = dict(table(0).to_numpy().tolist())
    for rows, labels in [(FRAME.set_axis(ids), by_row), (ticketed, by_row)]:
        assert ls.LSR().plan(rows, labels).understood.labelled_rows == len(ROWS)
    for labels, n in [(by_row, len(ROWS)), (by_id.assign(label=TRUE), N)]:
        assert ls.LSR().plan(ticketed[["vector"]], labels).understood.labelled_rows == n
