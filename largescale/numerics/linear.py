"""What a linear model keeps: the map from rows to features, and the weights on those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense
from largescale.numerics.nystrom import Nystrom
from largescale.numerics.scaling import Scaling
from largescale.numerics.threads import map_rows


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


@dataclass(frozen=True)
class LinearPredictor:
    features: FeatureMap
    weights: Array
    intercept: Array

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
        def of_part(part: Block) -> Array:
            if self._direct is None:
                return self.features(part) @ self.weights.astype(self.features.dtype) + self.intercept
            return part.astype(self.features.dtype, copy=False) @ self._direct[0] + self._direct[1]

        return map_rows(of_part, rows, 4096 if sparse.issparse(rows) else max((1 << 18) // rows.shape[1], 64))

    def probabilities(self, rows: Block) -> Array:
        """A softmax of the scores, so sharp that a lead of 1 over every other class gives 95%."""
        scores = self.scores(rows)
        odds = np.exp(np.log(19 * (scores.shape[1] - 1)) * (scores - scores.max(axis=1, keepdims=True)))
        return odds / odds.sum(axis=1, keepdims=True)
