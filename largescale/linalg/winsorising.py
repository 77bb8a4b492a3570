"""Pulling the cells of wild rows back among their columns' other values. Other rows stay as they are."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, square_norms
from largescale.linalg.threads import map_rows

#: A column's limits are this many times the deviation that SOUND_SHARE of its values stay within: about five
#: standard deviations. So a rare, real spike still stands out, but cannot outweigh the rest of its column.
WIDENING, SOUND_SHARE = 2.0, 0.99


@dataclass(frozen=True)
class Winsoriser:
    #: A row is wild if it is further than `fence` from `centre`. Its cells are clipped to centre ± widths.
    centre: Array
    fence: float
    widths: Array

    @classmethod
    def fit(cls, sample: Block, fence: float) -> "Winsoriser":
        """Sparse columns are centred on zero, and have too few values for a width each."""
        d, is_sparse = sample.shape[1], sparse.issparse(sample)
        centre = np.zeros(d) if is_sparse else np.median(sample, axis=0).astype(np.float64)
        sound = sample[_square_distances(sample, centre) <= fence**2]
        deviations = np.abs(np.append(sound.data, 0)[:, None] if is_sparse else sound - centre)
        widths = WIDENING * np.quantile(deviations, SOUND_SHARE, axis=0) * np.ones(d)
        return cls(centre, fence, np.where(widths > 0, widths, widths.max()))

    def __call__(self, rows: Block) -> Block:
        wild = _square_distances(rows, self.centre) > self.fence**2
        if not wild.any():
            return rows
        rows, low, high = rows.copy(), self.centre - self.widths, self.centre + self.widths
        if sparse.issparse(rows):
            cells = np.repeat(wild, np.diff(rows.indptr))
            rows.data[cells] = np.clip(rows.data[cells], low[rows.indices[cells]], high[rows.indices[cells]])
        else:
            rows[wild] = np.clip(rows[wild], low, high)
        return rows


def _square_distances(rows: Block, centre: Array) -> Array:
    if sparse.issparse(rows):
        return square_norms(rows.astype(np.float64)) - 2 * (rows @ centre) + centre @ centre
    return map_rows(lambda part: square_norms(part - centre), rows, max((1 << 18) // len(centre), 1))
