"""Results that stay in their store until they are read."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.store.stores import Column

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
        empty = self._read(0, 0)
        self.shape, self.dtype, self.ndim = (columns[0].shape[0], *empty.shape[1:]), empty.dtype, empty.ndim
        self.chunks = (columns[0].chunk_rows, *self.shape[1:])

    def _read(self, start: int, stop: int) -> Array:
        return self._convert(*(column.read(start, stop) for column in self._columns))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        for part in slices(len(self), self.chunks[0]):
            yield from self[part]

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
        out = np.empty(self.shape, dtype or self.dtype)
        for part in slices(len(self), self.chunks[0]):
            out[part] = self._read(part.start, part.stop)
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
