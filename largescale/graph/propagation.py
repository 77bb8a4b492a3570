"""Three ways to move class scores along a graph in memory."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.graph.step import graph_step
from largescale.linalg.cg import Solution, conjugate_gradients
from largescale.neighbours.leaves import LeafIndex
from largescale.neighbours.lists import Neighbours

N_NEIGHBORS = 15
#: Scores are only compared between classes, so rough solves and a rough search will do.
TOLERANCE, RECALL = 5e-3, 0.9
#: A walk goes on with this chance at each step: when spreading labels, and when looking for the first.
SPREADING, HITTING = 0.995, 0.999
#: Under the logarithm of what spreading brings, so that no class is vetoed.
SPREAD_FLOOR = 1e-3


def search(points: Array, seed: int) -> Neighbours:
    k = min(N_NEIGHBORS, len(points) - 1)
    return LeafIndex.build(points, k, seed, recall=RECALL).self_query(k)


@dataclass
class Effort:
    """What the solves on some graphs took."""

    solves: list[tuple[int, bool]] = field(default_factory=list)

    def add(self, solution: Solution) -> None:
        self.solves.append((solution.n_iter, solution.converged))

    @property
    def n_iter(self) -> int:
        return max(n_iter for n_iter, _ in self.solves)

    @property
    def converged(self) -> bool:
        return all(converged for _, converged in self.solves)


@dataclass(frozen=True)
class NormalisedGraph:
    """Weights W with degrees D, held as D^-½ W D^-½."""

    matrix: sparse.csr_array
    root_degrees: Array
    effort: Effort

    @classmethod
    def of(cls, weights: sparse.csr_array, effort: Effort | None = None) -> "NormalisedGraph":
        degrees = weights.sum(axis=1)
        roots = np.sqrt(np.where(degrees > 1e-12, degrees, 1), dtype=np.float32)
        matrix = weights.astype(np.float32)
        matrix.data /= np.repeat(roots, np.diff(matrix.indptr)) * roots[matrix.indices]
        return cls(matrix, roots[:, None], effort or Effort())

    def _solve(self, b: Array, going_on: Array, max_iter: int) -> Array:
        factors = -going_on.astype(np.float32)
        solution = conjugate_gradients(
            lambda x: graph_step(self.matrix, x, factors), b, tol=TOLERANCE, max_iter=max_iter, coupled=True
        )
        self.effort.add(solution)
        return np.maximum(solution.x / self.root_degrees, 0, out=solution.x)

    def log_spread(self, targets: Array, max_iter: int) -> Array:
        """Label spreading: log of (D − 0.995·W)⁻¹Y, with each class's column over its mean."""
        spread = self._solve(targets / self.root_degrees, np.full(len(targets), SPREADING), max_iter)
        spread /= spread.mean(axis=0) + np.float32(1e-20)
        # Far from every label little arrives, and the floor must not drown it.
        floor = np.float32(SPREAD_FLOOR) * np.clip(spread.max(axis=1, keepdims=True), 1e-6, 1)
        return np.log(spread + floor)

    def harmonic(self, targets: Array, max_iter: int) -> Array:
        """For each unlabelled node, the chance that a long walk from it meets each class's labels first."""
        free = np.asarray(~targets.any(axis=1), np.float32)
        sources = targets * self.root_degrees
        return self._solve(graph_step(self.matrix, sources, free) - sources, HITTING * free, max_iter)

    def first_meetings(self, start: Array, labelled: Array, max_iter: int) -> Array:
        """For walks from the distribution `start`, the chance of meeting each `labelled` node first."""
        free, start = np.ones(len(start), np.float32), start.astype(np.float32)[:, None]
        free[labelled] = 0
        visits = self._solve(free[:, None] * start / self.root_degrees, HITTING * free, max_iter)
        return (start + self.root_degrees * (self.matrix @ (visits * self.root_degrees)))[labelled, 0]

    def smooth(self, values: Array, steps: int) -> Array:
        """Average `values` over walks that move at four steps in five."""
        x, factors = values * self.root_degrees, np.full(len(values), 4, np.float32)
        for _ in range(steps):
            x = graph_step(self.matrix, x, factors)
        return x / (np.float32(5**steps) * self.root_degrees)
