"""Arrays inside a tree of groups. Zarr and HDF5 index alike, so one reader serves both."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.io.formats.columns import (
    COLUMN_BATCH,
    Columns,
    Tabular,
    as_column,
    is_vector,
    vector_length,
    with_gaps,
)
from largescale.io.formats.matrix import check_matrix, choose, is_matrix, native, refuse_key
from largescale.io.formats.packing import Packing
from largescale.io.rows import BlankRows, Rows


class Tree(ABC):
    """An open file or store, which pickles to its address."""

    name: str
    in_memory = False
    is_hdf5 = False

    @abstractmethod
    def node(self, path: str) -> Any:
        """The group or array at a path, or None. The root is ""."""

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """Every array, by its path."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """A context in which the library's errors become InputErrors."""

    @abstractmethod
    def stamp(self, path: str) -> str:
        """Changes when anything at or under a path does."""

    def blank(self, path: str) -> BlankRows | None:
        """The rows of a matrix for which nothing is stored."""
        return None

    def packing(self, path: str) -> Packing | None:
        with self.reading():
            return Packing.of(self.node(path))

    def is_array(self, path: str) -> bool:
        return hasattr(self.node(path), "dtype")

    def values(self, path: str, where: Any = ...) -> Array:
        """Part of a vector."""
        with self.reading():
            return as_column(np.asarray(self.node(path)[where]))

    def describe(self, path: str) -> str:
        return f"{path!r} in {self.name}" if path else self.name

    def vector(self, path: str) -> Iterator[Array]:
        shape, packing = self.node(path).shape, self.packing(path)
        for part in slices(vector_length(self.describe(path), shape), COLUMN_BATCH):
            stored = self.values(path, part if shape[0] > 1 else (..., part))
            yield with_gaps(packing.values(stored), packing.missing(stored)) if packing else stored

    def columns(self, group: str = "") -> Columns:
        """The vectors by path, with those in `group` under their own names."""
        paths = [path for path, array in self.arrays().items() if is_vector(array.shape) or not path]
        paths.sort(key=lambda path: path.startswith(f"{group}/"))
        return {path.removeprefix(f"{group}/"): partial(self.vector, path) for path in paths}

    def choose(self, key: str | None) -> str:
        if self.is_array(""):
            refuse_key(self.name, key)
        if key is not None and self.is_array(key.strip("/")):
            return key.strip("/")
        arrays = self.arrays()
        candidates = [path for path, array in arrays.items() if is_matrix(array.shape, array.dtype)]
        return choose(self.name, arrays, candidates, key)


class DenseRows(Tabular, Rows):
    """A matrix in a tree. The vectors beside it are its id and label columns."""

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path, self.name, self.in_memory = tree, path, tree.name, tree.in_memory
        array = tree.node(path)
        self.shape, self.dtype = array.shape, check_matrix(tree.describe(path), array.shape, array.dtype)
        self.chunk_rows = min(array.chunks[0], self.shape[0]) if array.chunks else 1
        self.packing = tree.packing(path)
        self.dtype = self.packing.dtype(self.dtype) if self.packing else self.dtype

    def read(self, start: int, stop: int) -> Array:
        with self.tree.reading():
            stored = np.ascontiguousarray(native(self.tree.node(self.path)[start:stop]))
        return self.packing.features(stored) if self.packing else stored

    def blank(self) -> BlankRows | None:
        return self.tree.blank(self.path)

    def named_columns(self) -> Columns:
        return self.tree.columns(self.path.rpartition("/")[0]) if self.path else {}
