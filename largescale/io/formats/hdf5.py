"""HDF5 files, .h5ad among them."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.anndata import open_tree, tree_columns
from largescale.io.formats.columns import Columns
from largescale.io.formats.hierarchy import DenseRows, Tree
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import refuse_key
from largescale.io.formats.memory import open_array
from largescale.io.rows import Source


class Hdf5Tree(Tree):
    """h5py holds one lock around every call, so threads can share the open file."""

    is_hdf5 = True

    def __init__(self, location: Location) -> None:
        self.location, self.name = location, location.name
        self._nodes: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location,)

    @cached_property
    def file(self) -> Any:
        return h5py.File(self.location.address if self.location.is_local else self.location.open(), "r")

    def reading(self) -> AbstractContextManager[None]:
        return self.location.reading("HDF5")

    def node(self, path: str) -> Any:
        if path not in self._nodes:  # A dataset's chunk cache lasts only while it is open.
            with self.reading():
                self._nodes[path] = self.file.get(path or "/")
        return self._nodes[path]

    def arrays(self) -> dict[str, Any]:
        nodes: dict[str, Any] = {}
        with self.reading():
            self.file.visititems(nodes.__setitem__)
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise InputError(
                f"{self.name} was written by pandas, which mixes ids, labels and features in its own layout. "
                "Save the table with DataFrame.to_parquet."
            )
        return {path: node for path, node in nodes.items() if isinstance(node, h5py.Dataset) and node.shape}

    def values(self, path: str, where: Any = ...) -> Array:
        if h5py.check_string_dtype((dataset := self.node(path)).dtype) is None:
            return super().values(path, where)
        with self.reading():
            return dataset.asstr("utf-8")[where].ravel()

    def stamp(self, path: str) -> str:
        return self.location.stamp()


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> Source:
    return open_tree(Hdf5Tree(location), key)


def open_columns(location: Location) -> Columns:
    return tree_columns(Hdf5Tree(location))


def open_object(dataset: Any, key: str | None) -> Source:
    if not isinstance(dataset, h5py.Dataset):
        raise InputError("Pass one dataset of the HDF5 file, as file[NAME], or the path of the file.")
    refuse_key("An HDF5 dataset", key)
    file = dataset.file
    if file.driver in ("core", "fileobj") or not os.path.isfile(file.filename):  # It has no address.
        return open_array(np.asarray(dataset))
    file.flush()
    tree = Hdf5Tree(Location.of(file.filename))
    tree.file = file  # HDF5 refuses a second handle whose flags differ from the caller's.
    return DenseRows(tree, dataset.name.strip("/"))
