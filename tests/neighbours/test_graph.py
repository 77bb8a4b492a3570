import pickle

import numpy as np
import pytest
import zarr
from problems import true_distances
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

import largescale as ls
from largescale.neighbours.metrics import Metric


def rows(m, d, seed=0):
    return np.random.default_rng(seed).normal(size=(m, d))


def true_recall(graph, X, metric="euclidean"):
    """Checks the lists against all the distances, and returns the share that are true neighbours."""
    indices, distances = np.asarray(graph.indices), np.asarray(graph.distances)
    table, nearest = true_distances(X.astype(np.float64), indices.shape[1], metric)
    np.testing.assert_allclose(distances, np.take_along_axis(table, indices, axis=1), rtol=2e-4, atol=1e-6)
    assert (np.diff(distances, axis=1) >= 0).all()
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all() and indices.min() >= 0
    return (distances <= nearest[:, -1:] * (1 + 1e-4) + 1e-7).mean()


def sampled_recall(X, k, n=3000, **options):
    nearest = NearestNeighbors(n_neighbors=k + 1).fit(X).kneighbors(X[:n])[0][:, -1:] * (1 + 1e-5)
    return (ls.knn_graph(X, k, **options).distances[:n] <= nearest).mean()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int64, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean"])
def test_small_inputs_are_searched_exactly(dtype, metric):
    X = (np.abs(rows(300, 20)) * 20).astype(dtype) if dtype is not bool else rows(300, 40) > 0
    graph = ls.knn_graph(X, 7, metric)
    assert true_recall(graph, X, metric) == graph.recall == 1


@pytest.mark.parametrize(("d", "patch_rows", "least"), [(12, None, 0.96), (300, None, 0.96), (8, 1200, 0.93)])
def test_the_reported_recall_is_the_true_one(d, patch_rows, least):
    X = rows(6000, min(d, 12)) @ rows(min(d, 12), d, 1) + 0.05 * rows(6000, d, 2)
    graph = ls.knn_graph(X, 10, patch_rows=patch_rows)
    assert (recall := true_recall(graph, X)) > least
    assert graph.recall == pytest.approx(recall, abs=0.03)


@pytest.mark.parametrize("patch_rows", [None, 15_000])
def test_a_higher_recall_can_be_asked_for(patch_rows):
    X = rows(40_000, 12).astype(np.float32)
    nearest = NearestNeighbors(n_neighbors=11).fit(X).kneighbors(X[:2000])[0][:, -1:] * (1 + 1e-5)
    low, high = (ls.knn_graph(X, 10, recall=recall, patch_rows=patch_rows) for recall in (0.8, 0.996))
    assert (
        0.75 < (low.distances[:2000] <= nearest).mean() < 0.97
        and (high.distances[:2000] <= nearest).mean() > 0.99
    )
    np.testing.assert_allclose(
        high.distances, np.linalg.norm(X[high.indices] - X[:, None], axis=2), rtol=1e-4
    )


def test_the_recall_that_is_asked_for_is_reached_across_many_patches():
    X = rows(40_000, 16).astype(np.float32)
    assert sampled_recall(X, 10, 2000, recall=0.98, patch_rows=4000) > 0.97


def test_a_recall_that_patches_cannot_reach_gets_a_warning(monkeypatch):
    monkeypatch.setattr("largescale.neighbours.search.MOST_COPIES_ASKED", 2)
    with pytest.warns(ls.GraphWarning, match="patch_rows"):
        assert 0.8 < ls.knn_graph(rows(8000, 12), 10, patch_rows=2000).recall < 0.95


@pytest.mark.parametrize("recall", [0.9, 0.98])
def test_the_recall_that_is_asked_for_is_reached_on_rows_with_no_structure(recall, monkeypatch):
    monkeypatch.setattr("largescale.neighbours.leaves.MOST_COMPARISONS", 1000)
    X = rows(12_000, 64).astype(np.float32)
    assert sampled_recall(X, 10, 2000, recall=recall) > recall - 0.01


@pytest.mark.parametrize(("k", "recall"), [(1, 0.98), (2, 0.9), (15, 0.8)])
@pytest.mark.parametrize("spread", [0, 0.7])
def test_the_recall_is_reached_for_short_lists_and_among_hubs(k, recall, spread):
    X = rows(12_000, 48) * np.exp(spread * rows(12_000, 1, 1))
    assert sampled_recall(X, k, recall=recall) > recall - 0.01


@pytest.mark.parametrize("tails", ["lognormal", "cauchy"])
def test_long_tails_do_not_leave_the_middle_to_be_cut_at_random(tails):
    X = np.exp(2 * rows(12_000, 9) @ rows(9, 40, 1) / 3) if tails == "lognormal" else rows(12_000, 12)
    X = X / rows(12_000, 12, 1) if tails == "cauchy" else X
    assert sampled_recall(X, 10, patch_rows=4000) > 0.96


def fine_detail(kind, m, d):
    """Rows whose neighbours differ by less than float32 products of the whole rows can show."""
    rng, X = np.random.default_rng(1), rows(m, 6) @ rows(6, d, 1)
    if kind == "near copies":
        return (1e4 * rows(m // 40, d, 2)[rng.integers(m // 40, size=m)] + X / 3).astype(np.float32)
    X[:, 0] = (
        np.where(rng.random(m) < 0.3, 999999999, X[:, 0]) if kind == "sentinel" else 1e3 * (np.arange(m) % 99)
    )
    return X


@pytest.mark.filterwarnings("ignore::largescale.GraphWarning")
@pytest.mark.parametrize("kind", ["near copies", "sentinel", "code"])
@pytest.mark.parametrize(
    ("m", "d", "patch_rows"), [(1500, 70, None), (4400, 8, None), (4400, 70, None), (4400, 8, 1500)]
)
def test_fine_detail_beside_large_differences_is_searched_and_measured(kind, m, d, patch_rows):
    graph = ls.knn_graph(X := fine_detail(kind, m, d), 10, patch_rows=patch_rows)
    table = cdist(X[::11], X)
    np.testing.assert_allclose(graph.distances[::11], np.take_along_axis(table, graph.indices[::11], 1), 1e-4)
    recall = (graph.distances[::11] <= np.sort(table, axis=1)[:, 10:11] * (1 + 1e-4)).mean()
    assert graph.recall == pytest.approx(recall, abs=0.03)
    # Patches are placed by products alone, so they cut a crowd that those cannot tell apart at random.
    if not (kind == "sentinel" and patch_rows):
        assert recall == 1 if m < 4096 else recall > 0.97


@pytest.mark.parametrize("kind", ["near copies", "sentinel", "code"])
@pytest.mark.parametrize("d", [8, 70])
def test_the_search_that_recall_is_measured_by_is_exact(kind, d):
    X = fine_detail(kind, 2000, d)
    found = Metric("euclidean").exact(X[:64], X, 11)
    np.testing.assert_allclose(found.distances, np.sort(cdist(X[:64], X), axis=1)[:, :11], rtol=2e-4)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-20), (0, 1e20)])
def test_units_and_origin_do_not_matter(offset, scale):
    X = rows(500, 5)
    np.testing.assert_array_equal(ls.knn_graph(X * scale + offset, 5).indices, ls.knn_graph(X, 5).indices)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("patch_rows", [None, 400])
def test_wide_sparse_rows(metric, patch_rows):
    rng = np.random.default_rng(0)
    topics = rng.random((12, 3000)) < 0.02
    X = topics[rng.integers(12, size=900)] * (rng.random((900, 3000)) < 0.5) * rng.random((900, 3000))
    graph = ls.knn_graph(sparse.coo_matrix(X), 5, metric, patch_rows=patch_rows)
    assert true_recall(graph, X, metric) >= (0.9 if patch_rows else 1)


@pytest.mark.parametrize("width", [30, 5000])
def test_rows_of_zeros_under_cosine_get_whole_lists_of_real_rows(width):
    X = sparse.random_array((400, width), density=0.7 / width, rng=0, format="csr").astype(bool)
    graph = ls.knn_graph(X, 10, "cosine")
    assert graph.indices.min() >= 0 and (graph.indices != np.arange(400)[:, None]).all()
    assert graph.distances.min() >= 0 and graph.distances.max() <= 1 + 1e-6
    assert np.count_nonzero(graph.indices == 399) < 100


@pytest.mark.parametrize("patch_rows", [None, 500])
def test_copies_are_neighbours_and_a_row_is_not_its_own(patch_rows):
    graph = ls.knn_graph(np.tile(rows(600, 4), (3, 1)), 5, patch_rows=patch_rows)
    own = np.arange(1800)[:, None]
    assert (graph.indices != own).all() and (graph.indices[:, :2] % 600 == own % 600).all()
    S = graph.to_scipy()
    assert not S.diagonal().any() and S[0, 600] == 1 and abs(S - S.T).max() == 0


def test_identical_rows_still_get_lists():
    graph = ls.knn_graph(np.ones((6000, 3)), 4, patch_rows=1000)
    assert graph.indices.min() >= 0 and not graph.distances.any()


def test_long_lists_stay_finite_over_many_seeds():
    X = rows(5000, 50).astype(np.float32)
    for seed in range(20):
        graph = ls.knn_graph(X, 50, random_state=seed)
        assert np.isfinite(graph.distances).all()
    assert np.isfinite(graph.to_scipy().data).all()


def test_the_graph_depends_on_neither_chunks_threads_nor_memory(tmp_path, small_blocks):
    X = rows(5000, 6).astype(np.float32)
    expected = ls.knn_graph(X, 8, patch_rows=900, n_jobs=1)
    for chunks, options in [((70, 4), {"n_jobs": 3}), ((1700, 6), {"memory_limit": "530MB"})]:
        stored = zarr.create_array(tmp_path / f"{chunks}.zarr", data=X, chunks=chunks)
        graph = ls.knn_graph(stored, 8, patch_rows=900, **options)
        np.testing.assert_array_equal(graph.indices[...], expected.indices)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(graph)).distances[:], expected.distances)


def test_a_saved_graph_is_whole_and_exports_its_distances(tmp_path):
    graph = ls.knn_graph(rows(200, 4), 6, "cosine")
    graph.save(tmp_path / "graph.zarr")
    loaded = ls.load(tmp_path / "graph.zarr")
    assert (loaded.metric, loaded.recall, loaded.n_neighbors) == ("cosine", graph.recall, 6)
    assert (loaded.to_scipy() != graph.to_scipy()).nnz == 0
    assert loaded.to_scipy("distance")[3, graph.indices[3, 2]] == graph.distances[3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 50}, "below the 50 rows"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 2.5}, "whole number"),
        ({"engine": "fast"}, "engine must be"),
        ({"metric": "precomputed"}, "your own graph"),
        ({"patch_rows": 20}, "patch_rows must be"),
        ({"memory_limit": "lots"}, "such as '2GB'"),
        ({"memory_limit": "50MB"}, "patch_rows"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ls.InputError, match=message):
        ls.knn_graph(rows(50, 3), **options)


@pytest.mark.parametrize("wild", [1e9, -1e9])
def test_a_wild_cell_does_not_spoil_the_search(wild):
    X = np.random.default_rng(0).normal(size=(6000, 8))
    X[3000, 5] = wild
    some = np.arange(0, 6000, 61)
    true = np.argsort(((X[some, None] - X) ** 2).sum(axis=2), axis=1)[:, 1:11]
    assert (ls.knn_graph(X, 10).indices[some, :, None] == true[:, None]).any(axis=1).mean() > 0.95


def test_metric_params_go_by_name():
    X, w = np.random.default_rng(0).normal(size=(40, 3)), np.array([1.0, 5.0, 0.2])
    graph = ls.knn_graph(X, 3, "wminkowski", metric_params={"p": 1, "w": w})
    expected = np.sort((np.abs(X[:, None] - X) * w).sum(axis=2), axis=1)[:, 1:4]
    np.testing.assert_allclose(graph.distances, expected, rtol=1e-4)
    for metric, params in ("minkowski", {"P": 1}), ("wminkowski", {"p": 1}), ("euclidean", {"p": 1}):
        with pytest.raises(ls.InputError, match="metric_params"):
            ls.knn_graph(X, 3, metric, metric_params=params)
