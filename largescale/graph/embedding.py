"""The label-free map from raw rows to a few well-scaled columns. The order of the columns plays no part."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, square_norms, unit_length
from largescale.linalg.pca import principal_axes
from largescale.linalg.projection import projected
from largescale.linalg.scaling import Scaling, narrowed
from largescale.linalg.threads import map_rows
from largescale.neighbours.copies import distinct_rows

#: The principal components that are kept, and those among which neighbours are searched.
WIDTH, SEARCH_WIDTH = 128, 48
#: Axes that were fitted to fewer rows lie much nearer to those than to new ones, and so set no fence.
RESIDUAL_ROWS = 16 * WIDTH
#: The fence lies this factor beyond this quantile of the residuals, plus this part of the embedded variance.
RESIDUAL_MARGIN, USUAL_RESIDUAL, LEAST_RESIDUAL = 1.2, 0.99, 0.1
#: Rows wider than this, and filled less than this, are taken for counts of terms.
NARROW, TEXT_FILL = 1024, 0.1
#: Sparse rows keep this many of their most used columns, which bounds the size of the axes.
MOST_COLUMNS = 65536
#: Values are kept up to about this many spreads from their column's median, and grow as a logarithm beyond.
TAIL = 2.0
#: A column's usual range leaves out this share of the rows at each end, and at least a few.
TRIMMED_SHARE, TRIMMED_ROWS = 0.002, 3
#: A cell is wild when it lies this many usual ranges outside the usual range. Its row has no say in the map.
WILD = 10
#: No row ends further from the centre than this many times the furthest tame one, so none can swamp a sum.
FURTHEST = 2.0
#: Columns are in mixed units when their ranges differ by this factor, and one could outweigh the others.
MIXED_UNITS = 5
#: The widest table whose columns the components still tell apart.
TABLE_COLUMNS = 4 * WIDTH
#: A table has long tails when a quarter of its columns span this many spreads. A Gaussian spans about 7.
LONG_TAILS = 25


@dataclass(frozen=True)
class ColumnScaling:
    """x ↦ tail·arcsinh((x − median) / (tail·spread)): each column in its own units, with short tails."""

    medians: Array
    spreads: Array
    tail: float = TAIL

    @classmethod
    def fit(cls, sample: Array) -> "ColumnScaling":
        medians = np.median(sample, axis=0)
        deviations = np.sort(np.abs(sample - medians), axis=0)
        # Rows at the median are skipped, so that a mostly constant column still has a spread.
        middle = len(sample) - 1 - np.count_nonzero(deviations, axis=0) // 2
        # For a Gaussian, 1.5 median deviations are one standard deviation.
        spreads = np.minimum(1.5 * deviations[middle, np.arange(len(medians))], deviations[-1])
        return cls(medians, np.where(spreads > 0, spreads, np.inf))

    def __call__(self, rows: Block) -> Array:
        return self.tail * np.arcsinh((dense(rows) - self.medians) / (self.tail * self.spreads))


@dataclass(frozen=True)
class TermWeights:
    """Tf-idf with square roots: keeps the most used columns, damps repeats and favours the rarer columns."""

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


Weighting = ColumnScaling | TermWeights | None


@dataclass(frozen=True)
class Embedding:
    unit_rows: bool
    weighting: Weighting
    scaling: Scaling
    #: Orthogonal, and so long that the embedded rows have a total variance of 1.
    axes: Array
    search_width: int
    choices: dict[str, Any]
    #: Rows are pulled in to this distance from the centre, after each coordinate is cut off at `limit`.
    radius: float = np.inf
    limit: float = 1e15
    #: Hardly any row like the training rows has a larger `residual`.
    residual_fence: float = np.inf

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    @property
    def is_table(self) -> bool:
        """Whether the columns are in units of their own, and few enough to be recovered from the axes."""
        return isinstance(self.weighting, ColumnScaling) and len(self.axes) <= TABLE_COLUMNS

    def transform(self, block: Block) -> Array:
        """The rows' coordinates, in float32 and within the range of float16."""
        return map_rows(self._project, block, 1024)

    def as_stored(self, block: Block) -> Array:
        """The same, rounded as the training rows were."""
        return self.transform(block).astype(np.float16).astype(np.float32)

    def residual(self, block: Block, features: Array) -> Array:
        """The square distance from each dense row to the axes' span, from its embedded `features`."""

        def square_lengths(rows: Block) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                return square_norms(
                    projected(_prepare(rows, self.unit_rows, self.weighting), self.scaling, None)
                )

        return map_rows(square_lengths, block, 256) * (self.axes[:, 0] @ self.axes[:, 0]) - square_norms(
            features
        )

    def _project(self, rows: Block) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = _prepare(rows, self.unit_rows, self.weighting)
            if sparse.issparse(rows):
                # How much of a text the axes capture says little about its class.
                return unit_length(self.scaling(rows) @ self.axes - self._offset).astype(np.float32)
            points = np.clip(projected(rows, self.scaling, self.axes), -self.limit, self.limit)
        lengths = np.sqrt(square_norms(points))
        far = lengths > self.radius
        points[far] *= self.radius / lengths[far, None]
        return points

    @cached_property
    def _offset(self) -> Array:
        return (self.scaling.centre / self.scaling.scale).astype(np.float32) @ self.axes


def _prepare(rows: Block, unit_rows: bool, weighting: Weighting) -> Block:
    if weighting is not None:
        return weighting(rows)
    return unit_length(dense(rows)) if unit_rows else dense(rows)


def _usual_ranges(sample: Array) -> tuple[Array, Array]:
    trimmed = min(max(int(TRIMMED_SHARE * len(sample)), TRIMMED_ROWS), len(sample) // 10)
    ordered = np.sort(np.ascontiguousarray(sample.T), axis=1, kind="stable" if sample.itemsize == 1 else None)
    return ordered[:, trimmed].astype(np.float64), ordered[:, -1 - trimmed].astype(np.float64)


def _tame_rows(sample: Array, low: Array, high: Array) -> Array:
    """The sample without the rows that hold a wild cell."""
    # A column that is nearly constant, such as a rare category, is judged by the widest one.
    margins = WILD * np.where(high > low, high - low, (high - low).max() or np.inf)
    suspect = np.flatnonzero((sample.min(axis=0) < low - margins) | (sample.max(axis=0) > high + margins))
    cells = sample[:, suspect]
    tame = ((cells >= (low - margins)[suspect]) & (cells <= (high + margins)[suspect])).all(axis=1)
    # Where most rows have one, such cells are the data.
    return sample[tame] if len(suspect) and tame.mean() > 0.5 else sample


def _are_components(columns: Array) -> bool:
    """Whether these are principal components, whose unequal spreads are meant: centred and uncorrelated."""
    n, d = columns.shape
    columns = columns / np.abs(columns).max(axis=0)
    means, spreads = columns.mean(axis=0), columns.std(axis=0)
    # A few columns can be so by chance. The margins allow for a subset of the rows, or a batch correction.
    if d < 8 or np.median(np.abs(means) / spreads) > 0.3:
        return False
    return bool(np.abs(np.corrcoef(columns[:, :256].T) - np.eye(min(d, 256))).mean() < 0.1 + n**-0.5)


def _table_scaling(sample: Array, ranges: Array) -> ColumnScaling | None:
    """A scaling for columns in mixed units or with long tails. Pixels, embeddings and indicators get none."""
    varying = np.flatnonzero((ranges > 0) & (np.ptp(sample, axis=0) > 0))
    if len(varying) < 2:
        return None
    scaling, ranges = ColumnScaling.fit(sample), ranges[varying]
    low, middle = np.quantile(ranges, [0.25, 0.5], method="lower")
    mixed = ranges.max() > max(MIXED_UNITS, np.sqrt(len(varying))) * middle or middle > MIXED_UNITS * low
    long_tails = np.quantile((np.ptp(sample, axis=0) / scaling.spreads)[varying], 0.75) > LONG_TAILS
    # The spreads of components fall gradually, where units differ by powers of ten.
    gradual = (np.diff(np.log(np.sort(ranges))) < np.log(MIXED_UNITS)).all() and ranges.max() < 100 * middle
    return (
        scaling if long_tails or (mixed and not (gradual and _are_components(sample[:, varying]))) else None
    )


def _is_text(sample: Block) -> bool:
    n, d = sample.shape
    return bool(
        d > NARROW
        and 0 < np.count_nonzero(sample.data if sparse.issparse(sample) else sample) < TEXT_FILL * n * d
    )


def _weighting(sample: Block, unit_rows: bool) -> tuple[Weighting, Block]:
    """How to weigh the columns, and the rows to fit the axes on."""
    if _is_text(sample):
        return TermWeights.fit(
            sparse.csr_array(sample if sparse.issparse(sample) else sample.astype(np.float32))
        ), sample
    d = sample.shape[1]
    sample = dense(sample[: max(2**23 // d, 1024 if sparse.issparse(sample) else 4096)])
    sample = sample[distinct_rows(sample)[0]]
    if unit_rows:
        return None, sample
    few = int(np.clip(2**20 // d, 256, 4096))
    low, high = _usual_ranges(sample[:few])
    sample = _tame_rows(sample, low, high)
    return _table_scaling(sample[:few].astype(np.float64), high - low), sample


def fit_embedding(sample: Block, metric: str, seed: int) -> Embedding:
    """Choose the scaling and the principal axes from a random sample of the rows."""
    unit_rows = metric == "cosine"
    weighting, sample = _weighting(sample, unit_rows)
    rows = _prepare(sample, unit_rows, weighting)
    centre, extent = np.asarray(rows.mean(axis=0, dtype=np.float64)), 1.0
    if not sparse.issparse(rows):
        extent = float(np.maximum(rows.max(axis=0) - centre, centre - rows.min(axis=0)).max()) or 1.0
    scaling = Scaling(narrowed(centre, extent) if 1e-20 < extent < 1e20 else centre, extent)
    scaled = scaling(rows)
    axes, variances = principal_axes(scaled, WIDTH, seed)
    spread = np.float32(np.sqrt(variances.sum()) or 1)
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
    embedding = Embedding(unit_rows, weighting, scaling, axes / spread, search_width, choices)
    radius = FURTHEST * max(float(np.sqrt(square_norms(scaled).max()) / spread), 1)
    embedding = replace(embedding, radius=radius)
    if sparse.issparse(rows) or len(rows) < RESIDUAL_ROWS or axes.shape[0] == axes.shape[1]:
        return embedding
    residuals = embedding.residual(some := sample[:RESIDUAL_ROWS], embedding.transform(some))
    # The axes have used up some of these rows' degrees of freedom, and new rows lie further out.
    usual = float(np.quantile(residuals, USUAL_RESIDUAL)) / (1 - WIDTH / len(rows)) ** 2
    return replace(embedding, residual_fence=RESIDUAL_MARGIN * usual + LEAST_RESIDUAL)
