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


def csr_parts(matrix: Block) -> tuple[Array, Array, Array]:
    """A compressed matrix's arrays in the dtypes that the kernels are compiled for."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.astype(np.float64)


def one_hot(labels: Array, n_classes: int) -> Array:
    return (labels[:, None] == np.arange(n_classes)).astype(np.float64)


def row_lengths(rows: Block) -> Array:
    """In float64, where the square of any value that the package accepts is finite."""
    return np.sqrt(square_norms(rows.astype(np.float64, copy=False)))


def unit_length(rows: Block, lengths: Array | None = None) -> Block:
    """Each row over its length, in float64. A row of zeros stays so. Give the `lengths` if they are known."""
    rows = rows.astype(np.float64, copy=False)
    lengths = row_lengths(rows) if lengths is None else lengths
    factors = 1 / np.where(lengths > 0, lengths, 1)
    return sparse.diags_array(factors) @ rows if sparse.issparse(rows) else rows * factors[:, None]
