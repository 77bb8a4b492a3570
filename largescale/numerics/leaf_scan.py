"""The inner loop of the neighbour search: one matrix product per leaf, then a shortlist per query.

Square distances are held as the bits of non-negative float32 values, which order like integers. Each query
appends what beats its threshold to a buffer, and a full buffer is trimmed by bisection: unlike a heap, that
has almost no branches to mispredict.
"""

# numba unifies the widths of integers, where mypy would keep them apart.
# mypy: disable-error-code="assignment, operator, return-value, call-overload, type-var"

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from largescale.blocks import Array, slices
from largescale.numerics.jit import kernel
from largescale.numerics.threads import parallel_map

LANES = 64
QUERIES_PER_PRODUCT = 144


@intrinsic
def _below(typing_context: Any, values: Any, start: Any, limit: Any) -> Any:
    """A bit for each of the LANES values from `start` that is below `limit`, in one vector comparison."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), LANES)
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        loaded = builder.load(builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=4)
        first = builder.insert_element(ir.Constant(vector, None), args[2], ir.IntType(32)(0))
        limits = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        return builder.bitcast(builder.fcmp_ordered("<", loaded, limits), ir.IntType(LANES))

    return types.uint64(values, types.int64, types.float32), generate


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
    kept = 0
    surplus_ties = max(found - keep - slack, 0)
    for i in range(count):
        key = keys[query, i]
        keys[query, kept], ids[query, kept] = key, ids[query, i]
        if surplus_ties > 0 and key == high:
            surplus_ties -= 1
        else:
            kept += key <= high
    return kept, high


@kernel
def _scan(
    queries: Array,
    visitors: Array,
    visits: Array,
    points: Array,
    bounds: Array,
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
        for start in range(visits[group], visits[group + 1], QUERIES_PER_PRODUCT):
            n = min(QUERIES_PER_PRODUCT, visits[group + 1] - start)
            for t in range(n):
                query, norm = visitors[start + t], np.float32(0)
                for j in range(width):
                    offset = queries[query, j] - centres[leaf, j]
                    gathered[t, j] = offset
                    norm += offset * offset
                norms[t] = norm
            block = points[first * (width + 1) : (first + size) * (width + 1)].reshape(width + 1, size)
            np.dot(gathered[:n], block, products[: n * size].reshape(n, size))
            for t in range(n):
                query, norm = visitors[start + t], norms[t]
                count, limit = counts[query], limits[query]
                for lane in range(0, size, LANES):
                    hits = _below(products, t * size + lane, limit - norm)
                    if size - lane < LANES:
                        hits &= (np.uint64(1) << np.uint64(size - lane)) - np.uint64(1)
                    while hits:
                        j = lane + np.int64(trailing_zeros(hits))
                        hits &= hits - np.uint64(1)
                        values[query, count] = abs(products[t * size + j] + norm)
                        ids[query, count] = first + j
                        count += 1
                    if count > capacity - LANES:
                        count, limit_keys[query] = _trim(keys, ids, query, count, keep, keep // 4)
                        limit = limits[query]
                counts[query] = count
    for query in range(len(queries)):
        for i in range(_trim(keys, ids, query, counts[query], keep, np.int64(0))[0], keep):
            values[query, i], ids[query, i] = np.inf, -1


class Leaves:
    """Points sorted into leaves and laid out for the products.

    Each leaf is stored relative to its own centre, so expanding |q − p|² cancels no more than the leaf's
    spread, however far the leaf is from the origin.
    """

    def __init__(self, points: Array, order: Array, bounds: Array, centres: Array) -> None:
        self.bounds, self.centres = bounds.astype(np.int64), np.array(centres, np.float32)
        width = points.shape[1] + 1
        self.packed = np.empty(len(points) * width, np.float32)

        def pack(leaves: slice) -> None:
            for start, stop, centre in zip(
                bounds[leaves], bounds[1:][leaves], self.centres[leaves], strict=True
            ):
                block = self.packed[start * width : stop * width].reshape(width, -1)
                offsets = points.take(order[start:stop], axis=0)
                offsets -= centre
                np.multiply(offsets.T, -2, out=block[:-1])
                block[-1] = np.einsum("ij,ij->i", offsets, offsets)

        parallel_map(pack, slices(len(centres), 64))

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
        keys, ids = np.empty((2, n, keep + max(keep, 16) + LANES), np.int32)
        _scan(
            np.require(queries, np.float32, ["C", "W"]),
            visitors,
            visits,
            self.packed,
            self.bounds,
            self.centres,
            keep,
            keys,
            ids,
            np.zeros(n, np.int64),
            np.full(n, np.inf, np.float32),
            np.ones((QUERIES_PER_PRODUCT, queries.shape[1] + 1), np.float32),
            np.zeros(QUERIES_PER_PRODUCT * np.diff(self.bounds).max() + LANES, np.float32),
        )
        return ids[:, :keep], keys[:, :keep].view(np.float32)
