"""MATLAB .mat files up to version 7, whose variables can only be loaded whole."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import io, sparse

from largescale.blocks import Array, Block, dense
from largescale.io.formats import reader
from largescale.io.formats.columns import Columns, Tabular, as_column, is_vector
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import canonical, check_matrix, choose, in_batches
from largescale.io.rows import RowStream, Source

NOT_NUMBERS = ("cell", "char", "function", "object", "opaque", "struct")


def _is_hdf5(location: Location) -> bool:
    with location.reading("MATLAB"), location.open() as file:
        return io.matlab.matfile_version(file)[0] == 2


def _variables(location: Location) -> dict[str, tuple[tuple[int, ...], str]]:
    with location.reading("MATLAB"), location.open() as file:
        return {name: (shape, kind) for name, shape, kind in io.whosmat(file)}


def _load(location: Location, name: str) -> Any:
    with location.reading("MATLAB"), location.open() as file:
        return io.loadmat(file, variable_names=[name], spmatrix=False)[name]


def _vector(location: Location, name: str) -> Iterator[Array]:
    values = as_column(dense(_load(location, name)))
    if values.dtype.kind == "O":  # A cell array, each of whose cells is an array.
        values = np.array([cell.item() if cell.size == 1 else None for cell in values], object)
    # The rows of a char matrix are padded with spaces.
    yield np.strings.rstrip(values) if values.dtype.kind == "U" else values


def open_columns(location: Location) -> Columns:
    if _is_hdf5(location):
        return reader("matlab73").MatlabTree(location).columns()
    vectors = [name for name, (shape, _) in _variables(location).items() if is_vector(shape)]
    return {name: partial(_vector, location, name) for name in vectors}


class MatlabStream(Tabular, RowStream):
    def __init__(self, location: Location, key: str | None) -> None:
        variables = _variables(location)
        matrices = [
            n for n, (shape, kind) in variables.items() if kind not in NOT_NUMBERS and not is_vector(shape)
        ]
        self.location, self.name, self.key = (
            location,
            location.name,
            choose(location, variables, matrices, key),
        )
        self.watch(location.stamp, self.key)
        # The listing tells neither the stored type nor whether it is complex.
        self._loaded = matrix = _load(location, self.key)
        self.dtype = check_matrix(f"{self.key!r} in {location}", matrix.shape, matrix.dtype)
        self.sparse = sparse.issparse(matrix)

    def batches(self) -> Iterator[Block]:
        matrix = _load(self.location, self.key) if self._loaded is None else self._loaded
        self._loaded = None
        return in_batches(canonical(self.name, matrix) if self.sparse else matrix)

    def named_columns(self) -> Columns:
        return open_columns(self.location)


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> Source:
    return reader("matlab73").open_file(location, key) if _is_hdf5(location) else MatlabStream(location, key)
