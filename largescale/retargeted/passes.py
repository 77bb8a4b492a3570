"""The passes that every linear model makes: fitting its feature map and collecting its labelled rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from largescale.base.labelling import labelling_needs
from largescale.blocks import Array, Block, dense, slices
from largescale.engine.dataset import Dataset, joined
from largescale.engine.plan import Needs
from largescale.engine.stage import Results, Stage
from largescale.io.labels import Labels
from largescale.linalg.kmeans import cell_sums
from largescale.linalg.nystrom import Nystrom
from largescale.linalg.scaling import Scaling
from largescale.linalg.threads import parallel_sum
from largescale.retargeted.predictor import FeatureMap
from largescale.retargeted.t_step import dragged_targets, fixed_targets, margin_targets
from largescale.retargeted.w_step import ASSEMBLED_WIDTH, LinearFit, WStep, solve_normal_equations

RULES = {"fixed": fixed_targets, "dragged": dragged_targets, "margin": margin_targets}


@dataclass(frozen=True)
class LinearSettings:
    """The settings that the linear models share."""

    targets: str
    alpha: float
    fit_intercept: bool
    rescale: bool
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
        return own + labelling_needs(data, c)

    def feature_map(self, stage: Stage, data: Dataset, used: Block | None = None) -> FeatureMap:
        """`used` holds the only sparse rows whose columns matter; by default all do."""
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
        taken = data.take(stage, "Choosing landmarks", data.sample(self.landmarks, self.seed))
        return replace(features, nystrom=Nystrom.fit(features(joined(taken)), self.gamma))

    def problem(self, rows: Block, features: FeatureMap, labels: Labels) -> WStep:
        rule = RULES[self.targets]
        return WStep(
            features(rows),
            features.shift,
            labels.codes,
            len(labels.classes),
            rule,
            self.alpha,
            self.fit_intercept,
        )


def labelled_rows(stage: Stage, data: Dataset, labels: Labels) -> Block:
    return joined(data.take(stage, "Reading labelled rows", labels.rows))


def fit_without_graph(
    stage: Stage, data: Dataset, labels: Labels, model: LinearSettings
) -> tuple[FeatureMap, LinearFit]:
    if not model.streams(data, labels):
        rows = labelled_rows(stage, data, labels)
        # Without an intercept, centring gives every column a part in the scores.
        features = model.feature_map(stage, data, rows if model.fit_intercept or not model.rescale else None)
        return features, model.problem(rows, features, labels).solve(None, None, model.tol, model.max_iter)
    features = model.feature_map(stage, data)
    extra = model.needs(data, labels, False).task - data.read_bytes
    arguments = stage.share(features), stage.share(labels)
    parts = data.map(stage, "Summing labelled rows", _products, *arguments, extra=extra, holding=labels.rows)
    summed, d = stage.call("Summing labelled rows", Results.total, parts).get(), features.width
    counts = np.bincount(labels.codes).astype(np.float64)
    return features, solve_normal_equations(
        summed[:d], summed[d:].T, counts, model.alpha, model.fit_intercept
    )


def _columns(_: int, block: Block) -> Array:
    return np.unique(block.indices)


def _products(start: int, block: Block, features: FeatureMap, labels: Labels) -> Array:
    """XᵀX, and under it the sum of each class's rows."""
    rows, codes = labels.within(start, start + block.shape[0])

    def of_part(part: slice) -> Array:
        x = features(block[part] if len(rows) == block.shape[0] else block[rows[part]])
        x = dense(x) - features.shift if sparse.issparse(x) else x
        return np.vstack([x.T @ x, cell_sums(x, codes[part], len(labels.classes))])

    return parallel_sum(of_part, slices(len(rows), 4096))
