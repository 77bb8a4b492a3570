"""Results as they are pickled: with their values, so that they outlive their process and their folder."""

import math
import warnings
from collections.abc import Sequence
from typing import TypeVar

from largescale.store import records, runs
from largescale.store.marker import STAGES
from largescale.store.stores import Column, FileStore, MemoryStore

Value = TypeVar("Value")

#: Lasting results of more bytes than this are pickled as a reference. Pickling holds three copies of them.
LARGEST_COPY = 250_000_000


def _stays_in_its_store(columns: Sequence[Column]) -> bool:
    lasting = all(
        isinstance(c.store, FileStore) and not c.store.temporary and c.path.startswith(STAGES)
        for c in columns
    )
    if not lasting or sum(math.prod(c.shape) * c.dtype.itemsize for c in columns) <= LARGEST_COPY:
        return False
    warnings.warn(
        f"These results are too large to pickle, so the pickle only refers to "
        f"{runs.shown(columns[0].store.address or '')}. It will fail if that is moved, deleted or refitted.",
        stacklevel=2,
    )
    return True


def pickled(columns: Sequence[Column]) -> list[Column]:
    """The columns, ready to be pickled."""
    if _stays_in_its_store(columns):
        return list(columns)
    return [runs.copy_column(column, MemoryStore()) for column in columns]


def portable(value: Value) -> Value:
    """A record, ready to be pickled. Its stages go with it whole, so that it can still be saved."""
    columns = list(records.handles(value))
    if all(isinstance(column.store, MemoryStore) for column in columns) or _stays_in_its_store(columns):
        return value
    runs.copy_stages(value, store := MemoryStore())
    return runs.bound_to(store, value)
