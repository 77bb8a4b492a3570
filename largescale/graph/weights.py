"""From distances to the weights of edges."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.linalg.jit import kernel
from largescale.linalg.nnls import reconstruction_weights
from largescale.neighbours.lists import Neighbours, list_matrix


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
class Heat:
    """The weight exp(−distance^power / width) of an edge."""

    width: float
    power: int = 2
    #: The largest exponent. A width taken from the data never cuts an outlier off altogether.
    ceiling: float = np.inf

    @classmethod
    def adapted(cls, typical: float, power: int = 2) -> "Heat":
        """Twice as wide as the `typical` distance to a neighbour."""
        return cls(2 * typical**power, power, 30.0)

    def __call__(self, distances: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            exponents = np.maximum(distances, 0, dtype=np.float64) ** self.power / self.width
            return np.exp(-np.minimum(exponents, self.ceiling))
