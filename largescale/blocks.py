"""A block is some rows in memory, as a numpy array or a CSR array. These operations take either."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Block: TypeAlias = Any


def stack(blocks: Sequence[Block]) -> Block:
    """Put blocks one under another. A lone block is returned as it is."""
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def dense(block: Block) -> Array:
    return block.toarray() if sparse.issparse(block) else block


def square_norms(block: Block) -> Array:
    if sparse.issparse(block):
        return block.multiply(block).sum(axis=1)
    return np.einsum("ij,ij->i", block, block)


def slices(total: int, size: int) -> list[slice]:
    """Cut range(total) into consecutive runs of at most `size`."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def sample_rows(n_rows: int, size: int, seed: int) -> Array:
    """Row numbers drawn at random, ascending."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))
