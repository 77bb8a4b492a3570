"""Edge weights for neighbour lists, and three ways to move class scores along them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.graph.step import graph_step
from largescale.linalg.cg import Solution, conjugate_gradients
from largescale.neighbours.leaves import LeafIndex
from largescale.neighbours.lists import Neighbours

N_NEIGHBORS = 15
TOLERANCE = 3e-3


def search(points: Array, seed: int) -> Neighbours:
    k = min(N_NEIGHBORS, len(points) - 1)
    return LeafIndex.build(points, k, seed, recall=0.9).self_query(k)


@dataclass(frozen=True)
class NormalisedGraph:
    """Weights W with degrees D, held as D^-½ W D^-½."""

    matrix: sparse.csr_array
    root_degrees: Array

    @classmethod
    def of(cls, weights: sparse.csr_array) -> "NormalisedGraph":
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
