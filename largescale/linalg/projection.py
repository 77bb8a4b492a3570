"""Scaling dense rows and projecting them on a few axes, in one pass over the rows as they are stored."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, slices
from largescale.linalg.jit import kernel
from largescale.linalg.scaling import Scaling
from largescale.linalg.threads import parallel_map
from largescale.linalg.vectors import LINE, TILE, aligned, multiply

#: Far outliers are pulled in to here, so that their squares stay finite.
FURTHEST = 1e15
ROWS_AT_ONCE = 4 * TILE


@kernel
def _widen(halves: Array, out: Array) -> None:
    """float16 to float32, each given by its bits."""
    for i in range(len(halves)):
        size = np.uint32(halves[i] & 0x7FFF)
        bias = np.uint32(224 << 23 if size >= 0x7C00 else 112 << 23)
        small = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
        bits = small if size < 0x400 else np.uint32((size << 13) + bias)
        out[i] = bits | np.uint32(halves[i] & 0x8000) << 16


def searchable(rows: Array) -> Array:
    """The same values in one of the few dtypes that the kernels are compiled for."""
    if rows.dtype == np.float16:
        # numpy's own conversion is several times slower.
        out = np.empty(rows.shape, np.float32)
        _widen(np.require(rows, None, ["C", "W"]).ravel().view(np.uint16), out.ravel().view(np.uint32))
        return out
    dtype = np.uint8 if rows.dtype in (np.uint8, np.bool_) else np.promote_types(rows.dtype, np.float32)
    return np.require(rows, dtype, ["C", "W"])


@kernel
def _project(
    rows: Array, centre: Array, factor: Array, axes: Array, scaled: Array, products: Array, out: Array
) -> None:
    d, columns = axes.shape
    for first in range(0, len(rows), ROWS_AT_ONCE):
        n = min(ROWS_AT_ONCE, len(rows) - first)
        for i in range(n):
            row = rows[first + i]
            for j in range(d):
                scaled[i, j] = (row[j] - centre[j]) * factor[0]
        multiply(scaled, n, d, axes, 0, columns, products)
        for i in range(n):
            point = out[first + i]
            for j in range(len(point)):
                value = products[i, j]
                point[j] = (
                    min(max(value, np.float32(-FURTHEST)), np.float32(FURTHEST)) if value == value else 0
                )


@kernel
def _scale(rows: Array, which: Array, centre: Array, factor: Array, out: Array) -> None:
    for i in range(len(which)):
        row = rows[which[i]]
        for j in range(len(row)):
            value = np.float32((row[j] - centre[j]) * factor[0])
            out[i, j] = min(max(value, np.float32(-FURTHEST)), np.float32(FURTHEST))


def _in_working_dtype(values: Array, scaling: Scaling) -> tuple[Array, Array]:
    """The centre and 1 / scale, in a dtype that keeps the detail of rows far from the origin."""
    exact = np.result_type(values, scaling.centre, np.float32)
    return scaling.centre.astype(exact), np.array([1 / scaling.scale], exact)


def projected(rows: Array, scaling: Scaling, axes: Array | None) -> Array:
    """scaling(rows) @ axes in float32. A row's result does not depend on the rows that come with it."""
    if axes is None:
        return ScaledRows(searchable(rows), scaling)[:]
    (d, width), columns = axes.shape, -(-axes.shape[1] // LINE) * LINE
    padded, out = aligned(d * columns).reshape(d, columns), np.empty((len(rows), width), np.float32)
    padded[:, :width], padded[:, width:] = axes, 0

    def project(part: slice) -> None:
        values = searchable(rows[part])
        scaled, products = (np.zeros((ROWS_AT_ONCE, n), np.float32) for n in (d, columns))
        _project(values, *_in_working_dtype(values, scaling), padded, scaled, products, out[part])

    parallel_map(project, slices(len(rows), 2048))
    return out


def product(rows: Array, matrix: Array, centre: Array | None = None) -> Array:
    """(rows − centre) @ matrix, as `projected` computes it."""
    return projected(
        rows, Scaling(np.zeros(len(matrix), np.float32) if centre is None else centre, 1.0), matrix
    )


@dataclass(frozen=True)
class ScaledRows:
    """`searchable` rows that are scaled as they are read. A copy would take up to four times their memory."""

    rows: Array
    scaling: Scaling

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Array) -> Array:
        numbers = np.arange(*which.indices(len(self))) if isinstance(which, slice) else which.astype(np.int64)
        out = np.empty((len(numbers), self.shape[1]), np.float32)
        _scale(self.rows, numbers, *_in_working_dtype(self.rows, self.scaling), out)
        return out


Points = Array | ScaledRows
