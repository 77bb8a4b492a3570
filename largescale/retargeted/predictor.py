"""What a linear model keeps: the map from rows to features, and the weights on those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense
from largescale.linalg.jit import kernel
from largescale.linalg.nystrom import Nystrom
from largescale.linalg.scaling import Scaling
from largescale.linalg.threads import map_rows

#: A lead of 1 over every other class, which is what the targets ask for, is read as this probability.
MARGIN_CONFIDENCE = 0.95


def margin_sharpness(n_classes: int) -> float:
    return float(np.log(MARGIN_CONFIDENCE / (1 - MARGIN_CONFIDENCE) * (n_classes - 1)))


@dataclass(frozen=True)
class FeatureMap:
    scaling: Scaling
    dtype: str
    #: For a model of sparse rows, the columns that it uses. Its features are sparse too, and not centred.
    columns: Array | None = None
    nystrom: Nystrom | None = None

    @property
    def width(self) -> int:
        if self.nystrom is not None:
            return self.nystrom.whitening.shape[1]
        return len(self.scaling.centre if self.columns is None else self.columns)

    @property
    def shift(self) -> Array:
        """What is still to be subtracted from the features."""
        if self.columns is None or self.nystrom is not None:
            return np.zeros(self.width)
        return self.scaling.centre[self.columns].astype(np.float64) / self.scaling.scale

    def __call__(self, rows: Block) -> Block:
        if self.columns is not None:
            rows = self.scaling(sparse.csr_array(rows)[:, self.columns], self.dtype)
            return rows if self.nystrom is None else self.nystrom(rows)
        return map_rows(self._of_dense, rows, 512)

    def _of_dense(self, rows: Block) -> Array:
        rows = self.scaling(dense(rows), self.dtype)
        return rows if self.nystrom is None else self.nystrom(rows)


def _suits_kernel(rows: Block, n_classes: int) -> bool:
    many = isinstance(rows, np.ndarray) and rows.size >= 1 << 18 and rows.shape[1] >= 64
    return many and rows.dtype in (np.uint8, np.float32) and n_classes <= 20


@kernel
def _few_scores(rows: Array, weights: Array, out: Array) -> None:
    """out = rows @ weights.T, two rows by five classes at a time. BLAS spends longer copying the rows."""
    last_row, last = len(rows) - 1, len(weights) - 1
    for i in range(0, len(rows), 2):
        j = min(i + 1, last_row)
        for a in range(0, len(weights), 5):
            b, c, d, e = min(a + 1, last), min(a + 2, last), min(a + 3, last), min(a + 4, last)
            ia = ib = ic = id_ = ie = ja = jb = jc = jd = je = np.float32(0)
            for column in range(rows.shape[1]):
                x, y = np.float32(rows[i, column]), np.float32(rows[j, column])
                ia, ja = ia + x * weights[a, column], ja + y * weights[a, column]
                ib, jb = ib + x * weights[b, column], jb + y * weights[b, column]
                ic, jc = ic + x * weights[c, column], jc + y * weights[c, column]
                id_, jd = id_ + x * weights[d, column], jd + y * weights[d, column]
                ie, je = ie + x * weights[e, column], je + y * weights[e, column]
            out[i, a], out[i, b], out[i, c], out[i, d], out[i, e] = ia, ib, ic, id_, ie
            out[j, a], out[j, b], out[j, c], out[j, d], out[j, e] = ja, jb, jc, jd, je


@dataclass(frozen=True)
class LinearPredictor:
    features: FeatureMap
    weights: Array
    intercept: Array
    #: The probabilities are the softmax of the scores times this.
    sharpness: float

    def in_input_units(self) -> tuple[Array, Array]:
        """The coefficients (d, c) and intercept that give the same scores from raw rows."""
        scaling, columns = self.features.scaling, self.features.columns
        coefficients = np.zeros((len(scaling.centre), len(self.intercept)))
        coefficients[slice(None) if columns is None else columns] = self.weights / scaling.scale
        return coefficients, self.intercept - scaling.centre @ coefficients

    @cached_property
    def _direct(self) -> tuple[Array, Array] | None:
        """Weights for raw rows, which saves centring them, unless that would lose digits."""
        scaling = self.features.scaling
        near_origin = np.linalg.norm(scaling.centre) < 10 * scaling.scale and 1e-10 < scaling.scale < 1e10
        if self.features.nystrom is not None or not (near_origin or self.features.columns is not None):
            return None
        coefficients, intercept = self.in_input_units()
        return coefficients.astype(self.features.dtype), intercept

    def scores(self, rows: Block) -> Array:
        if (
            self._direct is not None
            and self.features.dtype == "float32"
            and _suits_kernel(rows, len(self.intercept))
        ):
            out = np.empty((len(rows), len(self.intercept)))
            _few_scores(
                np.require(rows, None, ["C", "W"]), np.ascontiguousarray(self._direct[0].T, np.float32), out
            )
            return out + self._direct[1]

        def of_part(part: Block) -> Array:
            if self._direct is None:
                return self.features(part) @ self.weights.astype(self.features.dtype) + self.intercept
            return part.astype(self.features.dtype, copy=False) @ self._direct[0] + self._direct[1]

        return map_rows(of_part, rows, 4096 if sparse.issparse(rows) else max((1 << 18) // rows.shape[1], 64))

    def probabilities(self, rows: Block) -> Array:
        scores = self.scores(rows)
        odds = np.exp(self.sharpness * (scores - scores.max(axis=1, keepdims=True)))
        return odds / odds.sum(axis=1, keepdims=True)
