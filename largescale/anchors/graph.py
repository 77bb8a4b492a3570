"""Edge weights for neighbour lists, and three ways to move class scores along them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.numerics.cg import Solution, conjugate_gradients
from largescale.numerics.graph_step import graph_step
from largescale.numerics.jit import kernel
from largescale.numerics.leaves import LeafIndex
from largescale.numerics.neighbour_lists import Neighbours, list_matrix
from largescale.numerics.nnls import reconstruction_weights

N_NEIGHBORS = 15
TOLERANCE = 3e-3


def heat_weights(distances: Array) -> Array:
    """Weights that fall with distance, on the scale of each row's own list. Unfilled slots get zero."""
    filled = np.isfinite(distances)
    lengths = np.where(filled, distances, 0)
    reach = lengths.max(axis=1, keepdims=True, initial=0)
    return (np.exp(-4 * (lengths / np.where(reach > 0, reach, 1)) ** 2) * filled).astype(np.float32)


def rebuilding_weights(points: Array, indices: Array) -> Array:
    """How much each listed point helps to rebuild its row, for the first len(indices) points. Never zero."""
    points = points if points.shape[1] >= 48 else points.astype(np.float64)
    weights = reconstruction_weights(points, np.arange(len(indices)), indices)[0]
    return 0.02 + np.minimum(weights, 1)


def search(points: Array, seed: int) -> Neighbours:
    k = min(N_NEIGHBORS, len(points) - 1)
    return LeafIndex.build(points, k, seed, recall=0.9).self_query(k)


@kernel
def _overlaps(indices: Array, out: Array) -> None:
    """out[i, s] = how many rows in the list of i's neighbour s are i or in i's list."""
    n, k = indices.shape
    listed_by = np.full(n, -1, np.int32)
    for row in range(n):
        listed_by[row] = row
        for slot in range(k):
            if indices[row, slot] >= 0:
                listed_by[indices[row, slot]] = row
        for slot in range(k):
            count = 0
            for other in range(k):
                second = indices[indices[row, slot], other]
                count += second >= 0 and listed_by[second] == row
            out[row, slot] = count


def edge_weights(lists: Neighbours, points: Array | None = None) -> sparse.csr_array:
    """Symmetric weights with a mean degree of 1.

    An edge is strong when it is short, joins rows with the same neighbours and, where the `points` are at
    hand, helps to rebuild its row. Edges between classes tend to fail the last two tests.
    """
    indices, n = np.require(lists.indices, np.int32, ["C", "W"]), len(lists.indices)
    weights = np.empty(indices.shape, np.float32)
    _overlaps(indices, weights)
    weights += 1
    weights *= heat_weights(lists.distances)
    if points is not None:
        weights *= rebuilding_weights(points, indices)
    weights *= n / 2 / (weights.sum() or 1)
    edges = list_matrix(indices, weights, n)
    return edges + edges.T


@dataclass(frozen=True)
class Graph:
    """Weights W with degrees D, held as D^-½ W D^-½."""

    matrix: sparse.csr_array
    root_degrees: Array

    @classmethod
    def of(cls, weights: sparse.csr_array) -> "Graph":
        roots = np.sqrt(np.maximum(weights.sum(axis=1), 1e-12), dtype=np.float32)
        matrix = weights.astype(np.float32)
        matrix.data /= np.repeat(roots, np.diff(matrix.indptr)) * roots[matrix.indices]
        return cls(matrix, roots[:, None])

    def _solve(self, b: Array, reach: Array, max_iter: int) -> Solution:
        factors = -reach.astype(np.float32)
        solution = conjugate_gradients(
            lambda x: graph_step(self.matrix, x, factors), b, tol=TOLERANCE, max_iter=max_iter, coupled=True
        )
        np.maximum(solution.x / self.root_degrees, 0, out=solution.x)
        return solution

    def spread(self, targets: Array, max_iter: int) -> Solution:
        """Where random walks of about 100 steps from each class's labels end up, over the class's mean."""
        solution = self._solve(targets / self.root_degrees, np.full(len(targets), 0.99), max_iter)
        np.divide(solution.x, solution.x.mean(axis=0) + np.float32(1e-20), out=solution.x)
        return solution

    def harmonic(self, targets: Array, max_iter: int) -> Solution:
        """For each unlabelled row, the chance that a long walk from it meets each class's labels first."""
        free = np.asarray(~targets.any(axis=1), np.float32)
        sources = targets * self.root_degrees
        return self._solve(graph_step(self.matrix, sources, free) - sources, 0.999 * free, max_iter)

    def smooth(self, values: Array, steps: int) -> Array:
        """Average `values` over walks that move at four steps in five."""
        x, factors = values * self.root_degrees, np.full(len(values), 4, np.float32)
        for _ in range(steps):
            x = graph_step(self.matrix, x, factors)
        return x / (np.float32(5**steps) * self.root_degrees)
