"""From distances to the weights of edges."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.linalg.jit import kernel
from largescale.linalg.nnls import reconstruction_weights
from largescale.neighbours.lists import Neighbours, list_matrix

#: A row's furthest neighbour weighs e⁻⁴ of what a copy of the row would.
LOCAL_DECAY = 4.0
#: What an edge keeps when it does not help to rebuild its row, so that the graph stays connected.
REBUILDING_FLOOR = 0.02


def heat_weights(distances: Array, decay: float = LOCAL_DECAY) -> Array:
    """Heat weights on the scale of each row's own furthest neighbour. Unfilled slots get zero."""
    filled = np.isfinite(distances)
    lengths = np.where(filled, distances, 0)
    furthest = lengths.max(axis=1, keepdims=True, initial=0)
    return Heat(1 / decay)(lengths / np.where(furthest > 0, furthest, 1), np.float32) * filled


def rebuilding_weights(points: Array, rows: Array, targets: Array, floor: float = REBUILDING_FLOOR) -> Array:
    """floor + argmin ‖x − Σ sⱼxⱼ‖² over s ≥ 0: how much each of its `targets` helps to rebuild each row."""
    # The neighbours of narrow rows are nearly dependent.
    points = points if points.shape[1] >= 48 else points.astype(np.float64)
    return floor + np.minimum(reconstruction_weights(points, rows, targets)[0], 1)


@kernel
def _overlaps(ids: Array, lists: Array, rows: Array, targets: Array, out: Array) -> None:
    """out[i, s] = how many in the list of row i's target s are that row or in its list, counted by hash."""
    mask = (1 << 14) - 1
    listed_by = np.full(mask + 1, -1, np.int32)
    for i in range(len(rows)):
        listed_by[ids[rows[i]] & mask] = i
        for other in lists[rows[i]]:
            listed_by[other & mask] = i
        for slot in range(targets.shape[1]):
            count = 0
            for other in lists[targets[i, slot]]:
                count += listed_by[other & mask] == i
            out[i, slot] = count


def list_weights(
    ids: Array, lists: Array, rows: Array, targets: Array, distances: Array, points: Array | None
) -> Array:
    """The weights of the edges from `rows` to their `targets`, both positions in the other arrays.

    An edge is strong when it is short, joins rows with the same neighbours and, where the `points` are at
    hand, helps to rebuild its row. Edges between classes tend to fail the last two tests.
    """
    weights = np.empty(targets.shape, np.float32)
    _overlaps(*(np.require(a, np.int32, ["C", "W"]) for a in (ids, lists, rows, targets)), weights)
    weights += 1
    weights *= heat_weights(distances)
    if points is not None:
        weights *= rebuilding_weights(points, rows, targets)
    return weights


def edge_weights(lists: Neighbours, points: Array | None = None) -> sparse.csr_array:
    """The symmetric `list_weights` of lists in memory, with a mean degree of 1."""
    n = len(lists.indices)
    rows = np.arange(n)
    weights = list_weights(rows, lists.indices, rows, *lists, points)
    weights *= n / 2 / (weights.sum() or 1)
    edges = list_matrix(lists.indices, weights, n)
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

    def __call__(self, distances: Array, dtype: type = np.float64) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            exponents = np.maximum(distances, 0, dtype=dtype) ** self.power / self.width
            return np.exp(-np.minimum(exponents, self.ceiling))
