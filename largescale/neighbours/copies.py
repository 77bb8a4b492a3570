"""Finding the rows that are exact copies of others."""

import numpy as np

from largescale.blocks import Array
from largescale.linalg.jit import kernel


@kernel
def _hash(rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        code = np.uint64(0)
        for word in rows[i]:
            code = (code ^ (code >> np.uint64(29)) ^ np.uint64(word)) * np.uint64(
                0x9E3779B97F4A7C15
            ) + np.uint64(1)
        out[i] = code


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The first of each kind of dense row, ascending; and each row's kind, as a position among those."""
    rows, codes = np.ascontiguousarray(rows), np.empty(len(rows), np.uint64)
    _hash(rows.view(np.uint32 if rows[:1].nbytes % 4 == 0 else np.uint8), codes)
    if np.diff(np.sort(codes)).all():
        return np.arange(len(rows)), np.arange(len(rows))
    _, firsts, kinds = np.unique(codes, return_index=True, return_inverse=True)
    return np.unique(firsts[kinds], return_inverse=True)
