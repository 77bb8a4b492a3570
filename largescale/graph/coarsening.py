"""Merging a graph's nodes into groups along its strong edges, as algebraic multigrid does.

With P the membership matrix, PᵀWP is the groups' graph. It keeps every cut of W that runs between groups.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.linalg.jit import kernel
from largescale.linalg.kmeans import cell_sums, kmeans, nearest_centre

#: A round puts at most this many nodes in a group, so that no hub swallows its surroundings.
ROUND_SIZE = 4
#: A round removes at most this share of the nodes. The rest wait for stronger ties to form.
ROUND_SHARE = 0.55
#: Edges under this part of their row's mean weight are half of all edges, and carry next to nothing.
FAINT = 0.2


@dataclass(frozen=True)
class Groups:
    """The top level."""

    #: PᵀWP, with the weight inside each group on the diagonal.
    weights: sparse.csr_array
    means: Array
    #: The rows of each group; and the same with all copies of a row counted once, as they are in `means`.
    sizes: Array
    masses: Array
    #: The covariance of the rows about their group's mean.
    within: Array


def contracted(weights: Block, groups: Array, n_groups: int) -> sparse.csr_array:
    """PᵀWP. Its diagonal holds the weight inside each group."""
    n = len(groups)
    members = sparse.csc_array((np.ones(n, np.float32), groups, np.arange(n + 1)), (n_groups, n)).tocsr()
    return members @ sparse.csr_array((weights.data, groups[weights.indices], weights.indptr), (n, n_groups))


@kernel
def _strongest(
    starts: Array, columns: Array, weights: Array, volumes: Array, best: Array, ties: Array
) -> None:
    """For each node i, the other node j with the largest wᵢⱼ / (volᵢ·volⱼ), and that value."""
    for node in range(len(best)):
        for edge in range(starts[node], starts[node + 1]):
            other = columns[edge]
            tie = weights[edge] / volumes[other] / volumes[node]
            if other != node and tie > ties[node]:
                best[node], ties[node] = other, tie


@kernel
def _merge(order: Array, best: Array, n_merges: int, most: int, leaders: Array) -> None:
    """In `order`, each node that is still alone joins the group of its `best` neighbour."""
    sizes = np.zeros(len(best), np.int32)
    for leader in leaders:
        sizes[leader] += 1
    for node in order:
        leader = leaders[best[node]]
        if n_merges and leaders[node] == node and sizes[node] == 1 and sizes[leader] < most:
            leaders[node] = leader
            sizes[leader] += 1
            n_merges -= 1


def numbered(leaders: Array) -> tuple[Array, int]:
    """Groups numbered from 0, from the node that leads each node's group; and how many there are."""
    numbers = np.cumsum(leaders == np.arange(len(leaders)), dtype=np.int32) - 1
    return numbers[leaders], int(numbers[-1]) + 1


def coarsen(weights: Block, n_groups: int, points: Array) -> tuple[Array, int]:
    """Each node's group, among at most `n_groups`, and their number. `weights` is symmetric.

    Parts of the graph that no edge leaves may take half the groups. Any more are pooled by their `points`.
    """
    groups, n = np.arange(weights.shape[0], dtype=np.int32), weights.shape[0]
    while n > n_groups:
        best, ties = np.zeros(n, np.int32), np.zeros(n)
        edges = weights.indptr.astype(np.int32), weights.indices.astype(np.int32, copy=False), weights.data
        _strongest(*edges, np.maximum(weights.sum(axis=1), 1e-30, dtype=np.float64), best, ties)
        n_linked = int(np.count_nonzero(ties))
        surplus = n_linked + min(n - n_linked, -(-n_groups // 2)) - n_groups
        if surplus <= 0 or n_linked == 0:
            return _pooled(groups, ties == 0, n_groups - n_linked, points)
        leaders = np.arange(n, dtype=np.int32)
        order = np.argsort(-ties, kind="stable")[:n_linked]
        _merge(order, best, min(surplus, int(ROUND_SHARE * n_linked)), ROUND_SIZE, leaders)
        before, (parents, n) = n, numbered(leaders)
        if n > (1 - ROUND_SHARE / 4) * before and before - n < surplus:
            # Around a few hubs, rounds of the usual size would be as many as the nodes.
            _merge(order, best, min(surplus - (before - n), before // 3), before, leaders)
            parents, n = numbered(leaders)
        groups, weights = parents[groups], contracted(weights, parents, n)
    return groups, n


def _pooled(groups: Array, isolated: Array, room: int, points: Array) -> tuple[Array, int]:
    """The same groups, with the `isolated` ones pooled by k-means into at most `room`."""
    means = cell_sums(points, groups, len(isolated)) / np.bincount(groups)[:, None].astype(points.dtype)
    pools = nearest_centre(means[isolated], kmeans(means[isolated], room, np.random.default_rng(0)))
    parents = np.arange(len(isolated))
    parents[isolated] = len(isolated) + pools
    kept, parents = np.unique(parents, return_inverse=True)
    return parents[groups].astype(np.int32), len(kept)


@kernel
def _sweep(
    edges: tuple[Array, Array, Array], rows: Array, groups: Array, shares: Array, totals: Array
) -> None:
    """Each of `rows` in turn keeps the largest of its neighbours' mean shares. `totals` is all zero."""
    starts, columns, weights = edges
    kept, met = groups.shape[1], np.empty(len(totals) + 1, np.int32)
    for row in rows:
        n_met = 0
        for edge in range(starts[row], starts[row + 1]):
            other, weight = np.uint32(columns[edge]), weights[edge]
            for slot in range(kept):
                group, part = np.uint32(groups[other, slot]), weight * shares[other, slot]
                if part <= 0:
                    break
                met[n_met] = group
                n_met += totals[group] == 0
                totals[group] += part
        if n_met == 0:
            continue
        shares[row] = 0
        for i in range(n_met):
            group, slot = np.uint32(met[i]), kept - 1
            total, totals[group] = totals[group], 0
            if total > shares[row, slot]:
                while slot > 0 and shares[row, slot - 1] < total:
                    groups[row, slot], shares[row, slot] = groups[row, slot - 1], shares[row, slot - 1]
                    slot -= 1
                groups[row, slot], shares[row, slot] = group, total
        scale = np.float32(1) / shares[row].sum()
        for slot in range(kept):
            shares[row, slot] *= scale


def without_faint_edges(weights: Block) -> sparse.csr_array:
    """Each row without the edges that are far lighter than its mean one."""
    counts, kept = np.diff(weights.indptr), weights.copy()
    kept.data[kept.data < np.repeat(FAINT * weights.sum(axis=1) / np.maximum(counts, 1), counts)] = 0
    kept.eliminate_zeros()
    return kept


def smoothed_membership(
    weights: Block, groups: Array, rows: Array, kept: int, sweeps: int
) -> tuple[Array, Array]:
    """P after Gauss-Seidel sweeps of P ← D⁻¹WP over `rows`: each node's `kept` largest groups and shares.

    Scores handed down through this are those of the groups, smoothed on the real graph.
    """
    lists = np.repeat(groups.astype(np.int32)[:, None], kept, axis=1)
    shares = np.zeros(lists.shape, np.float32)
    shares[:, 0] = 1
    edges = weights.indptr.astype(np.int32), weights.indices.astype(np.int32, copy=False), weights.data
    totals = np.zeros(groups.max() + 1, np.float32)
    for _ in range(sweeps):
        _sweep(edges, rows.astype(np.int32), lists, shares, totals)
    return lists, shares


def strongest_edges(weights: Block, most: int) -> sparse.csr_array:
    """The symmetric graph of the edges that are among the `most` heaviest at one of their ends."""
    if np.diff(weights.indptr).max() <= most:
        return weights
    rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    order = np.lexsort((-weights.data, rows))
    kept = order[np.arange(len(order)) - weights.indptr[rows] < most]
    directed = sparse.csr_array((weights.data[kept], (rows[kept], weights.indices[kept])), weights.shape)
    return directed.maximum(directed.T).tocsr()
