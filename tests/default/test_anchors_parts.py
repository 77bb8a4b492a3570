"""The parts of the anchor level, each against a slow or known answer."""

import numpy as np
import pytest
from scipy import sparse, special, stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge

from largescale.default.assessment import accuracy_interval
from largescale.default.blend import fit_blend
from largescale.graph.embedding import fit_embedding
from largescale.default.gaussians import ClassMoments, linear_scores
from largescale.default.given import Given
from largescale.default.ridge import LINEAR_PENALTY, linear_ridge_scores
from largescale.default.shares import balanced, denoise_shares, refine_shares
from largescale.graph.propagation import NormalisedGraph, search
from largescale.graph.weights import edge_weights


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_rows_in_one_unit_keep_their_distances(rng):
    X = rng.integers(256, size=(200, 20), dtype=np.uint8)
    ratios = pdist(fit_embedding(X, "euclidean", 0).transform(X)) / pdist(X.astype(float))
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_the_units_of_a_table_do_not_matter(rng):
    X = rng.normal(size=(300, 4))
    tables = X * [1, 1e3, 1e-2, 50], X * [1e4, 1, 1, 1e-3] + 7
    one, two = (pdist(fit_embedding(table, "euclidean", 0).transform(table)) for table in tables)
    np.testing.assert_allclose(one, two, atol=1e-3)


def test_principal_components_keep_their_scales(rng):
    X = rng.normal(size=(2000, 30)) / np.arange(1, 31)
    assert fit_embedding(X, "euclidean", 0).weighting is None


def test_cosine_ignores_length(rng):
    X = rng.normal(size=(100, 8))
    embedding = fit_embedding(X, "cosine", 0)
    np.testing.assert_allclose(
        embedding.transform(X * rng.uniform(1, 99, (100, 1))), embedding.transform(X), atol=1e-5
    )


@pytest.mark.parametrize("width", [40, 3000])
def test_sparse_and_dense_rows_embed_alike(rng, width):
    X = rng.poisson(0.05, size=(150, width)).astype(np.uint8)
    expected = fit_embedding(X, "euclidean", 0).transform(X)
    embedding = fit_embedding(sparse.csr_array(X), "euclidean", 0)
    for rows in X, sparse.csr_array(X):
        np.testing.assert_allclose(embedding.transform(rows), expected, atol=1e-3)


def test_far_rows_fit_half_precision(rng):
    embedding = fit_embedding(rng.normal(size=(100, 5)), "euclidean", 0)
    assert np.isfinite(embedding.transform(np.full((1, 5), 1e300)).astype(np.float16)).all()


def test_graph_solves_match_dense_algebra(rng):
    points = rng.normal(size=(80, 3)).astype(np.float32)
    weights = edge_weights(search(points, 0), points)
    graph, W = NormalisedGraph.of(weights), weights.toarray().astype(float)
    D, targets = np.diag(W.sum(axis=1)), Given(np.arange(4), np.arange(4) % 2, 2).targets(80)
    spread = np.linalg.solve(D - 0.99 * W, targets)
    np.testing.assert_allclose(graph.spread(targets, 500).x, spread / spread.mean(axis=0), rtol=0.03)
    harmonic = np.linalg.solve((D - 0.999 * W)[4:, 4:], W[4:, :4] @ targets[:4])
    np.testing.assert_allclose(graph.harmonic(targets, 500).x[4:], harmonic, atol=0.02)
    walk = np.linalg.matrix_power(0.2 * np.eye(80) + 0.8 * np.linalg.solve(D, W), 3)
    np.testing.assert_allclose(graph.smooth(targets, 3), walk @ targets, atol=1e-5)


def test_linear_scores_are_gaussian_log_densities(rng):
    points, memberships = rng.normal(size=(60, 4)), rng.dirichlet(np.ones(3), 60)
    moments = ClassMoments.of(points, points.T @ points, memberships)
    densities = [
        stats.multivariate_normal(mean, moments.shrunk(0.15)).logpdf(points) for mean in moments.means
    ]
    difference = linear_scores(points, points.T @ points, memberships) - np.transpose(densities)
    assert np.ptp(difference, axis=1).max() < 1e-5


def test_balancing_undoes_most_of_a_bias(rng):
    scores, shares = rng.normal(size=(5000, 3)) + np.array([2, 0, 0]), np.array([0.2, 0.3, 0.5])
    np.testing.assert_allclose(balanced(scores, shares).mean(axis=0), shares, atol=0.08)


def test_held_out_labels_reveal_a_rare_class(rng):
    rows = np.r_[rng.normal(-2, 1, 1800), rng.normal(2, 1, 200)]
    labels = np.arange(40) % 2
    held = rng.normal(4 * labels - 2)
    shares = refine_shares(np.full(2, 0.5), np.c_[-2 * held, 2 * held], labels, np.c_[-2 * rows, 2 * rows])
    assert shares[1] == pytest.approx(0.1, abs=0.05)


def test_small_differences_in_share_need_many_labels():
    shares = np.array([0.4, 0.35, 0.25])
    np.testing.assert_allclose(denoise_shares(shares, np.full(3, 2)), 1 / 3, atol=0.01)
    np.testing.assert_allclose(denoise_shares(shares, np.full(3, 500)), shares, atol=0.01)


def test_uneven_counts_set_the_shares_unless_a_good_model_disagrees():
    counts, estimate = np.array([30, 10]), np.array([0.55, 0.45])
    assert denoise_shares(estimate, counts, error=0.9)[0] == pytest.approx(0.72, abs=0.03)
    assert denoise_shares(estimate, counts, error=0.01)[0] == pytest.approx(0.55, abs=0.03)
    # A class that ran out of rows to label does not make the counts a random sample.
    np.testing.assert_allclose(denoise_shares(np.full(3, 1 / 3), np.array([10, 10, 2])), 1 / 3)


def test_linear_ridge_agrees_with_scikit_learn(rng):
    points, given = rng.normal(3, 2, (200, 7)).astype(np.float32), Given(np.arange(40), np.arange(40) % 3, 3)
    targets = np.eye(3)[given.labels]
    peer = Ridge(alpha=LINEAR_PENALTY * points.var(axis=0).sum()).fit(points[:40], targets)
    expected = peer.predict(points) - targets.mean(axis=0)
    np.testing.assert_allclose(linear_ridge_scores(points, given), expected, atol=1e-4)


def test_the_blend_recovers_weights_and_noise(rng):
    evidence = 3 * rng.normal(size=(3, 4000, 4)).astype(np.float32)
    p = special.softmax(1.5 * evidence[0] + 0.5 * evidence[1], axis=1)
    labels = (p.cumsum(axis=1)[:, :-1] < rng.random((4000, 1))).sum(axis=1)
    labels[:400] = rng.integers(4, size=400)
    blend = fit_blend(evidence, labels, np.full(4, 0.25), np.full(3, 0.5), 1.0)
    np.testing.assert_allclose(blend.weights, [1.5, 0.5, 0], atol=0.2)
    assert blend.noise == pytest.approx(0.1, abs=0.03)


def test_accuracy_counts_each_class_by_its_share():
    held = Given(np.arange(400), np.arange(400) % 2, 2)
    estimate, low, high = accuracy_interval(held.labels == 0, held, np.array([0.9, 0.1]), 0.5)
    assert low < 0.9 < high < low + 0.1
    assert estimate == pytest.approx(0.9, abs=0.02)
