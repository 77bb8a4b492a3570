"""Weights, coarsening and propagation, against dense algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import nnls

from largescale.graph.coarsening import coarsen, contracted, smoothed_membership
from largescale.graph.propagation import NormalisedGraph, search
from largescale.graph.weights import edge_weights
from largescale.neighbours.metrics import Metric

POINTS = np.random.default_rng(0).normal(size=(80, 20)).astype(np.float32)


@pytest.fixture(scope="module")
def weights():
    return edge_weights(search(POINTS, 0), POINTS)


def test_edges_are_short_shared_and_rebuilding(weights):
    (indices, distances), expected = search(POINTS, 0), np.zeros((80, 80))
    for i, (near, far) in enumerate(zip(indices, distances, strict=True)):
        shared = np.array([len(set(indices[j]) & {i, *near}) for j in near])
        rebuilding = nnls(POINTS[near].T, POINTS[i])[0].clip(max=1)
        expected[i, near] = np.exp(-4 * (far / far[-1]) ** 2) * (1 + shared) * (0.02 + rebuilding)
    expected += expected.T
    np.testing.assert_allclose(weights.toarray(), expected * 80 / expected.sum(), atol=1e-4)


def test_graph_solves_match_dense_algebra(weights):
    graph, W = NormalisedGraph.of(weights), weights.toarray().astype(float)
    D, targets = np.diag(W.sum(axis=1)), np.zeros((80, 2), np.float32)
    targets[range(4), [0, 1, 0, 1]] = 1
    spread = np.linalg.solve(D - 0.995 * W, targets)
    np.testing.assert_allclose(
        graph.log_spread(targets, 500), np.log(spread / spread.mean(axis=0)), atol=0.03
    )
    meetings = np.linalg.solve((D - 0.999 * W)[4:, 4:], W[4:, :4])
    np.testing.assert_allclose(graph.harmonic(targets, 500)[4:], meetings @ targets[:4], atol=0.02)
    np.testing.assert_allclose(graph.first_meetings(np.eye(80)[9], np.arange(4), 500), meetings[5], atol=0.02)
    walk = np.linalg.matrix_power(0.2 * np.eye(80) + 0.8 * np.linalg.solve(D, W), 3)
    np.testing.assert_allclose(graph.smooth(targets, 3), walk @ targets, atol=1e-5)


def test_contraction_and_handing_down_match_dense_algebra(weights):
    groups, n = coarsen(weights, 5, POINTS)
    W, P = weights.toarray(), np.eye(n)[groups]
    np.testing.assert_allclose(contracted(weights, groups, n).toarray(), P.T @ W @ P, rtol=1e-4)
    lists, shares = smoothed_membership(weights, groups, np.arange(80), 5, 2)
    expected = P.copy()
    for row in [*range(80)] * 2:
        expected[row] = W[row] @ expected / W[row].sum()
    np.testing.assert_allclose(np.einsum("ik,ikg->ig", shares, np.eye(n)[lists]), expected, atol=1e-5)


@given(st.integers(2, 200), st.integers(1, 60), st.floats(0, 0.2), st.integers(0, 99))
def test_any_graph_is_brought_within_its_bound(n, most, density, seed):
    edges = sparse.random_array((n, n), density=density, rng=seed, dtype=np.float32)
    points = np.random.default_rng(seed).normal(size=(n, 2)).astype(np.float32)
    groups, count = coarsen((edges + edges.T).tocsr(), most, points)
    assert count <= most and set(groups) == set(range(count))


def test_groups_keep_to_one_side_of_a_weak_cut():
    side = np.arange(60) % 3
    weights = sparse.csr_array(
        np.where(side[:, None] == side, 1, 0.05).astype(np.float32) * (1 - np.eye(60, dtype=np.float32))
    )
    groups, n = coarsen(weights, 6, POINTS[:60])
    assert n == 6 == len(set(zip(groups, side, strict=True)))


def test_a_star_is_coarsened_in_few_rounds(monkeypatch):
    rounds = []
    monkeypatch.setattr(
        "largescale.graph.coarsening.contracted", lambda *given: rounds.append(1) or contracted(*given)
    )
    star = sparse.csr_array(
        (np.ones(4999, np.float32), (np.zeros(4999, int), np.arange(1, 5000))), (5000, 5000)
    )
    assert coarsen((star + star.T).tocsr(), 100, np.zeros((5000, 1), np.float32))[1] <= 100
    assert len(rounds) < 20


def test_a_crowd_of_copies_fills_no_list():
    rows = np.r_[POINTS, np.zeros((50, 20), np.float32)]
    found = Metric("euclidean").search_distinct(rows, 5, "auto", 0, 1.0, np.zeros(130, bool))
    np.testing.assert_array_equal(
        found.indices[:81], Metric("euclidean").search(rows[:81], 5, "auto", 0, 1.0).indices
    )
    assert (found.indices[81:] == np.r_[80, found.indices[80, :4]]).all() and not found.distances[
        81:, 0
    ].any()
