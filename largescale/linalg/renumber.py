"""Numbering the distinct values of an array, by a bitmap where sorting would be slow."""

import numpy as np

from largescale.blocks import Array, slices
from largescale.linalg.jit import kernel


@kernel
def _mark(values: Array, words: Array) -> None:
    for value in values:
        words[value >> 6] |= np.uint64(1) << np.uint64(value & 63)


def renumbered(values: Array, bound: int) -> tuple[Array, Array]:
    """The distinct int32 values, ascending, and each value's position among them. All are below `bound`."""
    words = np.zeros(bound // 64 + 1, np.uint64)
    _mark(values, words)
    counts = np.bitwise_count(words)
    before, positions = np.cumsum(counts, dtype=np.int32) - counts, np.empty(len(values), np.int32)
    for part in slices(len(values), 1 << 15):
        word, lower = (
            values[part] >> 6,
            (np.uint64(1) << (values[part] & 63).astype(np.uint64)) - np.uint64(1),
        )
        positions[part] = before.take(word) + np.bitwise_count(words.take(word) & lower)
    distinct = np.empty(int(counts.sum()), np.int32)
    distinct[positions] = values
    return distinct, positions
