"""The retargeted family against dense oracles."""

import tracemalloc
import warnings

import dask
import numpy as np
import pytest
import zarr
from problems import blobs, laplacian, objective, optimality_gap, optimum, reveal, true_distances
from scipy import sparse
from scipy.optimize import nnls
from sklearn.datasets import make_circles

import largescale as ls

RAW = {"rescale": False, "fit_intercept": False}
FAMILY = ["LSR", "DLSR", "ReLSR", "SSGReLSR", "SSGLReLSR"]


def never_rises(values):
    return (np.diff(values) <= 1e-10 * values[0]).all()


def rescaled(X):
    centred = X - X.mean(axis=0)
    return centred / np.sqrt((centred**2).sum(axis=1).mean())


@pytest.mark.parametrize("name", ["LSR", "DLSR", "ReLSR"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("d", [5, 40])
def test_convex_models_reach_the_optimum(name, intercept, d):
    X, _, y = blobs(80, d, 4, 5, spread=0.7)
    model = getattr(ls, name)(alpha=0.5, rescale=False, fit_intercept=intercept).fit(X + 1, y)
    problem = X[y >= 0] + 1, y[y >= 0], 0.5 * np.eye(d)
    value = objective(name, model.coef_.T, model.intercept_, *problem)[0]
    assert value == pytest.approx(model.objective_[-1], rel=1e-9)
    assert value == pytest.approx(optimum(name, *problem, intercept), rel=1e-6)
    assert never_rises(model.objective_) and len(model.objective_) == model.n_iter_


@pytest.mark.parametrize("graph", ["knn", "sparse", "own"])
@pytest.mark.parametrize("solver", ["auto", "matrix_free"])
def test_ssgrelsr_reaches_the_optimum_on_its_graph(graph, solver):
    X, _, y = blobs(120, 6)
    if graph == "own":
        graph = sparse.random_array((120, 120), density=0.05, rng=0)
    model = ls.SSGReLSR(0.2, graph=graph, graph_weight=0.05, solver=solver).fit(X, y)
    S, Z = model.graph_.to_scipy().toarray(), rescaled(X)
    np.testing.assert_array_equal(S, S.T)
    M = 0.2 * np.eye(6) + 0.05 * Z.T @ laplacian(S) @ Z
    assert model.objective_[-1] == pytest.approx(optimum("ReLSR", Z[y >= 0], y[y >= 0], M, True), rel=1e-6)
    assert never_rises(model.objective_)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-9)


@pytest.mark.parametrize(("weights", "power"), [("heat", 2), ("heat_unsquared", 1)])
def test_the_knn_graph_has_an_edge_where_either_row_lists_the_other(weights, power):
    X, _, y = blobs(100)
    model = ls.SSGReLSR(n_neighbors=4, weights=weights, bandwidth=3.0, **RAW).fit(X, y)
    table, nearest = true_distances(X, 4)
    listed = table <= nearest[:, -1:]
    np.testing.assert_allclose(
        model.graph_.to_scipy().toarray(), (listed | listed.T) * np.exp(-(table**power) / 3), rtol=1e-5
    )


def test_mutual_weights_weaken_one_sided_edges_and_are_the_ones_minimised(small_blocks):
    X, _, y = blobs(400)
    settings = {"graph": ls.knn_graph(X, 4), "patch_rows": 100, "graph_weight": 0.1, "bandwidth": 3.0, **RAW}
    model = ls.SSGReLSR(0.2, weights="mutual", **settings).fit(X, y)
    table, nearest = true_distances(X, 4)
    listed = table <= nearest[:, -1:]
    S = np.where(listed & listed.T, 1, 0.05) * (listed | listed.T) * np.exp(-(table**2) / 3)
    np.testing.assert_allclose(model.graph_.to_scipy().toarray(), S, rtol=1e-5)
    M = 0.2 * np.eye(6) + 0.1 * X.T @ laplacian(S) @ X
    assert model.objective_[-1] == pytest.approx(optimum("ReLSR", X[y >= 0], y[y >= 0], M, False), rel=1e-5)


@pytest.mark.parametrize("n_candidates", [8, None])
@pytest.mark.parametrize("rows", ["wide", "two features", "repeated"])
def test_every_step_of_ssglrelsr_is_optimal(n_candidates, rows):
    X, _, y = blobs(90, 2 if rows == "two features" else 12)
    X = np.tile(X[:30], (3, 1)) if rows == "repeated" else X
    settings = {
        "alpha": 0.3,
        "graph_weight": 0.2,
        "reconstruction_weight": 2.0,
        "n_candidates": n_candidates,
        "tol": 0,
        **RAW,
    }
    with pytest.warns(UserWarning):
        before, after = (ls.SSGLReLSR(max_iter=rounds, **settings).fit(X, y) for rounds in (3, 4))
    S, W, scores = after.graph_.to_scipy().toarray(), after.coef_.T, X @ before.coef_.T
    assert S.min() >= 0 and not S.diagonal().any()
    for j in range(90):
        allowed = np.delete(np.arange(90), j) if n_candidates is None else after.graph_.indices[j]
        penalties = 0.2 / 2.0 * ((scores[allowed] - scores[j]) ** 2).sum(axis=1)
        assert optimality_gap(X[j], X[allowed], penalties, S[allowed, j]) < 1e-6
        assert S[allowed, j].sum() == pytest.approx(S[:, j].sum())
    M = 0.3 * np.eye(X.shape[1]) + 0.2 * X.T @ laplacian(S + S.T) @ X
    value, gradient, _ = objective("ReLSR", W, 0, X[y >= 0], y[y >= 0], M)
    assert np.abs(gradient).max() < 1e-6
    assert after.objective_[-1] == pytest.approx(value + 2.0 * ((X.T - X.T @ S) ** 2).sum(), rel=1e-8)
    assert never_rises(after.objective_) and after.n_iter_ == 4


@pytest.mark.parametrize(
    ("name", "extra"), [("SSGReLSR", {}), ("SSGReLSR", {"solver": "matrix_free"}), ("SSGLReLSR", {})]
)
def test_given_the_graph_nothing_depends_on_chunks_patches_or_scheduler(name, extra, tmp_path, small_blocks):
    X, _, y = blobs(1500, 8)
    graph = ls.knn_graph(X, 8, patch_rows=400)
    tight = {"graph": graph, "tol": 1e-3 if name == "SSGLReLSR" else 1e-7, **extra}
    expected = getattr(ls, name)(**tight).fit(X, y)
    stored = zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(70, 3))
    with dask.config.set(scheduler="synchronous"):
        model = getattr(ls, name)(patch_rows=150, work_dir=tmp_path / "work", **tight).fit(stored, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_array_equal(model.transduction_, expected.transduction_)
    assert abs(model.graph_.to_scipy() - expected.graph_.to_scipy()).max() < 1e-4


@pytest.mark.parametrize("patch_rows", [None, 200])
def test_an_exported_graph_gives_the_same_model(patch_rows, small_blocks):
    X, _, y = blobs(900)
    graph = ls.knn_graph(X, 6, patch_rows=300)
    own = ls.SSGReLSR(graph=graph.to_scipy(), patch_rows=patch_rows).fit(X, y)
    np.testing.assert_allclose(own.coef_, ls.SSGReLSR(graph=graph).fit(X, y).coef_, atol=1e-8)


@pytest.mark.parametrize("name", FAMILY)
def test_defaults_work_in_any_units(name):
    X, _, y = blobs()
    plain, moved = (getattr(ls, name)().fit(rows, y) for rows in (X, X * 1e-6 + 3))
    np.testing.assert_allclose(moved.decision_function(X * 1e-6 + 3), plain.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_rows_give_the_dense_model(name, intercept):
    X = sparse.random_array((150, 1100), density=0.01, rng=0, format="csr")
    y, options = (
        reveal(np.arange(150) % 3, 5),
        {"tol": 1e-3 if name == "SSGLReLSR" else 1e-7, "fit_intercept": intercept},
    )
    if name.startswith("SSG"):
        options |= {"graph": ls.knn_graph(X, 6), "solver": "matrix_free"}
    kept, filled = (getattr(ls, name)(**options).fit(rows, y) for rows in (X, X.toarray()))
    np.testing.assert_allclose(kept.coef_, filled.coef_, atol=2e-4)
    np.testing.assert_allclose(kept.predict_proba(X.toarray()), filled.predict_proba(X), atol=2e-4)


@pytest.mark.parametrize("name", FAMILY)
def test_a_million_sparse_columns_are_never_made_dense(name):
    rng, truth = np.random.default_rng(0), np.arange(2000) % 2
    columns = np.hstack(
        [rng.integers(30, size=(2000, 8)) + 30 * truth[:, None], rng.integers(10**6, size=(2000, 4))]
    )
    X = sparse.csr_array(
        (np.ones(columns.size), (np.arange(columns.size) // 12, columns.ravel())), (2000, 10**6)
    )
    tracemalloc.start()
    model = getattr(ls, name)().fit(X, reveal(truth, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6 and (model.transduction_ == truth).mean() > 0.97


@pytest.mark.parametrize("name", FAMILY)
def test_the_nystrom_map_bends_the_boundary(name):
    X, truth = make_circles(500, factor=0.4, noise=0.06, random_state=0)
    y = reveal(truth, 15)
    assert getattr(ls, name)(kernel="rbf", n_components=60).fit(X, y).score(X, truth) > 0.97
    assert getattr(ls, name)().fit(X, y).score(X, truth) < 0.8


@pytest.mark.parametrize(("dtype", "c"), [(np.uint8, 3), (np.float32, 11), (np.float32, 30)])
def test_large_inputs_in_single_precision_score_as_their_coefficients_say(dtype, c):
    X, truth, y = blobs(12_001, 400, c)
    X = (X * 10 + 60).clip(0).astype(dtype)
    model = ls.ReLSR().fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-4)
    assert (model.transduction_ == truth).mean() > 0.99


def test_lsr_without_a_ridge_is_least_squares(small_blocks):
    X, truth, _ = blobs(1000)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(1000)]), np.eye(3)[truth])[0]
    model = ls.LSR(alpha=0).fit(X, truth)
    np.testing.assert_allclose(np.vstack([model.coef_.T, model.intercept_]), expected, atol=1e-7)


def test_graph_models_gain_from_unlabelled_images(shared_set):
    X, truth = (part[:15_000] for part in shared_set("mnist"))
    graph, draws = ls.knn_graph(X, 32), [reveal(truth, 10, seed) for seed in range(2)]
    models = ls.ReLSR(), ls.SSGReLSR(graph=graph, n_neighbors=10), ls.SSGLReLSR(graph=graph)
    plain, *others = (
        np.mean([(model.fit(X, y).transduction_ == truth).mean() for y in draws]) for model in models
    )
    assert min(others) >= plain > 0.7


def test_the_sparse_graph_rebuilds_each_row_at_the_given_cost():
    X, _, y = blobs(60, 12)
    model = ls.SSGReLSR(graph="sparse", n_candidates=8, sparsity=3.0, **RAW).fit(X, y)
    A = np.zeros((60, 60))
    for j, near in enumerate(model.graph_.indices):
        # The linear cost is a shift of the row within the span of its candidates.
        A[near, j] = nnls(X[near].T, X[j] - np.linalg.pinv(X[near]) @ np.full(8, 1.5))[0]
    np.testing.assert_allclose(model.graph_.to_scipy().toarray(), (A + A.T) / 2, atol=1e-6)


def test_probabilities_give_95_percent_to_a_lead_of_one():
    model = ls.LSR(alpha=0).fit(np.eye(4), np.arange(4))
    np.testing.assert_allclose(model.predict_proba(np.eye(4)).diagonal(), 0.95, atol=1e-6)


@pytest.mark.parametrize("name", ["DLSR", "ReLSR"])
def test_the_objective_never_rises_where_a_full_newton_step_would_overshoot(name):
    X, truth, _ = blobs(150, 5, 6, spread=3)
    model = getattr(ls, name)(alpha=1e-6).fit(X, truth)
    assert model.converged_ and never_rises(model.objective_)


@pytest.mark.parametrize("seed", range(6))
def test_a_solve_that_has_converged_lets_no_common_offset_into_the_scores(seed):
    X, truth, _ = blobs(30, 40, seed=seed)
    model = ls.ReLSR(alpha=50.0, tol=0, max_iter=8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        np.testing.assert_allclose(model.fit(X, truth).decision_function(X).sum(axis=1), 0, atol=1e-9)
