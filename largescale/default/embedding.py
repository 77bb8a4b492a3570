"""The label-free map from raw rows to a few well-scaled columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, unit_length
from largescale.linalg.pca import principal_axes
from largescale.linalg.projection import projected
from largescale.linalg.scaling import Scaling, narrowed
from largescale.linalg.threads import map_rows

WIDTH = 128
SEARCH_WIDTH = 48
#: Rows wider than this that are mostly zero are taken for counts of terms.
NARROW = 1024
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
        deviations = np.sort(np.abs(sample - medians), axis=0)
        # Rows at the median are skipped, so that a mostly constant column still has a spread.
        middle = len(sample) - 1 - np.count_nonzero(deviations, axis=0) // 2
        spreads = np.minimum(1.5 * deviations[middle, np.arange(len(medians))], deviations[-1])
        return cls(medians, np.where(spreads > 0, spreads, np.inf))

    def __call__(self, rows: Block) -> Array:
        return TAIL * np.arcsinh((dense(rows) - self.medians) / (TAIL * self.spreads))


@dataclass(frozen=True)
class TermWeights:
    """Keeps the most used columns of wide rows, damps repeats and favours the rarer columns."""

    columns: Array
    weights: Array

    @classmethod
    def fit(cls, sample: sparse.csr_array) -> "TermWeights":
        used, uses = np.unique(sample.indices[sample.data != 0], return_counts=True)
        kept = np.sort(np.argsort(-uses, kind="stable")[:MOST_COLUMNS])
        return cls(used[kept], 1 + np.log(sample.shape[0] / uses[kept]))

    def __call__(self, rows: Block) -> sparse.csr_array:
        rows = sparse.csr_array(rows if sparse.issparse(rows) else rows.astype(np.float64))
        rows = rows[:, self.columns].astype(np.float64)
        rows.data = np.sign(rows.data) * np.sqrt(np.abs(rows.data)) * self.weights[rows.indices]
        return unit_length(rows)


@dataclass(frozen=True)
class Embedding:
    unit_rows: bool
    weighting: ColumnScaling | TermWeights | None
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
            rows = _prepare(rows, self.unit_rows, self.weighting)
            if not sparse.issparse(rows):
                return np.clip(projected(rows, self.scaling, self.axes), -LIMIT, LIMIT)
            # How much of a text the axes capture says little about its class.
            return unit_length(self.scaling(rows) @ self.axes - self._offset).astype(np.float32)

    @cached_property
    def _offset(self) -> Array:
        return (self.scaling.centre / self.scaling.scale).astype(np.float32) @ self.axes


def _prepare(rows: Block, unit_rows: bool, weighting: ColumnScaling | TermWeights | None) -> Block:
    if weighting is not None:
        return weighting(rows)
    return unit_length(dense(rows)) if unit_rows else dense(rows)


def _table_scaling(sample: Array) -> ColumnScaling | None:
    """A scaling for columns in mixed units or with long tails. Pixels, embeddings and indicators get none."""
    scaling, ranges = ColumnScaling.fit(sample), np.ptp(sample, axis=0)
    varying = np.flatnonzero(ranges > 0)
    if len(varying) < 2:
        return None
    low, middle = np.quantile(ranges[varying], [0.25, 0.5], method="lower")
    mixed = ranges.max() > 5 * middle or middle > 5 * low
    # Spreads that fall from each column to the next are those of principal components, and they are meant.
    spreads = (sample[:, varying] / ranges.max()).std(axis=0)
    components = len(varying) >= 8 and (spreads[1:] < 1.15 * spreads[:-1]).all()
    long_tails = np.median(ranges[varying] / scaling.spreads[varying]) > 25
    return scaling if (mixed and not components) or long_tails else None


def _choose_weighting(sample: Block, metric: str) -> ColumnScaling | TermWeights | None:
    n, d = sample.shape
    if d > NARROW:
        filled = np.count_nonzero(sample.data if sparse.issparse(sample) else sample)
        if 0 < filled < 0.1 * n * d:
            return TermWeights.fit(
                sparse.csr_array(sample if sparse.issparse(sample) else sample.astype(np.float32))
            )
    if metric == "cosine":
        return None
    return _table_scaling(dense(sample[: np.clip(2**21 // d, 256, 4096)]).astype(np.float64))


def fit_embedding(sample: Block, metric: str, seed: int) -> Embedding:
    """Choose the scaling and the principal axes from a random sample of the rows."""
    weighting, unit_rows = _choose_weighting(sample, metric), metric == "cosine"
    if not isinstance(weighting, TermWeights):
        sample = sample[: max(2**23 // sample.shape[1], 1024 if sparse.issparse(sample) else 4096)]
    rows = _prepare(sample, unit_rows, weighting)
    centre = np.asarray(rows.mean(axis=0, dtype=np.float64))
    if sparse.issparse(rows):
        reach = 1.0
    else:
        reach = float(np.maximum(rows.max(axis=0) - centre, centre - rows.min(axis=0)).max()) or 1.0
    scaling = Scaling(narrowed(centre, reach) if 1e-20 < reach < 1e20 else centre, reach)
    axes, variances = principal_axes(scaling(rows), WIDTH, seed)
    axes /= np.float32(np.sqrt(variances.sum()) or 1)
    search_width = min(SEARCH_WIDTH, axes.shape[1])
    descriptions = {
        ColumnScaling: "each column on its own, with long tails shortened",
        TermWeights: "as text: square roots, rare columns favoured, rows to unit length",
        type(None): "rows to unit length" if unit_rows else "one scale for all columns",
    }
    choices = {
        "scaling": descriptions[type(weighting)],
        "principal components": axes.shape[1],
        "components searched for neighbours": search_width,
    }
    return Embedding(unit_rows, weighting, scaling, axes, search_width, choices)
