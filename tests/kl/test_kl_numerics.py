"""The KL-weighted solvers against dense, one-problem-at-a-time twins."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import rel_entr, softmax

from largescale.blocks import slices
from largescale.kl.classifiers.decision import ResidualClassifier
from largescale.kl.classifiers.dictionary import build_dictionary
from largescale.kl.classifiers.search import search
from largescale.kl.classifiers.tuning import Tuning
from largescale.kl.regressor import moments as kl_moments
from largescale.kl.regressor.moments import Samples
from largescale.kl.regressor.regression import Settings, fit_regression
from largescale.kl.weights import weigh
from largescale.linalg.threads import using_threads

ALPHA, GAMMA = 0.02, 2e-4
EXACT = Tuning(ALPHA, GAMMA, tol=1e-11, max_iter=1000)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def problem(per_class=4, d=120):
    """Three classes, and two queries of each with a quarter of their features overwritten."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(1, 3, (3, d))
    codes = np.arange(3).repeat(per_class)
    rows, queries = (centres[c] + 0.1 * rng.normal(size=(len(c), d)) for c in (codes, np.arange(6) % 3))
    queries[:, : d // 4] = rng.uniform(0, 6, (6, d // 4))
    return rows, codes, queries


def printed_objective(A, y, beta, w, u, alpha, gamma):
    return len(y) * (w @ (y - A @ beta) ** 2 + gamma * rel_entr(w, u).sum()) + alpha * beta @ beta


def best_weights(e, u, gamma):
    return softmax(np.log(u) - e**2 / gamma)


def weighted_ridge(A, y, w, penalty):
    return np.linalg.solve(len(y) * (A.T * w) @ A + np.diag(penalty), len(y) * (A.T * w) @ y)


def alternate(A, y, beta, u, gamma, penalty):
    for _ in range(300):
        w = best_weights(y - A @ beta, u, gamma)
        beta = weighted_ridge(A, y, w, penalty)
    return beta, w


def test_weights_of_a_case_worked_by_hand():
    weights, loss = weigh(np.array([[0.0, 1.0]]), np.array([1 / np.log(3)]), np.ones(2))
    np.testing.assert_allclose(weights, [[1.5, 0.5]])
    np.testing.assert_allclose(loss, 2 * np.log(1.5) / np.log(3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_widths_give_the_least_and_the_mean_square(dtype):
    residuals = np.array([[1.0, 2.0, 3.0, 0.0]] * 2, dtype)
    weights, loss = weigh(residuals, np.array([1e-300, 1e300]), np.array([2, 1, 1, 0], dtype))
    np.testing.assert_allclose(weights, [[4, 0, 0, 0], [2, 1, 1, 0]])
    np.testing.assert_allclose(loss, [4, 15], rtol=1e-6)


@pytest.mark.parametrize("shape", [(4, 120), (20, 40)], ids=["few atoms", "more atoms than features"])
@pytest.mark.parametrize("uniform", [True, False])
def test_descent_is_monotone_and_ends_where_the_dense_oracle_does(shape, uniform):
    rows, codes, queries = problem(*shape)
    u = np.ones(shape[1]) if uniform else np.random.default_rng(1).uniform(0.2, 1, shape[1])
    u /= u.sum()
    dictionary = build_dictionary(rows, codes, u, np.float64)
    found = ResidualClassifier(dictionary, EXACT).explain(queries)
    assert (np.diff(found.objective) <= 1e-15).all()
    assert (found.objective[:, -1] < found.objective[:, 0]).all()
    starts = dictionary.coefficients(search(dictionary, EXACT, *dictionary.queries(queries)).code)
    A = unit(rows).T
    for i, y in enumerate(unit(queries)):
        beta, w = alternate(A, y, starts[i], u, GAMMA, np.full(len(rows), ALPHA))
        np.testing.assert_allclose(found.coefficients[i], beta, atol=1e-7)
        np.testing.assert_allclose(found.weights[i], w, atol=1e-7)
        assert found.objective[i, -1] == pytest.approx(printed_objective(A, y, beta, w, u, ALPHA, GAMMA))
        beta = found.coefficients[i]
        slope = len(y) * A.T @ (found.weights[i] * (y - A @ beta)) - ALPHA * beta
        assert np.abs(slope).max() < 1e-9


def test_class_distances_count_the_kl_term():
    rows, codes, queries = problem()
    _, fit, _ = ResidualClassifier(build_dictionary(rows, codes, dtype=np.float64), EXACT, 1.0).fits(queries)
    u = np.full(120, 1 / 120)
    for i, y in enumerate(unit(queries)):
        members = codes == i % 3
        A = unit(rows[members]).T
        beta, w = alternate(A, y, fit.coefficients[i, members], u, GAMMA, np.full(4, ALPHA))
        np.testing.assert_allclose(fit.coefficients[i, members], beta, atol=1e-7)
        assert fit.distances[i].min() == pytest.approx(printed_objective(A, y, beta, w, u, ALPHA, GAMMA))


@pytest.mark.parametrize("gamma", [1e12, np.inf])
@pytest.mark.parametrize("fusion", [0.0, 1.0])
def test_a_large_gamma_gives_ridge_regression(gamma, fusion):
    rows, codes, queries = problem()
    tuning = Tuning(ALPHA, gamma, tol=1e-11, max_iter=50)
    found = ResidualClassifier(build_dictionary(rows, codes, dtype=np.float64), tuning, fusion).explain(
        queries
    )
    for i, y in enumerate(unit(queries)):
        members = (codes == i % 3) | (fusion == 0)
        A = unit(rows[members]).T
        beta = np.linalg.solve(A.T @ A + ALPHA * np.eye(A.shape[1]), A.T @ y)
        np.testing.assert_allclose(found.coefficients[i, members], beta, atol=1e-9)
        assert found.objective[i, -1] == pytest.approx(np.sum((y - A @ beta) ** 2) + ALPHA * beta @ beta)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_automatic_weights_stay_spread_and_finite_on_odd_queries(dtype):
    rows, codes, queries = problem()
    spiked = rows[4].copy()
    spiked[:3] = 1e9
    odd = np.vstack(
        [rows[0], spiked, 0 * rows[0], 1e150 * rows[8], 1e-150 * rows[8], np.eye(120)[0], -rows[0]]
    )
    model = ResidualClassifier(build_dictionary(rows, codes, dtype=dtype), Tuning(), 0.5)
    with np.errstate(all="raise", under="ignore"):
        weights, probabilities = model.explain(np.vstack([odd, queries])).weights, model.probabilities(odd)
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    assert (1 / np.square(weights).sum(axis=1) > 120 / 4).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[[0, 1, 3, 4]].argmax(axis=1).tolist() == [0, 1, 2, 2]


def test_a_query_does_not_depend_on_its_block_or_on_threads():
    rows, codes, queries = problem()
    model = ResidualClassifier(build_dictionary(rows, codes, dtype=np.float64), Tuning(), 0.5)
    many = np.tile(queries, (50, 1))
    with using_threads(1):
        together = model.evidence(many)
    with using_threads(2):
        np.testing.assert_array_equal(model.evidence(many), together)
    alone = np.concatenate([model.evidence(query[None]) for query in queries])
    np.testing.assert_allclose(together[-6:], alone, atol=1e-9)


def regression(n=400, d=6):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(n, d)), rng.normal(size=d)
    y = X @ coef + 2 + 0.3 * rng.normal(size=n)
    y[rng.random(n) < 0.3] += 20
    return X, y, coef


def fit(X, y, u=None, block=10**9, sample=10**9, **settings):
    u = np.ones(len(y)) if u is None else u

    def every(function):
        return [function(Samples(X[part], y[part], u[part])) for part in slices(len(y), block)]

    settings = Settings(tol=1e-9, max_iter=300)._replace(**settings)
    return fit_regression(every, Samples(X[:sample], y[:sample], u[:sample]), len(y), settings)


@pytest.mark.parametrize("gamma", [0.5, 1e14], ids=["robust", "ridge"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("widest", [1024, 2], ids=["gram", "operator"])
def test_regression_agrees_with_the_dense_oracle(gamma, layout, widest, monkeypatch):
    monkeypatch.setattr(kl_moments, "WIDEST_GRAM", widest)
    X, y, coef = regression()
    u = softmax(np.random.default_rng(1).normal(size=len(y)))
    found = fit(layout(X), y, 7 * u, block=90, sample=150, alpha=3.0, gamma=gamma)
    A = np.column_stack([X, np.ones(len(y))])
    theta, w = alternate(A, y, np.append(coef, 2), u, gamma, [3.0] * 6 + [0])
    assert found.converged
    np.testing.assert_allclose(np.append(found.coef, found.intercept), theta, atol=1e-6)
    assert (np.diff(found.objective) <= 1e-12 * found.objective[0]).all()
    e = y - A @ theta
    loss = w @ e**2 + (gamma * rel_entr(w, u).sum() if gamma < 1 else 0)
    assert found.objective[-1] == pytest.approx(len(y) * loss + 3 * theta[:-1] @ theta[:-1])


def test_regression_fits_a_feature_that_its_sample_lacks():
    X, y, _ = regression(2000)
    rare = np.arange(2000) >= 1950
    found = fit(np.column_stack([X, rare]), y + 9 * rare, sample=500)
    assert found.coef[-1] == pytest.approx(9, abs=0.3)


@pytest.mark.parametrize("gamma", [None, 1e-300])
def test_regression_stays_finite_with_huge_outliers_and_repeated_columns(gamma):
    X, y, coef = regression()
    y[y > 14] = 1e30
    found = fit(np.column_stack([X, X[:, 0], np.ones(len(y))]), y, block=50, gamma=gamma, max_iter=20)
    assert np.isfinite(found.objective).all() and np.isfinite(found.coef).all()
    if gamma is None:
        np.testing.assert_allclose(found.coef[1:6], coef[1:], atol=0.1)


def test_the_global_distance_is_a_class_residual_over_its_share_of_the_coefficients():
    rows, codes, queries = problem()
    fit = ResidualClassifier(build_dictionary(rows, codes, dtype=np.float64), EXACT).fits(queries)[0]
    for k in range(3):
        beta = fit.coefficients[:, codes == k]
        squares = (unit(queries) - beta @ unit(rows[codes == k])) ** 2
        expected = (fit.descent.weights * squares).sum(axis=1) / (beta**2).sum(axis=1)
        np.testing.assert_allclose(fit.distances[:, k], expected)


def test_the_automatic_penalty_of_the_regression_is_the_noise_over_the_size_of_the_coefficients():
    X, y, coef = regression(2000)
    assert fit(X, y).alpha == pytest.approx(0.3**2 / np.mean(coef**2), rel=0.3)


def test_regression_finds_the_bulk_where_the_targets_vary_far_more_than_their_errors():
    rng = np.random.default_rng(0)
    X, coef = rng.standard_t(2, size=(400, 20)), rng.normal(size=20)
    y = X @ coef + 0.01 * rng.normal(size=400) + (np.arange(400) < 160) * rng.normal(10, 3, 400)
    np.testing.assert_allclose(fit(X, y).coef, coef, atol=0.01)


def test_heavy_tails_first_keep_a_small_group_from_being_taken_for_outliers():
    X, y, _ = regression()
    rare = np.arange(400) >= 380
    assert fit(np.column_stack([X, rare]), y + 200 * rare).coef[-1] == pytest.approx(200, abs=0.5)
