"""The two shapes in which input reaches the stages: rows read by range, and rows read once in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError


class Source(ABC):
    """What is known of an input before its rows are read."""

    dtype: np.dtype[Any]
    #: Whether blocks are CSR arrays.
    sparse: bool = False
    #: The names of the feature columns, where the input has them.
    columns: list[str] | None = None
    #: Whether the rows are already in this process's memory.
    in_memory: bool = False

    def column(self, name: str) -> Iterator[Array]:
        """Yield an id or label column in row order, in batches. Empty cells are None."""
        raise InputError(f"This input has no named columns, so it has no column {name!r}.")


class Rows(Source):
    """Rows that any task can read by range. Unless `in_memory`, they pickle to an address, not to data."""

    shape: tuple[int, int]
    #: How many rows must be decoded to read one of them.
    chunk_rows: int = 1
    #: The number of stored values, when sparse.
    nnz: int = 0

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Rows start to stop, as a numpy array or a CSR array. Safe to call from several threads."""


class RowStream(Source):
    """Rows that can only be read from the top. A job copies them into its store once."""

    #: Changes whenever the rows may have: names, sizes, modification times and reading options.
    signature: str

    @abstractmethod
    def batches(self) -> Iterator[Block]:
        """Yield the rows in order, some tens of megabytes at a time.

        Dense batches have one width and dtype. Sparse ones may differ in width: the widest counts.
        """

    def shards(self) -> list[Callable[[], Iterator[Block]]]:
        """The same batches as runs that any task can read by itself. Empty if the format has none."""
        return []


class ArrayRows(Rows):
    """A numpy or CSR array in memory."""

    in_memory = True

    def __init__(self, array: Block, columns: list[str] | None = None) -> None:
        self.array, self.columns = array, columns
        self.shape, self.dtype = array.shape, array.dtype
        self.sparse = sparse.issparse(array)
        self.nnz = array.nnz if self.sparse else 0

    def read(self, start: int, stop: int) -> Block:
        return self.array if (start, stop) == (0, self.shape[0]) else self.array[start:stop]
