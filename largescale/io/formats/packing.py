"""The CF conventions, by which netCDF and xarray pack numbers and mark those that are missing."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.blocks import Array


def _marks(array: Any) -> list[float]:
    attrs = array.attrs
    marks = [attrs.get("_FillValue"), attrs.get("missing_value")]
    if "_ARRAY_DIMENSIONS" in attrs:  # In zarr 2, xarray keeps _FillValue as the array's own.
        marks.append(getattr(getattr(array, "metadata", None), "fill_value", None))
    # In zarr 3, it writes a float as base64, since JSON has no NaN.
    decoded = [np.frombuffer(base64.b64decode(m), "<f8") if isinstance(m, str) else m for m in marks]
    return [
        value for mark in decoded if mark is not None for value in np.ravel(mark).tolist() if value == value
    ]


@dataclass(frozen=True)
class Packing:
    """value = stored × scale + offset, where the stored number is not one of the marks."""

    scale: float
    offset: float
    marks: list[float]
    unsigned: bool

    @classmethod
    def of(cls, array: Any) -> "Packing | None":
        """From the attributes of a zarr or HDF5 array. None if its numbers are as they seem."""
        if array.dtype.kind not in "iuf":
            return None
        scale, offset = (
            float(np.ravel(array.attrs.get(name, plain))[0])
            for name, plain in (("scale_factor", 1), ("add_offset", 0))
        )
        unsigned = array.dtype.kind == "i" and array.attrs.get("_Unsigned") in ("true", b"true")
        packing = cls(scale, offset, _marks(array), unsigned)
        return None if packing == cls(1, 0, [], False) else packing

    def missing(self, stored: Array) -> Array:
        return np.isin(stored, np.array(self.marks, stored.dtype if stored.dtype.kind == "f" else None))

    def values(self, stored: Array) -> Array:
        """Whole numbers stay whole unless they are scaled."""
        values = stored.view(f"u{stored.itemsize}") if self.unsigned else stored
        return (
            values if (self.scale, self.offset) == (1, 0) else values.astype(float) * self.scale + self.offset
        )

    def dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(self.values(np.empty(0, stored)).dtype, np.float32)

    def features(self, stored: Array) -> Array:
        """With NaN where a value is missing."""
        values = self.values(stored).astype(self.dtype(stored.dtype))
        values[self.missing(stored)] = np.nan
        return values
