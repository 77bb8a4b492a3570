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
from largescale.linalg.projection import Points
from largescale.linalg.threads import parallel_map
from largescale.linalg.vectors import LINE, TILE, aligned, any_below, append_below, multiply

QUERIES_PER_PRODUCT = 4 * TILE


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
) -> None:
    width, capacity, n_leaves = queries.shape[1], keys.shape[1], len(centres)
    values, limit_keys = keys.view(np.float32), limits.view(np.int32)
    norms = np.empty(QUERIES_PER_PRODUCT, np.float32)
    for group in range(len(visits) - 1):
        leaf = group % n_leaves
        first, size = bounds[leaf], bounds[leaf + 1] - bounds[leaf]
        columns = padded[leaf + 1] - padded[leaf]
        for start in range(visits[group], visits[group + 1], QUERIES_PER_PRODUCT):
            n = min(QUERIES_PER_PRODUCT, visits[group + 1] - start)
            for t in range(n):
                query, norm = visitors[start + t], np.float32(0)
                for j in range(width):
                    offset = queries[query, j] - centres[leaf, j]
                    gathered[t, j] = offset
                    norm += offset * offset
                norms[t] = norm
            multiply(gathered, n, width + 1, points, padded[leaf] * (width + 1), columns, products)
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
def _pack(points: Array, bounds: Array, padded: Array, centres: Array, out: Array) -> None:
    """Each point becomes a column of its leaf's matrix: −2 times its offset, then its square norm."""
    width = points.shape[1]
    for leaf in range(len(centres)):
        first, columns = padded[leaf] * (width + 1), padded[leaf + 1] - padded[leaf]
        for column in range(columns):
            row, norm = min(bounds[leaf] + column, bounds[leaf + 1] - 1), np.float32(0)
            for j in range(width):
                offset = points[row, j] - centres[leaf, j]
                out[np.uint64(first + j * columns + column)] = -2 * offset
                norm += offset * offset
            out[first + width * columns + column] = norm


class Leaves:
    """Points sorted into leaves and laid out for the products.

    Each leaf is stored relative to its own centre, so expanding |q − p|² cancels no more than the leaf's
    spread, however far the leaf is from the origin.
    """

    def __init__(self, points: Points, order: Array, bounds: Array, centres: Array) -> None:
        self.bounds, self.centres = bounds.astype(np.int64), np.array(centres, np.float32)
        self.padded = np.r_[0, np.cumsum(-(-np.diff(self.bounds) // LINE) * LINE)]
        self.positions = np.arange(len(points) + LINE, dtype=np.int32)
        self.packed = aligned(self.padded[-1] * (points.shape[1] + 1))

        def pack(leaves: slice) -> None:
            starts = self.bounds[leaves.start : leaves.stop + 1]
            own = np.asarray(points[order[starts[0] : starts[-1]]], np.float32)
            _pack(own, starts - starts[0], self.padded[leaves.start :], self.centres[leaves], self.packed)

        parallel_map(pack, slices(len(centres), 8))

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
            np.ones((QUERIES_PER_PRODUCT, queries.shape[1] + 1), np.float32),
            aligned(QUERIES_PER_PRODUCT * np.diff(self.padded).max()),
        )
        return ids[:, :keep], keys[:, :keep].view(np.float32)
