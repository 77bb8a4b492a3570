"""A few wild cells, wherever they lie, and the order of columns, leave the other rows' labels alone."""

import numpy as np
import pytest
from problems import blobs, objective, reveal
from scipy import sparse
from sklearn.datasets import load_digits

import largescale as ls

RBF = {"kernel": "rbf", "n_components": 400}
MODELS = [
    ls.LSR(),
    ls.DLSR(),
    ls.ReLSR(**RBF),
    ls.SSGReLSR(graph_weight=0.1, weights="heat_unsquared"),
    ls.SSGReLSR(**RBF),
    ls.SSGReLSR(kernel="graph", n_components=100),
    ls.SSGLReLSR(n_candidates=8),
    ls.GLR(max_atoms=6),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_wild_cells_and_the_order_of_columns_change_few_other_labels(model, small_blocks):
    X, _, y = blobs(400, 12, per_class=15, spread=1.2)
    expected, spoilt = model.fit(X, y).transduction_, X.copy()
    assert (model.fit(X[:, ::-1], y).transduction_ == expected).mean() > 0.995
    rows = [0, 399, *np.flatnonzero(y == 1)[:1], *np.flatnonzero(y == 2)[:1]]
    spoilt[rows, [0, 3, 3, 7]] = 1e9, -1e9, 1e20, -9999
    assert np.delete(model.fit(spoilt, y).transduction_ == expected, rows).mean() > 0.98
    assert spoilt[0, 0] == 1e9


@pytest.mark.parametrize("width", [40, 1100], ids=["made dense", "kept sparse"])
def test_a_wild_cell_in_sparse_rows_counts_as_empty(width):
    X = sparse.random_array((200, width), density=8 / width, rng=0, format="csr")
    y, spoilt = reveal(np.arange(200) % 2, 50), X.copy()
    X.data[0], spoilt.data[0] = 0, 1e9
    np.testing.assert_allclose(ls.ReLSR().fit(spoilt, y).coef_, ls.ReLSR().fit(X, y).coef_, atol=1e-6)


def test_coefficients_stay_in_the_units_of_the_input():
    X, _, y = blobs()
    X[5, 2] = 1e9
    model = ls.ReLSR().fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-6)


def test_without_rescaling_the_objective_is_that_of_the_raw_values():
    X, truth, _ = blobs(100)
    X[5, 2] = 1e4
    model = ls.ReLSR(0.5, rescale=False).fit(X, truth)
    value = objective("ReLSR", model.coef_.T, model.intercept_, X, truth, 0.5 * np.eye(6))[0]
    assert model.objective_[-1] == pytest.approx(value)


def test_spikes_that_mark_a_class_are_kept():
    X, truth = np.random.default_rng(0).normal(size=(1000, 4)), (np.arange(1000) < 8).astype(int)
    X[:8, 1] = 5000
    np.testing.assert_array_equal(ls.ReLSR().fit(X, reveal(truth, 4)).transduction_, truth)


def test_the_trial_noise_of_the_kl_models_follows_the_columns():
    from largescale.kl.classifiers.selection import _corrupted

    rows, order, unmasked = (
        load_digits().data[:50],
        np.random.default_rng(0).permutation(64),
        np.ones(64, bool),
    )
    varying = rows.any(axis=0)[order]
    found, expected = _corrupted(rows[:, order], unmasked), _corrupted(rows, unmasked)[:, order]
    np.testing.assert_array_equal(found[:, varying], expected[:, varying])
