"""The label-free map from raw rows to a few well-scaled columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, square_norms
from largescale.numerics.pca import principal_axes
from largescale.numerics.scaling import Scaling, narrowed
from largescale.numerics.threads import map_rows

WIDTH = 128
SEARCH_WIDTH = 48
#: Sparse rows keep this many of their most used columns, which bounds the size of the axes.
MOST_COLUMNS = 65536
#: Far outliers are pulled in to here, well inside the range of float16.
LIMIT = 1000.0
#: Values are kept up to about this many spreads from their column's median, and grow as a logarithm beyond.
TAIL = 2.0


@dataclass(frozen=True)
class ColumnScaling:
    """Puts each column of a table in its own units and shortens its tails."""

    medians: Array
    spreads: Array

    @classmethod
    def fit(cls, sample: Array) -> "ColumnScaling":
        medians = np.median(sample, axis=0)
        deviations = np.abs(sample - medians)
        # Rows at the median are skipped, so that a mostly constant column still has a spread.
        typical = [np.median(column[column > 0]) if column.any() else np.inf for column in deviations.T]
        return cls(medians, 1.5 * np.array(typical))

    def __call__(self, rows: Array) -> Array:
        return TAIL * np.arcsinh((rows - self.medians) / (TAIL * self.spreads))


@dataclass(frozen=True)
class Embedding:
    unit_rows: bool
    #: The columns of sparse rows that are used, or None for all.
    columns: Array | None
    column_scaling: ColumnScaling | None
    scaling: Scaling
    axes: Array
    search_width: int
    choices: dict[str, Any]

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    def transform(self, block: Block) -> Array:
        """The rows' coordinates, in float32 and within the range of float16."""
        return map_rows(self._project, block, 1024)

    def _project(self, rows: Block) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self._prepare(rows)
            points = self.scaling(rows) @ self.axes
            if sparse.issparse(rows):
                points -= self._offset
        return np.clip(np.nan_to_num(points, copy=False), -LIMIT, LIMIT)

    @cached_property
    def _offset(self) -> Array:
        return (self.scaling.centre / self.scaling.scale).astype(np.float32) @ self.axes

    def _prepare(self, rows: Block) -> Block:
        if self.unit_rows:
            rows = _unit_length(rows)
        if self.columns is not None:
            return sparse.csr_array(rows[:, self.columns].astype(np.float64))
        return dense(rows) if self.column_scaling is None else self.column_scaling(dense(rows))


def _unit_length(rows: Block) -> Block:
    rows = rows.astype(np.float64)
    lengths = np.sqrt(square_norms(rows))
    factors = 1 / np.where(lengths > 0, lengths, 1)
    return sparse.diags_array(factors) @ rows if sparse.issparse(rows) else rows * factors[:, None]


def _has_mixed_units(sample: Array) -> bool:
    """Pixels, embeddings and indicators span about the same range in most columns. Tables do not."""
    ranges = sample.max(axis=0).astype(np.float64) - sample.min(axis=0)
    ranges = ranges[ranges > 0]
    if len(ranges) < 2:
        return False
    low, middle = np.quantile(ranges, [0.25, 0.5])
    return bool(ranges.max() > 5 * middle or middle > 5 * low)


def fit_embedding(sample: Block, metric: str, seed: int) -> Embedding:
    """Choose the scaling and the principal axes from a random sample of the rows."""
    blank = np.zeros((0, 0), np.float32)
    embedding = Embedding(metric == "cosine", None, None, Scaling(blank, 1.0), blank, 0, {})
    if sparse.issparse(sample) and sample.shape[1] > 1024:
        uses = np.bincount(sample.indices, minlength=sample.shape[1])
        kept = np.argsort(-uses, kind="stable")[: np.clip(np.count_nonzero(uses), 1, MOST_COLUMNS)]
        embedding = replace(embedding, columns=np.sort(kept))
    else:
        sample = dense(sample[: max(2048, 2**23 // sample.shape[1])] if sparse.issparse(sample) else sample)
        if metric != "cosine" and _has_mixed_units(sample):
            embedding = replace(embedding, column_scaling=ColumnScaling.fit(sample[:4096].astype(np.float64)))
    rows = embedding._prepare(sample)
    centre = np.asarray(rows.mean(axis=0, dtype=np.float64))
    reach = max(float(rows.max()) - centre.min(), centre.max() - float(rows.min())) or 1.0
    scaling = Scaling(narrowed(centre, reach) if 1e-20 < reach < 1e20 else centre, float(reach))
    axes, variances = principal_axes(scaling(rows), WIDTH, seed)
    axes /= np.float32(np.sqrt(variances.sum()) or 1)
    search_width = min(SEARCH_WIDTH, axes.shape[1])
    choices = {
        "scaling": "each column on its own, with long tails shortened"
        if embedding.column_scaling
        else "rows to unit length"
        if embedding.unit_rows
        else "one scale for all columns",
        "principal components": axes.shape[1],
        "components searched for neighbours": search_width,
    }
    return replace(embedding, scaling=scaling, axes=axes, search_width=search_width, choices=choices)
