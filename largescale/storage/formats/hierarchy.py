"""Arrays inside a tree of groups. Zarr and HDF5 index alike, so one reader serves both."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.storage.formats.matrix import (
    COLUMN_BATCH,
    as_column,
    check_matrix,
    choose,
    choose_vector,
    is_matrix,
    native,
    no_column,
    vector_length,
)
from largescale.storage.rows import Rows


class Tree(ABC):
    """An open file or store. It pickles to its address, and reopens on first use."""

    name: str
    in_memory = False

    @abstractmethod
    def node(self, path: str) -> Any:
        """The group or array at a path; "" is the root."""

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """Every array, by its path."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """A context in which the library's errors become InputErrors."""

    def values(self, path: str, where: Any = ...) -> Array:
        """Part of an array of ids or labels."""
        with self.reading():
            return as_column(np.asarray(self.node(path)[where]))

    def describe(self, path: str) -> str:
        return f"{path!r} in {self.name}" if path else self.name

    def vector(self, path: str) -> Iterator[Array]:
        shape = self.node(path).shape
        for part in slices(vector_length(self.describe(path), shape), COLUMN_BATCH):
            yield self.values(path, part if shape[0] > 1 else (..., part))

    def label_vector(self, key: str | None) -> Iterator[Array]:
        shapes = {path: array.shape for path, array in self.arrays().items()}
        return self.vector("" if "" in shapes else choose_vector(self.name, shapes, key))


class TreeRows(Rows):
    """A matrix in a tree. The vectors beside it are its id and label columns."""

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path, self.in_memory = tree, path, tree.in_memory

    def column(self, name: str) -> Iterator[Array]:
        paths = self.tree.arrays().keys() - {self.path}
        for path in (f"{self.path.rpartition('/')[0]}/{name}", name):
            if path in paths:
                return self.tree.vector(path)
        raise no_column(self.tree.name, name, sorted(paths))


class DenseRows(TreeRows):
    def __init__(self, tree: Tree, path: str) -> None:
        super().__init__(tree, path)
        array = tree.node(path)
        self.shape, self.dtype = array.shape, check_matrix(tree.describe(path), array.shape, array.dtype)
        self.chunk_rows = min(array.chunks[0], self.shape[0]) if array.chunks else 1

    def read(self, start: int, stop: int) -> Array:
        with self.tree.reading():
            return np.ascontiguousarray(native(self.tree.node(self.path)[start:stop]))


def open_tree(tree: Tree, key: str | None) -> Rows:
    arrays = tree.arrays()
    candidates = [path for path, array in arrays.items() if is_matrix(array.shape, array.dtype)]
    return DenseRows(tree, choose(tree.name, arrays, candidates, key))
