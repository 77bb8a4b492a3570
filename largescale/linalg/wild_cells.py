"""Wild cells, such as 999999999 for "unknown": leaving out their rows, or treating the cells as missing."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, square_norms
from largescale.linalg.moments import Moments
from largescale.linalg.threads import map_rows

#: In a wild row, a cell is to blame if it deviates from its column's median by more than this many times what
#: USUAL_SHARE of the column stays within: about five standard deviations.
WIDENING, USUAL_SHARE = 2.0, 0.99


@dataclass(frozen=True)
class WildCells:
    #: A row is wild if it is further than `fence` from `medians`. Other rows are never changed.
    medians: Array
    fence: float
    #: The largest deviation in each column that is not to blame.
    widths: Array

    @classmethod
    def fit(cls, sample: Block, fence: float) -> "WildCells":
        """Sparse columns have a median of zero, and too few values for a width each."""
        d, is_sparse = sample.shape[1], sparse.issparse(sample)
        medians = np.zeros(d) if is_sparse else np.median(sample, axis=0).astype(np.float64)
        sound = sample[_square_distances(sample, medians) <= fence**2]
        deviations = np.abs(np.append(sound.data, 0)[:, None] if is_sparse else sound - medians)
        widths = WIDENING * np.quantile(deviations, USUAL_SHARE, axis=0) * np.ones(d)
        # A column that is nearly constant, such as a rare category, is judged by the widest one.
        return cls(medians, fence, np.where(widths > 0, widths, widths.max()))

    def are_in(self, rows: Block) -> Array:
        return _square_distances(rows, self.medians) > self.fence**2

    def filled(self, rows: Block) -> Block:
        """The rows with each wild cell replaced by its column's median."""
        if not (wild := self.are_in(rows)).any():
            return rows
        rows = rows.copy()
        if sparse.issparse(rows):
            medians, widths = self.medians[rows.indices], self.widths[rows.indices]
            cells = np.repeat(wild, np.diff(rows.indptr)) & (np.abs(rows.data - medians) > widths)
            rows.data[cells] = medians[cells]
        else:
            rows[wild] = np.where(np.abs(rows[wild] - self.medians) > self.widths, self.medians, rows[wild])
        return rows


def sound_rows(sample: Block) -> Block:
    """The sample without its wild rows."""
    rows = sample
    if not sparse.issparse(rows):
        dtype = np.uint8 if rows.dtype == np.uint8 else np.promote_types(rows.dtype, np.float32)
        rows = np.require(rows, dtype, ["C", "W"])
    if np.isinf(fence := (moments := Moments.of(rows)).fence):
        return sample
    return sample[_square_distances(rows, moments.reference * np.ones(rows.shape[1])) <= fence**2]


def _square_distances(rows: Block, centre: Array) -> Array:
    if sparse.issparse(rows):
        return square_norms(rows.astype(np.float64)) - 2 * (rows @ centre) + centre @ centre
    return map_rows(lambda part: square_norms(part - centre), rows, max((1 << 18) // len(centre), 1))
