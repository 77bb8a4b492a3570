"""MATLAB version 7.3: HDF5, with each matrix transposed and its MATLAB class in an attribute."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError
from largescale.io.formats.columns import Columns, Tabular, is_vector
from largescale.io.formats.hdf5 import Hdf5Tree
from largescale.io.formats.hierarchy import DenseRows
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import canonical, check_matrix, choose, in_batches, native
from largescale.io.rows import RowStream, Source

NUMBERS = ("double", "single", "logical", "int", "uint")


def _kind(node: Any) -> str:
    return np.asarray(node.attrs.get("MATLAB_class", "double")).astype(str).item()


def _is_numeric(node: Any) -> bool:
    """Text, objects and the dimensions of an empty matrix are stored as integers too."""
    return _kind(node).startswith(NUMBERS) and "MATLAB_empty" not in node.attrs


class MatlabTree(Hdf5Tree):
    def arrays(self) -> dict[str, Any]:
        return {name: node for name, node in self.variables().items() if self.is_array(name)}

    def variables(self) -> dict[str, Any]:
        with self.reading():
            return {name: node for name, node in self.file.items() if not name.startswith("#")}

    def values(self, path: str, where: Any = ...) -> Array:
        node = self.node(path)
        if _kind(node) == "cell":
            return np.array([self._cell(self.file[link]) for link in super().values(path, where)], object)
        if not _is_numeric(node):
            raise InputError(f"{self.describe(path)} is a MATLAB {_kind(node)}. Save numbers or a cellstr.")
        return super().values(path, where)

    @staticmethod
    def _cell(node: Any) -> Any:
        if "MATLAB_empty" in node.attrs:
            return None
        return (
            node[...].astype("<u2").tobytes().decode("utf-16-le")
            if _kind(node) == "char"
            else node[...].item()
        )


class TransposedRows(DenseRows):
    def __init__(self, tree: MatlabTree, path: str) -> None:
        super().__init__(tree, path)
        chunks, self.shape = tree.node(path).chunks, (self.shape[1], self.shape[0])
        self.chunk_rows = chunks[1] if chunks else 1

    def read(self, start: int, stop: int) -> Array:
        with self.tree.reading():
            return np.ascontiguousarray(native(self.tree.node(self.path)[:, start:stop]).T)


class SparseColumns(Tabular, RowStream):
    """Stored by column, so it is loaded whole."""

    sparse = True

    def __init__(self, tree: MatlabTree, path: str) -> None:
        self.tree, self.path, self.name = tree, path, tree.name
        group = tree.node(path)
        self.size = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)
        self.dtype = check_matrix(tree.describe(path), self.size, group["data"].dtype)
        self.watch(partial(tree.stamp, path), path)

    def batches(self) -> Iterator[Block]:
        with self.tree.reading():
            group = self.tree.node(self.path)
            parts = group["data"][...], group["ir"].astype(np.int64)[...], group["jc"].astype(np.int64)[...]
            return in_batches(canonical(self.name, sparse.csc_array(parts, self.size)))

    def named_columns(self) -> Columns:
        return self.tree.columns()


def open_file(location: Location, key: str | None) -> Source:
    tree = MatlabTree(location)
    variables = tree.variables()
    matrices = [
        n for n, node in variables.items() if _is_numeric(node) and not is_vector(getattr(node, "shape", ()))
    ]
    path = choose(location, variables, matrices, key)
    if not _is_numeric(variables[path]):
        raise InputError(
            f"{tree.describe(path)} is not a matrix of numbers: it is empty or a {_kind(variables[path])}."
        )
    return TransposedRows(tree, path) if tree.is_array(path) else SparseColumns(tree, path)
