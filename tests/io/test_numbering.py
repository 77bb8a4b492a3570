"""Row numbers that do not count from 0 are refused where the data shows it, and only there."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import largescale as ls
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
