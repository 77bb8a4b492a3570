"""The inner loop of the neighbour search: one matrix product per leaf, then a shortlist per query.

Square distances are held as the bits of non-negative float32 values, which order like integers. Each query
appends what beats its threshold to a buffer, and a full buffer is trimmed by bisection: unlike a heap, that
has almost no branches to mispredict.
"""

# numba unifies the widths of integers, where mypy would keep them apart.
# mypy: disable-error-code="assignment, operator, return-value, call-overload, type-var"

import numpy as np

from largescale.blocks import Array, slices
from largescale.linalg.jit import kernel
from largescale.linalg.plain_vectors import MAGNITUDE
from largescale.linalg.projection import Points
from largescale.linalg.threads import parallel_map
from largescale.linalg.vectors import (
    HEAD,
    LINE,
    TILE,
    aligned,
    any_below,
    append_below,
    multiply,
    multiply_codes,
)

QUERIES_PER_PRODUCT = 4 * TILE
#: No vector of codes is longer than this, so that the dot product of two fits in 16 bits.
CODE_LENGTH = 181
#: The largest code of a query and of a point, so that two products fit in 16 bits too. A query's are shifted.
QUERY_CODE, POINT_CODE, SHIFT = 127, 63, 128
#: Adding this to a small float32 rounds it, and leaves the integer in its lowest bits.
ROUNDER = 3 * 2**22


@kernel
def _offset(rows: Array, row: int, centres: Array, leaf: int, out: Array, place: int) -> float:
    """out[place] = rows[row] − centres[leaf]. Returns its square norm."""
    norm = np.float32(0)
    for j in range(rows.shape[1]):
        out[place, j] = offset = rows[row, j] - centres[leaf, j]
        norm += offset * offset
    return norm


@kernel
def _encode(offsets: Array, norm: float, largest_code: int, shift: int, words: Array, place: int) -> float:
    """Round offsets[0] to bytes, four to a word, after the head of words[place]. Returns the step."""
    width, largest = offsets.shape[1], np.int32(0)
    for j in range(width):
        largest = max(largest, np.int32(np.float32(offsets[0, j]).view(np.int32) & MAGNITUDE))
    # Rounding moves each value by at most a half, and at most doubles it.
    length = max(CODE_LENGTH - np.sqrt(width) / 2, CODE_LENGTH / 2)
    step = np.float32(max(np.int32(largest).view(np.float32) / largest_code, np.sqrt(norm) / length, 1e-30))
    inverse, rounder, quarter = np.float32(1) / step, np.float32(ROUNDER + shift), width // 4
    for j in range(quarter):
        word = np.int32(0)
        # Any order will do for a dot product, and this one needs no shuffles.
        for byte in range(4):
            code = np.float32(offsets[0, np.uint64(byte * quarter + j)] * inverse + rounder).view(np.int32)
            word = np.int32(word | (code & 0xFF) << 8 * byte)
        words[place, np.uint64(HEAD + j)] = word
    return step


@kernel
def _trim(keys: Array, ids: Array, query: int, count: int, keep: int, slack: int) -> tuple[int, int]:
    """Cut a buffer to its `keep` to `keep + slack` smallest keys. Returns their count and bound."""
    high = np.int32(0)
    for i in range(count):
        high = max(high, keys[query, i])
    low, found, stride = np.int32(-1), count, 1 << 22
    while found > keep + slack and high - low > 1:
        middle = np.int32(high - min((high - low) >> 1, stride))
        stride *= 2
        within = np.int32(0)
        for i in range(count):
            within = np.int32(within + np.int32(keys[query, i] <= middle))
        if within >= keep:
            high, found = middle, within
        else:
            low = middle
    for i in range(count if found > keep + slack else 0):
        if found > keep + slack and keys[query, i] == high:
            keys[query, i], found = high + 1, found - 1
    row = kept = query * keys.shape[1]
    for i in range(0, count, LINE):
        kept = append_below(keys, row + i, count - i, 0, high + 1, ids, row + i, keys, ids, kept)
    return kept - row, high


@kernel
def _scan(
    queries: Array,
    visitors: Array,
    visits: Array,
    points: Array,
    bounds: Array,
    padded: Array,
    positions: Array,
    centres: Array,
    keep: int,
    keys: Array,
    ids: Array,
    counts: Array,
    limits: Array,
    gathered: Array,
    products: Array,
    coded: bool,
) -> None:
    width, capacity, n_leaves = queries.shape[1], keys.shape[1], len(centres)
    values, limit_keys = keys.view(np.float32), limits.view(np.int32)
    norms, depth, words = (
        np.empty(QUERIES_PER_PRODUCT, np.float32),
        gathered.shape[1],
        gathered.view(np.int32),
    )
    offsets = np.zeros((1, -(-width // 4) * 4), np.float32)
    for group in range(len(visits) - 1):
        leaf = group % n_leaves
        first, size = bounds[leaf], bounds[leaf + 1] - bounds[leaf]
        columns = padded[leaf + 1] - padded[leaf]
        for start in range(visits[group], visits[group + 1], QUERIES_PER_PRODUCT):
            n = min(QUERIES_PER_PRODUCT, visits[group + 1] - start)
            if coded:
                for t in range(n):
                    norms[t] = _offset(queries, visitors[start + t], centres, leaf, offsets, 0)
                    gathered[t, 0] = _encode(offsets, norms[t], QUERY_CODE, SHIFT, words, t)
                multiply_codes(gathered, n, depth, points, padded[leaf] * depth, columns, products)
            else:
                for t in range(n):
                    norms[t] = _offset(queries, visitors[start + t], centres, leaf, gathered, t)
                multiply(gathered, n, depth, points, padded[leaf] * depth, columns, products)
            for t in range(n):
                query, norm = visitors[start + t], norms[t]
                if not any_below(products, t * columns, (t + 1) * columns, limits[query] - norm):
                    continue
                row = query * capacity
                end, limit = row + counts[query], limit_keys[query]
                for lane in range(0, size, LINE):
                    end = append_below(
                        products,
                        t * columns + lane,
                        size - lane,
                        norm,
                        limit,
                        positions,
                        first + lane,
                        keys,
                        ids,
                        end,
                    )
                    if end > row + capacity - LINE:
                        count, limit = _trim(keys, ids, query, end - row, keep, keep // 4)
                        end = row + count
                counts[query], limit_keys[query] = end - row, limit
    for query in range(len(queries)):
        for i in range(_trim(keys, ids, query, counts[query], keep, np.int64(0))[0], keep):
            values[query, i], ids[query, i] = np.inf, -1


@kernel
def _pack(
    points: Array, bounds: Array, padded: Array, centres: Array, words: Array, coded: bool, out: Array
) -> None:
    """Each point becomes a column of its leaf's matrix, whose product with a query q is −2q·p + |p|².

    `words` is room for one column. It is copied as integers, since codes may look like NaN.
    """
    width, depth = points.shape[1], words.shape[1]
    offsets, codes, bits = (
        np.zeros((1, -(-width // 4) * 4), np.float32),
        words.view(np.int8),
        words.view(np.int32),
    )
    for leaf in range(len(centres)):
        first, columns = padded[leaf] * depth, padded[leaf + 1] - padded[leaf]
        for column in range(columns):
            norm = _offset(
                points, min(bounds[leaf] + column, bounds[leaf + 1] - 1), centres, leaf, offsets, 0
            )
            if coded:
                step, total = _encode(offsets, norm, POINT_CODE, 0, bits, 0), 0
                for j in range(offsets.shape[1]):
                    total += codes[0, np.uint64(4 * HEAD + j)]
                words[0, 0], words[0, 1], bits[0, 2] = -2 * step, norm, -SHIFT * total & 0xFFFF
            else:
                for j in range(width):
                    words[0, j] = -2 * offsets[0, j]
                words[0, width] = norm
            for j in range(depth):
                out[np.uint64(first + j * columns + column)] = bits[0, j]


class Leaves:
    """Points sorted into leaves and laid out for the products.

    Each leaf is stored relative to its own centre, so expanding |q − p|² cancels no more than the leaf's
    spread, however far the leaf is from the origin. If `coded`, offsets from the centre are rounded to
    8 bits, each on its own scale.
    """

    def __init__(
        self, points: Points, order: Array, bounds: Array, centres: Array, coded: bool = False
    ) -> None:
        self.coded, self.depth = coded, HEAD + -(-points.shape[1] // 4) if coded else points.shape[1] + 1
        self.bounds, self.centres = bounds.astype(np.int64), np.array(centres, np.float32)
        self.padded = np.r_[0, np.cumsum(-(-np.diff(self.bounds) // LINE) * LINE)]
        self.positions = np.arange(len(points) + LINE, dtype=np.int32)
        self.packed = aligned(self.padded[-1] * self.depth)

        def pack(leaves: slice) -> None:
            starts = self.bounds[leaves.start : leaves.stop + 1]
            own = np.asarray(points[order[starts[0] : starts[-1]]], np.float32)
            layout = starts - starts[0], self.padded[leaves.start :], self.centres[leaves]
            _pack(own, *layout, np.zeros((1, self.depth), np.float32), coded, self.packed.view(np.int32))

        parallel_map(pack, slices(len(centres), 8))

    def handicap(self, amounts: Array) -> None:
        """Add to each point's square distance from every query. There must be only one leaf."""
        self.packed.reshape(self.depth, -1)[1 if self.coded else -1, : len(amounts)] += amounts

    def shortlist(self, queries: Array, probes: Array, keep: int) -> tuple[Array, Array]:
        """Each query's `keep` nearest points in its probed leaves, unordered: positions, square distances.

        A query's first probe is searched before its others, to set a tight threshold early. Slots that
        cannot be filled hold -1 and infinity.
        """
        n, n_leaves = len(queries), len(self.centres)
        groups = probes.astype(np.min_scalar_type(2 * n_leaves))
        groups[:, 1:] += n_leaves
        visitors = np.argsort(groups.ravel(), kind="stable") // probes.shape[1]
        visits = np.r_[0, np.cumsum(np.bincount(groups.ravel(), minlength=2 * n_leaves))]
        keys, ids = np.empty((2, n, (2 * keep // LINE + 3) * LINE), np.int32)
        _scan(
            np.require(queries, np.float32, ["C", "W"]),
            visitors,
            visits,
            self.packed,
            self.bounds,
            self.padded,
            self.positions,
            self.centres,
            keep,
            keys,
            ids,
            np.zeros(n, np.int64),
            np.full(n, np.inf, np.float32),
            np.ones((QUERIES_PER_PRODUCT, self.depth), np.float32),
            aligned(QUERIES_PER_PRODUCT * np.diff(self.padded).max()),
            self.coded,
        )
        return ids[:, :keep], keys[:, :keep].view(np.float32)
