"""NumPy .npy files and folders of them, read with plain reads: a memory map would count as resident."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from largescale.blocks import Array, slices
from largescale.errors import InputError
from largescale.io.formats.columns import COLUMN_BATCH, Columns, as_column, vector_length
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import check_matrix, native, refuse_key
from largescale.io.rows import Rows


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    #: Where the values start.
    offset: int

    @classmethod
    def of(cls, file: BinaryIO) -> "Header":
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        return cls(shape, fortran and sum(n > 1 for n in shape) > 1, dtype, file.tell())

    def fill(self, file: Any, position: int, out: Array) -> Array:
        """Read the values from `position` on into the contiguous array `out`."""
        if self.dtype.hasobject:
            raise ValueError(
                "it holds pickled Python objects, which are never loaded. Save it with .astype(str)"
            )
        file.seek(self.offset + position * self.dtype.itemsize)
        if file.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
            raise EOFError("the file is truncated")
        return out

    def rows(self, file: BinaryIO, start: int, stop: int) -> Array:
        n, width = self.shape
        if not self.fortran:
            return native(self.fill(file, start * width, np.empty((stop - start, width), self.dtype)))
        columns = np.empty((width, stop - start), self.dtype)
        for j, column in enumerate(columns):
            self.fill(file, j * n + start, column)
        return np.ascontiguousarray(native(columns).T)

    def vector(self, name: object, file: BinaryIO) -> Iterator[Array]:
        """The values of an array with one per row, in batches."""
        for part in slices(vector_length(name, self.shape), COLUMN_BATCH):
            yield as_column(self.fill(file, part.start, np.empty(part.stop - part.start, self.dtype)))


class NpyRows(Rows):
    def __init__(self, files: Sequence[Location]) -> None:
        self.files, self.headers = files, [_checked_header(file) for file in files]
        width = self.headers[0].shape[1]
        for file, header in zip(files, self.headers, strict=True):
            if header.shape[1] != width:
                raise InputError(f"{file} has {header.shape[1]} columns, but {files[0]} has {width}.")
        self.starts = np.cumsum([0] + [header.shape[0] for header in self.headers])
        self.shape = (int(self.starts[-1]), width)
        self.dtype = check_matrix(files[0], self.shape, np.result_type(*{h.dtype for h in self.headers}))

    def read(self, start: int, stop: int) -> Array:
        parts = []
        for i in np.flatnonzero((self.starts[:-1] < stop) & (self.starts[1:] > start)).tolist():
            first, last = self.starts[i : i + 2].tolist()
            with self.files[i].reading(".npy"), self.files[i].open() as file:
                parts.append(self.headers[i].rows(file, max(start, first) - first, min(stop, last) - first))
        if len(parts) == 1:
            return parts[0].astype(self.dtype, copy=False)
        return np.concatenate([np.empty((0, self.shape[1]), self.dtype), *parts])


def _checked_header(location: Location) -> Header:
    with location.reading(".npy"), location.open() as file:
        header = Header.of(file)
        # One shard may have no rows.
        check_matrix(location, tuple(n or 1 for n in header.shape), header.dtype)
        needed = header.offset + header.shape[0] * header.shape[1] * header.dtype.itemsize
        if (size := file.seek(0, os.SEEK_END)) < needed:
            raise InputError(f"{location} is truncated: it has {size:,} of {needed:,} bytes.")
    return header


def open_files(files: Sequence[Location], key: str | None, exclude: Sequence[str]) -> Rows:
    refuse_key(files[0], key)
    return NpyRows(files)


def open_columns(files: Sequence[Location]) -> Columns:
    def vector() -> Iterator[Array]:
        for location in files:
            with location.reading(".npy"), location.open() as file:
                yield from Header.of(file).vector(location, file)

    return {"": vector}
