"""The two shapes in which input reaches the stages: rows read by range, and rows read once in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError, StorageError


@dataclass(frozen=True)
class Choice:
    """What the user said of an input's named columns."""

    key: str | None = None
    #: The id and label columns.
    declared: Sequence[str] = ()
    columns: Sequence[str] | None = None
    dropped: Sequence[str] = ()


@dataclass(frozen=True)
class BlankRows:
    """Rows for which the input stores nothing, so that they read as its fill value."""

    #: (k, 2) starts and stops, ascending.
    ranges: Array
    message: str

    def within(self, start: int, stop: int) -> Array:
        return np.searchsorted(self.ranges.ravel(), np.arange(start, stop), side="right") % 2 == 1


def rewritten(name: str) -> StorageError:
    return StorageError(f"{name} changed while it was being read. Run again when nothing is writing to it.")


class Source(ABC):
    """What is known of an input before its rows are read."""

    dtype: np.dtype[Any]
    #: Whether blocks are CSR arrays.
    sparse: bool = False
    #: The names of the feature columns, where the input has them.
    columns: list[str] | None = None
    #: Whether the rows are already in this process's memory.
    in_memory: bool = False
    choice = Choice()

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
    #: What a read holds beside its rows and their chunks, in bytes.
    extra_bytes: int = 0
    #: Whether they are in a job's own store, where nobody else writes.
    is_copy: bool = False

    def blank(self) -> BlankRows | None:
        return None

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Rows start to stop, as a numpy array or a CSR array. Safe to call from several threads."""


class RowStream(Source):
    """Rows that can only be read from the top. A job copies them into its store once."""

    name: str
    #: Whether a shard may refuse what is fine, or name the wrong row. Reading from the top then decides.
    shards_may_mislead = False

    def watch(self, stamp: Callable[[], str], *options: Any) -> None:
        """`stamp` changes whenever the files do, and `options` say what is read of them."""
        self._stamp, self._first_stamp, self._options = stamp, stamp(), options

    @property
    def signature(self) -> str:
        """Changes whenever the rows may have: names, sizes, modification times and reading options."""
        return repr((self._first_stamp, self._options))

    def check_unchanged(self) -> None:
        # A stamp that is new each time tells nothing, and nothing is cached under it.
        if hasattr(self, "_stamp") and self._first_stamp != self._stamp() == self._stamp():
            raise rewritten(self.name)

    @abstractmethod
    def batches(self) -> Iterator[Block]:
        """Yield the rows in order, some tens of megabytes at a time.

        Dense batches have one width and dtype. Sparse ones may differ in width: the widest counts.
        """

    def shards(self) -> list[Any]:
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
