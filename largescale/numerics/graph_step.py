"""One step along a graph for a few float32 columns, sixteen at a time.

Each row of the columns is laid out as one cache line, so an edge costs one load and one vector operation.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from largescale.blocks import Array, Block, slices
from largescale.numerics.jit import kernel
from largescale.numerics.threads import parallel_map

LANES = 16


@intrinsic
def _weighted_sum(
    typing_context: Any, columns: Any, weights: Any, start: Any, stop: Any, lines: Any, out: Any
) -> Any:
    """out = Σ weights[e]·lines[columns[e]] for e from start to stop, added up in a vector register."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, word = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        columns, weights, lines, out = (
            context.make_array(signature.args[i])(context, builder, args[i]).data for i in (0, 1, 4, 5)
        )
        lines, out = (builder.bitcast(pointer, vector.as_pointer()) for pointer in (lines, out))
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, None))
        with cgutils.for_range(builder, args[3], start=args[2]) as loop:
            column, weight = (
                builder.load(builder.gep(pointer, [loop.index])) for pointer in (columns, weights)
            )
            first = builder.insert_element(ir.Constant(vector, None), weight, word(0))
            spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(word, LANES), None))
            term = builder.fmul(spread, builder.load(builder.gep(lines, [column]), align=4))
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), out, align=4)

    return types.void(columns, weights, types.intp, types.intp, lines, out), generate


@kernel
def _lay_out(x: Array, first: int, lines: Array) -> None:
    width = min(LANES, x.shape[1] - first)
    for row in range(len(x)):
        for j in range(LANES):
            lines[row, j] = x[row, np.uint64(first + j)] if j < width else 0


@kernel
def _step(
    starts: Array, columns: Array, weights: Array, lines: Array, factors: Array, first: int, out: Array
) -> None:
    """`out` is a run of rows that already holds x."""
    total = np.empty(LANES, np.float32)
    for row in range(len(out)):
        _weighted_sum(columns, weights, starts[row], starts[row + 1], lines, total)
        for j in range(min(LANES, out.shape[1] - first)):
            out[row, np.uint64(first + j)] += factors[row] * total[j]


def graph_step(matrix: Block, x: Array, factors: Array) -> Array:
    """x + factors·(matrix @ x) in float32, for a square CSR matrix and one factor per row."""
    out, spare = np.empty(x.shape, np.float32), np.empty((len(x) + 1) * LANES, np.float32)
    lines = spare[-spare.ctypes.data % 64 // 4 :][: len(x) * LANES].reshape(len(x), LANES)
    starts, columns = matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)
    weights, factors = matrix.data.astype(np.float32, copy=False), factors.astype(np.float32, copy=False)
    parts = slices(len(x), 8192 if len(x) > 20_000 else len(x))
    for first in range(0, x.shape[1], LANES):

        def lay_out(part: slice, first: int = first) -> None:
            if first == 0:
                out[part] = x[part]
            _lay_out(out[part], first, lines[part])

        def step(part: slice, first: int = first) -> None:
            _step(
                starts[part.start : part.stop + 1], columns, weights, lines, factors[part], first, out[part]
            )

        parallel_map(lay_out, parts)
        parallel_map(step, parts)
    return out
