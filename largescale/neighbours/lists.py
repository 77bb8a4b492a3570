"""Lists of each row's nearest rows, kept sorted by distance and then by id."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, csr_parts, slices, square_norms
from largescale.linalg.jit import kernel
from largescale.linalg.threads import parallel_map
from largescale.linalg.vectors import byte_square

INFINITE_BITS = 0x7F800000
#: Expanding |q − p|² into products gets it wrong by up to about this many roundings of |q|².
PRODUCT_ROUNDINGS = 32
#: Square distances that differ by less than this share count as equal.
TIE = 2e-4


class Neighbours(NamedTuple):
    """Both (n, k), nearest first. Unfilled slots hold -1 and infinity."""

    indices: Array
    distances: Array

    @classmethod
    def empty(cls, n: int, k: int) -> "Neighbours":
        return cls(np.full((n, k), -1, np.int32), np.full((n, k), np.inf, np.float32))

    def offer(self, rows: Array, indices: Array, distances: Array) -> None:
        """Offer row `rows[i]` the candidates `indices[i]`. Ids that it holds already, and -1, are ignored."""
        _offer(*self, _ids(rows), _ids(indices), np.require(distances, np.float32, ["C", "W"]))

    def offer_reverse(self) -> None:
        """Offer each row to the rows that it lists."""
        _offer_reverse(*self)

    def without(self, own: Array) -> "Neighbours":
        """One column fewer: each row loses its own id, or else its furthest neighbour."""
        keep = self.indices != own[:, None]
        keep[keep.all(axis=1), -1] = False
        return Neighbours(*(part[keep].reshape(len(own), -1) for part in self))


def list_matrix(indices: Array, values: Array, n_columns: int) -> sparse.csr_array:
    """The matrix whose row i holds values[i] in the columns indices[i]. Unfilled slots must have value 0."""
    n, k = indices.shape
    starts = k * np.arange(n + 1, dtype=np.int32 if n * k < 2**31 else np.int64)
    return sparse.csr_array(
        (values.ravel(), np.maximum(indices, 0, dtype=starts.dtype).ravel(), starts), (n, n_columns)
    )


def _ids(values: Array) -> Array:
    return np.require(values, np.int32, ["C", "W"])


@kernel
def _insert(indices: Array, distances: Array, row: int, index: int, distance: float) -> None:
    slot = indices.shape[1] - 1
    if distance == distances[row, slot] and index >= indices[row, slot]:
        return
    held = False
    for i in range(slot + 1):
        held |= indices[row, i] == index
    if held:
        return
    while slot > 0 and (
        distances[row, slot - 1] > distance
        or (distances[row, slot - 1] == distance and indices[row, slot - 1] > index)
    ):
        indices[row, slot], distances[row, slot] = indices[row, slot - 1], distances[row, slot - 1]
        slot -= 1
    indices[row, slot], distances[row, slot] = index, distance


@kernel
def _offer(indices: Array, distances: Array, rows: Array, offered: Array, offered_distances: Array) -> None:
    last = indices.shape[1] - 1
    for i in range(len(rows)):
        for j in range(offered.shape[1]):
            if offered[i, j] >= 0 and offered_distances[i, j] <= distances[rows[i], last]:
                _insert(indices, distances, rows[i], offered[i, j], offered_distances[i, j])


@kernel
def _offer_reverse(indices: Array, distances: Array) -> None:
    last = indices.shape[1] - 1
    for row in range(len(indices)):
        for j in range(last + 1):
            other = indices[row, j]
            if other >= 0 and distances[row, j] < distances[other, last]:
                _insert(indices, distances, other, np.int32(row), distances[row, j])


@kernel
def _dense_distances(queries: Array, rows: Array, candidates: Array, unit: Array, out: Array) -> None:
    # Multiplying by one (in the working dtype) converts integers before they are subtracted.
    one, inverse = unit[0], unit[1]
    for i in range(len(candidates)):
        for j in range(candidates.shape[1]):
            other, total = candidates[i, j], one - one
            if other < 0:
                continue
            for column in range(rows.shape[1]):
                gap = (queries[i, column] * one - rows[other, column] * one) * inverse
                total += gap * gap
            out[i, j] = np.sqrt(np.float64(total)) / inverse


@kernel
def _byte_distances(queries: Array, rows: Array, candidates: Array, out: Array) -> None:
    for i in range(len(candidates)):
        for j in range(candidates.shape[1]):
            other = candidates[i, j]
            if other >= 0:
                out[i, j] = np.sqrt(np.float64(byte_square(queries, i, rows, other, rows.shape[1])))


@kernel
def _keep_nearest(candidates: Array, bits: Array, indices: Array, nearest: Array) -> None:
    """A candidate's place is the count of nearer ones, which takes no branches. Distances come as bits."""
    keys = np.empty(candidates.shape[1], np.int64)
    for i in range(len(candidates)):
        n = 0
        for j in range(len(keys)):
            keys[n] = np.int64(bits[i, j]) << 32 | candidates[i, j]
            n += candidates[i, j] >= 0 and bits[i, j] < INFINITE_BITS
        for j in range(n):
            key, place = keys[j], 0
            for other in range(n):
                place += keys[other] < key
            if place < indices.shape[1]:
                indices[i, place], nearest[i, place] = key & 0xFFFFFFFF, key >> 32


def _distances(queries: Array, rows: Array, candidates: Array, scale: float) -> Array:
    distances = np.empty(candidates.shape, np.float32)
    if queries.dtype == rows.dtype == np.uint8 and rows.shape[1] < 2**31 // 255**2:
        _byte_distances(queries, rows, candidates, distances)
    else:
        unit = np.array([1, 1 / scale], np.result_type(queries, rows, np.float32))
        _dense_distances(queries, rows, candidates, unit, distances)
    return distances


def ranked(queries: Array, rows: Array, candidates: Array, k: int, scale: float) -> Neighbours:
    """The k nearest of each query's distinct candidates, by euclidean distances from exact differences.

    `scale` is a power of two near the rows' spread, which keeps the squares within float32's range.
    """
    candidates, found = _ids(candidates), Neighbours.empty(len(queries), k)
    distances = _distances(queries, rows, candidates, scale)
    _keep_nearest(candidates, distances.view(np.int32), found.indices, found.distances.view(np.int32))
    return found


def in_doubt(found: Neighbours, scale: float, least_left_out: Array) -> Array:
    """The queries whose shortlists may have left out a nearer row than those `found`.

    `least_left_out` is the least square distance that such a row could have, in units of `scale`.
    """
    furthest = (found.distances[:, -1].astype(np.float64) / scale) ** 2
    return np.flatnonzero((1 - TIE) * furthest > np.maximum(least_left_out, 0))


def offer_exactly(
    found: Neighbours,
    which: Array,
    queries: Array,
    rows: Array,
    members: Array,
    scale: float,
    own: Array | None = None,
) -> None:
    """Offer some queries all the `members` of `rows` but their `own`, by exact differences. It is slow."""
    for part in slices(len(which), 256):
        candidates = np.tile(_ids(members), (len(some := which[part]), 1))
        if own is not None:
            candidates[candidates == own[some, None]] = -1
        found.offer(some, candidates, _distances(queries[some], rows, candidates, scale))


@kernel
def _sparse_search(
    queries: tuple[Array, Array, Array],
    postings: tuple[Array, Array, Array],
    norms: Array,
    indices: Array,
    distances: Array,
) -> None:
    (starts, columns, values), (column_starts, rows, weights) = queries, postings
    last, products = indices.shape[1] - 1, np.zeros(len(norms))
    for query in range(len(indices)):
        norm = 0.0
        for entry in range(starts[query], starts[query + 1]):
            value, column = values[entry], columns[entry]
            norm += value * value
            for posting in range(column_starts[column], column_starts[column + 1]):
                products[np.uint32(rows[posting])] += value * weights[posting]
        limit = np.inf
        for row in range(len(norms)):
            partial = norms[row] - 2 * products[row]
            products[row] = 0
            if partial < limit:
                distance = np.float32(np.sqrt(max(partial + norm, 0.0)))
                if distance < distances[query, last]:
                    _insert(indices, distances, query, np.int32(row), distance)
                    limit = np.float64(distances[query, last]) ** 2 - norm


def sparse_search(queries: Block, rows: Block, k: int) -> Neighbours:
    """Exact euclidean search of CSR rows, through an inverted index."""
    rows = rows.astype(np.float64)
    postings, norms = csr_parts(rows.tocsc()), square_norms(rows)
    found = Neighbours.empty(queries.shape[0], k)

    def search(part: slice) -> None:
        _sparse_search(csr_parts(queries[part]), postings, norms, found.indices[part], found.distances[part])

    parallel_map(search, slices(queries.shape[0], 1024))
    return found
