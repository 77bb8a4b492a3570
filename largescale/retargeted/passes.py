"""The passes that every linear model makes: fitting its feature map and collecting its labelled rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from largescale.base.labelling import labelling_needs
from largescale.blocks import Array, Block, dense, sample_rows, slices, stack
from largescale.engine.dataset import Dataset, joined
from largescale.engine.plan import Needs
from largescale.engine.stage import Results, Stage
from largescale.io.labels import Labels
from largescale.linalg.kmeans import cell_sums
from largescale.linalg.nystrom import Nystrom
from largescale.linalg.scaling import Scaling
from largescale.linalg.threads import parallel_sum
from largescale.retargeted.cross_validation import MOST_ROWS, CrossValidation, validation_sample
from largescale.retargeted.predictor import FeatureMap
from largescale.retargeted.t_step import dragged_targets, fixed_targets, margin_targets
from largescale.retargeted.w_step import ASSEMBLED_WIDTH, LinearFit, WStep, solve_normal_equations

RULES = {"fixed": fixed_targets, "dragged": dragged_targets, "margin": margin_targets}


@dataclass(frozen=True)
class LinearSettings:
    """The settings that the linear models share."""

    targets: str
    #: None chooses it.
    alpha: float | None
    fit_intercept: bool
    rescale: bool
    kernel: str
    #: The number of Nystrom landmarks, or None for the rows themselves.
    landmarks: int | None
    gamma: float | None
    tol: float
    max_iter: int
    seed: int

    def width(self, data: Dataset) -> int:
        """An upper bound on the number of features."""
        if self.landmarks is not None:
            return min(self.landmarks, data.shape[0])
        return min(data.shape[1], max(data.rows.nnz, 1)) if data.sparse else data.shape[1]

    def dtype(self, data: Dataset) -> str:
        """float32 where it saves much, and where neighbours are far enough from dependent to allow it."""
        wide = not data.sparse and self.rescale and data.shape[1] > 64
        return "float32" if wide and data.shape[0] * data.shape[1] > 1 << 22 else "float64"

    def row_bytes(self, data: Dataset) -> float:
        """The size of a row's features."""
        return np.dtype(self.dtype(data)).itemsize * (
            data.width if self.landmarks is None else self.width(data)
        )

    def streams(self, data: Dataset, labels: Labels) -> bool:
        """Whether sums over blocks serve in place of the labelled rows."""
        return self.targets == "fixed" and self.width(data) <= min(ASSEMBLED_WIDTH, len(labels.rows))

    def needs(self, data: Dataset, labels: Labels, graph: bool) -> Needs:
        n, c, d = len(labels.rows), len(labels.classes), self.width(data)
        square = 8 * d * d * (d <= ASSEMBLED_WIDTH)
        if self.streams(data, labels):
            own = Needs(
                data.pass_bytes(data.row_bytes) + 6 * square + 16384 * self.row_bytes(data),
                6 * square,
                data.n_blocks * square,
            )
        else:
            rows = 32 * n * (d if square else data.width)
            used = d if graph or not data.sparse else min(d, n * data.width)
            own = Needs(
                driver=rows
                + 6 * (square if graph or n > d else 8 * n * n)
                + 8 * c * (12 * n + 12 * used + 2 * data.shape[1])
            )
        if self.alpha is None or graph:
            own += Needs(driver=min(n, MOST_ROWS) * (2 * data.row_bytes + 8 * self.row_bytes(data) + 5e4))
        return own + labelling_needs(data, c)

    def feature_map(
        self, stage: Stage, data: Dataset, used: Block | None = None, shunned: Array | None = None
    ) -> FeatureMap:
        """`used` holds the only sparse rows whose columns matter; by default all do.

        No landmark is among the `shunned` rows, which ascend.
        """
        scaling = data.known.scaling if self.rescale else Scaling(np.zeros(data.shape[1]), 1.0)
        features = FeatureMap(scaling, self.dtype(data))
        if data.sparse and used is not None and self.landmarks is None:
            features = replace(features, columns=np.union1d(used.indices, [0]))
        elif data.sparse:
            columns = np.zeros(data.shape[1], bool)
            for found in data.map(stage, "Finding the columns in use", _columns, per_row=data.row_bytes):
                columns[found] = columns[0] = True
            features = replace(features, columns=np.flatnonzero(columns))
        if self.landmarks is None:
            return features
        shunned = np.empty(0, int) if shunned is None else shunned
        ranks = sample_rows(data.shape[0] - len(shunned), self.landmarks, self.seed)
        chosen = ranks + np.searchsorted(shunned - np.arange(len(shunned)), ranks, side="right")
        taken = data.take(stage, "Choosing reference rows", chosen)
        return replace(features, nystrom=Nystrom.fit(features(joined(taken)), self.gamma))

    def problem(self, rows: Block, features: FeatureMap, labels: Labels) -> tuple[WStep, CrossValidation]:
        """The W step of the labelled `rows`, and the means to choose its α, which is 0 until then."""
        rows, shift, sample = features(rows), features.shift, validation_sample(labels.codes)
        rule, alpha = RULES[self.targets], self.alpha or 0.0
        step = WStep(rows, shift, labels.codes, len(labels.classes), rule, alpha, self.fit_intercept)
        return step, CrossValidation(rows[sample], shift, labels.codes[sample], self.fit_intercept)


def labelled_rows(stage: Stage, data: Dataset, labels: Labels) -> Block:
    return joined(data.take(stage, "Reading labelled rows", labels.rows))


def fit_without_graph(
    stage: Stage, data: Dataset, labels: Labels, model: LinearSettings
) -> tuple[FeatureMap, LinearFit]:
    if model.streams(data, labels):
        return _fit_from_sums(stage, data, labels, model)
    rows = labelled_rows(stage, data, labels)
    # Without an intercept, centring gives every column a part in the scores.
    features = model.feature_map(stage, data, rows if model.fit_intercept or not model.rescale else None)
    problem, validation = model.problem(rows, features, labels)
    if model.alpha is None:
        problem = replace(problem, alpha=validation.alpha())
    return features, problem.solve(None, None, model.tol, model.max_iter)


def _fit_from_sums(
    stage: Stage, data: Dataset, labels: Labels, model: LinearSettings
) -> tuple[FeatureMap, LinearFit]:
    """LSR in one pass, which also brings back the rows on which to choose α."""
    features, title = model.feature_map(stage, data), "Summing labelled rows"
    sample = validation_sample(labels.codes) if model.alpha is None else np.empty(0, int)
    extra = model.needs(data, labels, False).task - data.read_bytes
    arguments = stage.share(features), stage.share(labels), labels.rows[sample]
    parts = data.map(stage, title, _products, *arguments, extra=extra, holding=labels.rows)
    summed, rows = stage.call(title, _added, parts).get()
    if (alpha := model.alpha) is None:
        alpha = CrossValidation(
            features(rows), features.shift, labels.codes[sample], model.fit_intercept
        ).alpha()
    counts, d = np.bincount(labels.codes).astype(np.float64), features.width
    return features, solve_normal_equations(summed[:d], summed[d:].T, counts, alpha, model.fit_intercept)


def _added(parts: Results) -> tuple[Array, Block]:
    summed, sampled = np.zeros(()), []
    for products, rows in parts:
        summed = summed + products
        sampled.append(rows)
    return summed, stack(sampled)


def _columns(_: int, block: Block) -> Array:
    return np.unique(block.indices)


def _products(
    start: int, block: Block, features: FeatureMap, labels: Labels, sample: Array
) -> tuple[Array, Block]:
    """XᵀX, and under it the sum of each class's rows; and the block's share of the rows in `sample`."""
    rows, codes = labels.within(start, start + block.shape[0])

    def of_part(part: slice) -> Array:
        x = features(block[part] if len(rows) == block.shape[0] else block[rows[part]])
        x = dense(x) - features.shift if sparse.issparse(x) else x
        return np.vstack([x.T @ x, cell_sums(x, codes[part], len(labels.classes))])

    sampled = sample[(sample >= start) & (sample < start + block.shape[0])] - start
    return parallel_sum(of_part, slices(len(rows), 4096)), block[sampled]
