"""Results that stay in their store until they are read."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.store.pickling import pickled
from largescale.store.stores import Column

#: Converted rows can be far larger than stored ones: a class's long name, or every class's probability.
PART_BYTES = 1 << 24
#: numpy's methods that are offered for convenience. Each reads the whole array.
WHOLE_ARRAY_METHODS = (
    "all",
    "any",
    "argmax",
    "argmin",
    "astype",
    "copy",
    "max",
    "mean",
    "min",
    "sum",
    "tolist",
)


class LazyArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array over stored columns. Index it for some rows, or give it to `np.asarray` for all."""

    def __init__(self, *columns: Column, convert: Callable[..., Array] = np.array) -> None:
        self._columns, self._convert = columns, convert
        empty = convert(*(column.read(0, 0) for column in columns))
        self.shape, self.dtype, self.ndim = (columns[0].shape[0], *empty.shape[1:]), empty.dtype, empty.ndim
        self.chunks = (columns[0].chunk_rows, *self.shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(LazyArray, convert=self._convert), tuple(pickled(self._columns))

    def __len__(self) -> int:
        return self.shape[0]

    def _parts(self) -> Iterator[Array]:
        """All the rows in order, a few megabytes at a time."""
        for number in range(self._columns[0].n_chunks):
            stored = [column[number] for column in self._columns]
            for part in slices(len(stored[0]), self._part_rows):
                yield self._convert(*(values[part] for values in stored))

    @property
    def _part_rows(self) -> int:
        return max(PART_BYTES // max(self.dtype.itemsize * math.prod(self.shape[1:]), 1), 1)

    def __iter__(self) -> Iterator[Any]:
        for part in self._parts():
            yield from part

    def __getitem__(self, index: Any) -> Any:
        first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None:
            return np.asarray(self)[index]
        if isinstance(first, slice):
            chosen = range(len(self))[first]
            return self._take(np.arange(chosen.start, chosen.stop, chosen.step))[(slice(None), *rest)]
        rows = np.asarray(first)
        if rows.dtype == bool and rows.shape != self.shape[:1]:
            return np.asarray(self)[index]
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(int) if not rows.size else rows
        if rows.dtype.kind not in "iu" or ((rows < -len(self)) | (rows >= len(self))).any():
            raise IndexError(f"Rows must be whole numbers below {len(self)}.")
        taken = self._take(rows.ravel().astype(np.int64) % len(self))
        return taken[(np.arange(rows.size).reshape(rows.shape), *rest)]

    def _take(self, rows: Array) -> Array:
        """The given rows, reading each chunk once."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        size, order = self.chunks[0], np.argsort(rows, kind="stable")
        numbers, firsts = np.unique(rows[order] // size, return_index=True)
        for number, places in zip(numbers, np.split(order, firsts[1:]), strict=False):
            out[places] = self._convert(*(column[number][rows[places] % size] for column in self._columns))
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        out, start = np.empty(self.shape, dtype or self.dtype), 0
        for part in self._parts():
            out[start : start + len(part)] = part
            start += len(part)
        return out

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, LazyArray) for out in options.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(value) if isinstance(value, LazyArray) else value for value in inputs)
        return getattr(function, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in WHOLE_ARRAY_METHODS:
            raise AttributeError(f"A LazyArray has no {name!r}. Give it to np.asarray first.")
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"
