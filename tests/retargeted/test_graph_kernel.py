"""kernel="graph"."""

import numpy as np
import pytest
import zarr
from problems import blobs, laplacian, reveal
from scipy import linalg, sparse
from sklearn.datasets import make_circles

import largescale as ls
from largescale.retargeted.graph_kernel import FLATNESS, smoothest_eigenvectors

MODELS = [ls.SSGReLSR, ls.SSGLReLSR]


def test_the_basis_solves_the_generalised_eigenproblem():
    half = sparse.random_array((40, 40), density=0.3, rng=0).toarray()
    W = half + half.T
    values, vectors = linalg.eigh(laplacian(W), np.diag(W.sum(axis=1)))
    expected = vectors[:, 1:6] / (FLATNESS + values[1:6])
    found = smoothest_eigenvectors(sparse.csr_array(W), 5)
    np.testing.assert_allclose(np.abs(found), np.abs(expected) / np.sqrt(np.mean(expected**2)), atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_labels_reach_round_a_ring_across_tiles_and_to_new_rows(model, tmp_path, small_blocks):
    (X, truth), new = (make_circles(n, factor=0.5, noise=0.04, random_state=n) for n in (1500, 300))
    stored = zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(100, 2))
    settings = {"kernel": "graph", "n_components": 60, "graph": ls.knn_graph(X, 10), "patch_rows": 600}
    fitted = model(**settings).fit(stored, reveal(truth, 3))
    assert (np.asarray(fitted.transduction_) == truth).mean() > 0.99 and not hasattr(fitted, "coef_")
    fitted.save(tmp_path / "model")
    loaded = ls.load(tmp_path / "model")
    assert loaded.score(*new) > 0.99
    np.testing.assert_allclose(np.linalg.norm(loaded._fitted.predictor.kernel(new[0]), axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(loaded.predict_proba(new[0]), fitted.predict_proba(new[0]))
    np.testing.assert_array_equal(loaded.decision_function(new[0]) > 0, loaded.predict(new[0]))


def test_the_features_come_from_the_graph_that_is_given():
    X, truth, y = blobs(300, spread=0)
    graph = sparse.random_array((300, 300), density=0.1, rng=0).toarray() * (truth[:, None] == truth)
    assert (ls.SSGReLSR(kernel="graph", graph=graph).fit(X, y).transduction_ == truth).all()
    edges = np.argwhere(graph)
    assert (ls.SSGReLSR(kernel="graph", graph=edges).fit(None, y).transduction_ == truth).all()
    with pytest.raises(ls.InputError, match="kernel='graph'"):
        ls.SSGReLSR(graph=edges).fit(None, y)
    with pytest.raises(ls.InputError, match="learns its own weights"):
        ls.SSGLReLSR(kernel="graph", graph=edges).fit(X, y)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_other_metrics_tiny_inputs_and_repeated_rows(model, metric):
    X, truth, y = (np.concatenate([part, part]) for part in blobs(30, spread=6))
    assert model(kernel="graph", metric=metric).fit(X, y).score(X, truth) == 1


def test_a_model_without_a_graph_refuses_it():
    with pytest.raises(ls.InputError, match="kernel"):
        ls.ReLSR(kernel="graph").fit(*blobs(30)[::2])
