"""One step along a graph for a few float32 columns, sixteen at a time.

Each row of the columns is laid out as one cache line, so an edge costs one load and one vector operation.
"""

import numpy as np

from largescale.blocks import Array, Block, slices
from largescale.linalg.jit import kernel
from largescale.linalg.threads import parallel_map
from largescale.linalg.vectors import LINE, aligned, weighted_sum


@kernel
def _lay_out(x: Array, first: int, lines: Array) -> None:
    width = min(LINE, x.shape[1] - first)
    for row in range(len(x)):
        for j in range(LINE):
            lines[row, j] = x[row, np.uint64(first + j)] if j < width else 0


@kernel
def _step(
    starts: Array, columns: Array, weights: Array, lines: Array, factors: Array, first: int, out: Array
) -> None:
    """`out` is a run of rows that already holds x."""
    total = np.empty(LINE, np.float32)
    for row in range(len(out)):
        weighted_sum(columns, weights, starts[row], starts[row + 1], lines, total)
        for j in range(min(LINE, out.shape[1] - first)):
            out[row, np.uint64(first + j)] += factors[row] * total[j]


def graph_step(matrix: Block, x: Array, factors: Array) -> Array:
    """x + factors·(matrix @ x) in float32, for a square CSR matrix and one factor per row."""
    out, lines = np.empty(x.shape, np.float32), aligned(len(x) * LINE).reshape(len(x), LINE)
    starts, columns = matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)
    weights, factors = matrix.data.astype(np.float32, copy=False), factors.astype(np.float32, copy=False)
    parts = slices(len(x), 8192 if len(x) > 20_000 else len(x))
    for first in range(0, x.shape[1], LINE):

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
