"""Centring rows and dividing them by one number, with the same result whatever dtype they arrive in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.linalg.wild_cells import sound_rows


@dataclass(frozen=True)
class Scaling:
    centre: Array
    scale: float

    def __call__(self, rows: Block, dtype: Any = np.float32) -> Block:
        """(rows − centre) / scale. Sparse rows are only divided: the caller accounts for the centre."""
        if sparse.issparse(rows):
            return (rows.astype(np.float64) / self.scale).astype(dtype, copy=False)
        # Subtracting in the wider dtype keeps the detail of rows that lie far from the origin.
        exact = np.result_type(rows.dtype, self.centre.dtype, dtype)
        centred = np.subtract(rows, self.centre, dtype=exact)
        if exact == dtype or 1e-20 < self.scale < 1e20:
            centred = centred.astype(dtype, copy=False)
        centred *= centred.dtype.type(1 / self.scale)
        return centred.astype(dtype, copy=False)


def narrowed(centre: Array, scale: float) -> Array:
    """The centre in float32, which is faster to subtract, unless rounding would move it noticeably."""
    rounded = centre.astype(np.float32)
    return rounded if np.linalg.norm(centre - rounded) <= 1e-4 * scale else centre


def power_of_two_scaling(sample: Array) -> Scaling:
    """A scaling that brings the sample to about unit spread, and whose division is exact."""
    sample = sound_rows(sample)
    centre = sample.mean(axis=0, dtype=np.float64)
    spread = float(np.abs(sample[:256] - centre).max())
    scale = 2.0 ** np.ceil(np.log2(spread)) if spread > 0 else 1.0
    return Scaling(narrowed(centre, scale), float(scale))
