"""Where stages keep what they make: in this process's memory, or in files that every worker can reach.

A store holds three kinds of thing. A *column* has a value for each input row, in chunks with one writer
each. A *record* is a stage's result. A *piece* is scratch: a list of values that can be read one by one.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array, stack
from largescale.errors import InputError
from largescale.io import leftovers
from largescale.io.rows import Rows
from largescale.store import records, zarr_layout
from largescale.store.files import Files

EXTENT = struct.Struct("<QQ")


class Column(Rows, records.Handle):
    def __init__(self, store: "Store", path: str, shape: Sequence[int], dtype: Any, chunk_rows: int) -> None:
        self.store, self.path, self.dtype = store, path, np.dtype(dtype)
        self.shape: tuple[Any, ...] = tuple(map(int, shape))  # type: ignore[assignment]
        self.chunk_rows = min(chunk_rows, self.shape[0])
        self.n_chunks = -(-self.shape[0] // self.chunk_rows)

    def describe(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "shape": self.shape,
            "dtype": self.dtype.name,
            "chunk_rows": self.chunk_rows,
        }

    def span(self, number: int) -> tuple[int, int]:
        return number * self.chunk_rows, min((number + 1) * self.chunk_rows, self.shape[0])

    def write(self, start: int, values: Array) -> None:
        """Store whole chunks, from the one that begins at row `start`."""
        for number in range(start // self.chunk_rows, -(-(start + len(values)) // self.chunk_rows)):
            first, last = self.span(number)
            if first < start or last > start + len(values) or values.shape[1:] != self.shape[1:]:
                raise ValueError(
                    f"{values.shape} from row {start} does not fill whole chunks of {self.path}."
                )
            chunk = values[first - start : last - start].astype(self.dtype, copy=False)
            self.store.write_chunk(self, number, chunk)

    def read(self, start: int, stop: int) -> Array:
        size = self.chunk_rows
        numbers = range(start // size, -(-stop // size))
        parts = [self.store.read_chunk(self, n)[max(start - n * size, 0) : stop - n * size] for n in numbers]
        return stack(parts) if parts else np.empty((0, *self.shape[1:]), self.dtype)

    def __getitem__(self, number: int) -> Array:
        """One chunk. It must not be changed."""
        return self.store.read_chunk(self, number)


class Store(ABC):
    #: Where another process would find it.
    address: str | None = None
    #: Whether it is deleted when this process no longer needs it.
    temporary = False

    def column(self, path: str, shape: Sequence[int], dtype: Any, chunk_rows: int) -> Column:
        """A new column, whose chunks are still to be written."""
        return Column(self, path, shape, dtype, chunk_rows)

    @abstractmethod
    def write_chunk(self, column: Column, number: int, values: Array) -> None: ...

    @abstractmethod
    def read_chunk(self, column: Column, number: int) -> Array: ...

    @abstractmethod
    def put(self, path: str, values: Sequence[Any]) -> None:
        """Write a piece."""

    @abstractmethod
    def pick(self, paths: Sequence[str], position: int) -> list[Any]:
        """The value at one position of each of these pieces."""

    @abstractmethod
    def names(self, path: str) -> set[str]: ...

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def discard(self, path: str) -> None:
        """Remove what nobody will read, without minding a failure."""
        self.remove(path)

    def save(self, path: str, value: Any) -> None:
        """Write a stage's record, which marks the stage complete."""
        self.put(f"{path}/record", [value])

    def load(self, path: str) -> Any:
        return self.pick([f"{path}/record"], 0)[0]

    def is_complete(self, path: str) -> bool:
        return "record" in self.names(path)


class MemoryStore(Store):
    """Keeps the values themselves, so a small job copies and encodes nothing."""

    def __init__(self) -> None:
        self.pieces: dict[str, Sequence[Any]] = {}

    def write_chunk(self, column: Column, number: int, values: Array) -> None:
        self.put(f"{column.path}/{number}", [values])

    def read_chunk(self, column: Column, number: int) -> Array:
        return self.pieces[f"{column.path}/{number}"][0]

    def put(self, path: str, values: Sequence[Any]) -> None:
        self.pieces[path] = values

    def pick(self, paths: Sequence[str], position: int) -> list[Any]:
        return [self.pieces[path][position] for path in paths]

    def _under(self, path: str) -> list[str]:
        return [name for name in list(self.pieces) if name.startswith(path + "/")]

    def names(self, path: str) -> set[str]:
        return {name[len(path) + 1 :].partition("/")[0] for name in self._under(path)}

    def remove(self, path: str) -> None:
        for name in self._under(path):
            del self.pieces[name]


class FileStore(Store):
    def __init__(self, files: Files) -> None:
        self.files, self.address = files, files.address

    @classmethod
    def in_temporary_folder(cls) -> "FileStore":
        """A store that is deleted when the last result that needs it is."""
        store = cls(Files(leftovers.temporary_folder()))
        store.temporary = True
        leftovers.when_unused(store, partial(leftovers.delete, store.files.root))
        return store

    def column(self, path: str, shape: Sequence[int], dtype: Any, chunk_rows: int) -> Column:
        column = Column(self, path, shape, dtype, chunk_rows)
        zarr_layout.write_array(self.files, path, column.shape, column.dtype.name, column.chunk_rows)
        return column

    def write_chunk(self, column: Column, number: int, values: Array) -> None:
        path = zarr_layout.chunk_path(column.path, number, len(column.shape))
        zarr_layout.write_chunk(self.files, path, values, column.chunk_rows)

    def read_chunk(self, column: Column, number: int) -> Array:
        path = zarr_layout.chunk_path(column.path, number, len(column.shape))
        values = np.frombuffer(zarr_layout.read_chunk(self.files, path), column.dtype.newbyteorder("<"))
        if values.size != column.chunk_rows * np.prod(column.shape[1:]):
            raise self.files.damaged(path)
        start, stop = column.span(number)
        return values.reshape(-1, *column.shape[1:])[: stop - start].astype(column.dtype)

    def put(self, path: str, values: Sequence[Any]) -> None:
        # Each record names its position, so a damaged table of offsets cannot lead to another one.
        encoded = [records.encode([position, value], scratch=True) for position, value in enumerate(values)]
        sizes = [8 * (len(values) + 1), *(sum(map(len, buffers)) for buffers in encoded)]
        offsets = np.cumsum(sizes).astype("<u8").tobytes()
        self.files.write(path, [offsets, *(buffer for buffers in encoded for buffer in buffers)])

    def pick(self, paths: Sequence[str], position: int) -> list[Any]:
        extents = []
        tables = self.files.read_ranges(paths, [(8 * position, 8 * position + EXTENT.size)] * len(paths))
        for path, table in zip(paths, tables, strict=True):
            start, stop = EXTENT.unpack(table) if len(table) == EXTENT.size else (0, 0)
            if not start < stop < 1 << 40:
                raise self.files.damaged(path)
            extents.append((start, stop))
        found = self.files.read_ranges(paths, extents)[::-1]
        return [self._decode(path, found.pop(), position, scratch=True) for path in paths]

    def _decode(self, path: str, data: bytes | memoryview, position: int, scratch: bool = False) -> Any:
        try:
            recorded_position, value = records.decode(
                data, lambda description: Column(self, **description), scratch=scratch
            )
        except records.UnknownKindError as error:
            raise InputError(
                f"{self.files.name} was written by a newer release: this one cannot read its {error} record. "
                "Upgrade largescale."
            ) from None
        except ValueError as error:
            raise self.files.damaged(path) from error
        if recorded_position != position:
            raise self.files.damaged(path)
        return value

    def names(self, path: str) -> set[str]:
        return self.files.names(path)

    def remove(self, path: str) -> None:
        self.files.remove(path)

    def discard(self, path: str) -> None:
        self.files.discard(path)

    def save(self, path: str, value: Any) -> None:
        data = np.frombuffer(b"".join(records.encode([0, value])), np.uint8)
        self.files.drop_partial_files(path)
        zarr_layout.write_group(self.files, path.rpartition("/")[0])
        zarr_layout.write_group(self.files, path)
        self.column(f"{path}/record", data.shape, data.dtype, len(data)).write(0, data)

    def load(self, path: str) -> Any:
        path = zarr_layout.chunk_path(f"{path}/record", 0, 1)
        return self._decode(path, zarr_layout.read_chunk(self.files, path), 0)

    def is_complete(self, path: str) -> bool:
        return self.files.exists(zarr_layout.chunk_path(f"{path}/record", 0, 1))
