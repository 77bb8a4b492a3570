"""Class probabilities and novelty for any row. Every number that they depend on is stored with them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from largescale.blocks import Array, Block, slices, square_norms
from largescale.default.anchors import LinkedRows, widened
from largescale.default.outliers import isolation
from largescale.default.reach import NoveltyCurve
from largescale.default.scorer import Scorer
from largescale.graph.embedding import Embedding
from largescale.graph.interpolation import Interpolation
from largescale.linalg.projection import product
from largescale.linalg.threads import parallel_map

#: Rows are scored as many at a time as have this many scores, so that the temporaries stay in the cache.
SCORES_AT_ONCE = 1 << 16
#: Novelty rises from 0 to 1 between these multiples of the fence on the distance from the principal axes.
FOREIGN = 0.9, 1.1


@dataclass(frozen=True)
class NoveltyModel:
    """The chance that no labelled row is like a row: the labels do not reach it, or it is an outlier."""

    curve: NoveltyCurve
    #: For each anchor: its reach, the chance that it is an outlier, and the gap between anchors around it.
    at_anchors: Array
    typical_gap: float
    n_nearest: int
    fence: float
    softness: float

    def __call__(self, links: sparse.csr_array, gaps: Array) -> Array:
        """For rows with these links, which lie `gaps` from the anchors."""
        reach, outlying, local_gaps = (links @ self.at_anchors).T
        isolated = expit((isolation(gaps, local_gaps, self.typical_gap) - self.fence) / self.softness)
        return np.clip(
            1 - (1 - self.curve(reach)) * (1 - np.maximum(outlying, isolated)), 0, 1, dtype=np.float32
        )


def towards_even(probabilities: Array, novelty: Array) -> Array:
    """A row that is like no label may be of any class. Its classes keep their order."""
    pull = np.minimum(novelty, np.float32(0.999))[:, None]
    return (1 - pull) * probabilities + pull / np.float32(probabilities.shape[1])


def parts_of(n_rows: int, n_classes: int) -> list[slice]:
    return slices(n_rows, int(np.clip(SCORES_AT_ONCE // n_classes, 256, 4096)))


@dataclass(frozen=True)
class AnchorPredictor:
    """For embedded rows that are not in the graph."""

    #: Maps them to the learned metric, in which their nearest anchors are searched.
    projection: Array
    interpolation: Interpolation
    scorer: Scorer
    #: None in a model from format 1.
    novelty: NoveltyModel | None

    def __call__(self, features: Array, foreign: Array | float = 0) -> tuple[Array, Array]:
        """The probabilities and the novelty, in float32. The novelty is at least `foreign`."""
        points = product(features, self.projection)
        nearest = self.interpolation.nearest(points)
        links = self.interpolation.weights(points, nearest)
        probabilities = self.scorer.probabilities(LinkedRows(features, links))
        if self.novelty is None:
            return probabilities, np.zeros(len(features), np.float32)
        novelty = self.novelty(links, nearest.distances[:, : self.novelty.n_nearest].mean(axis=1))
        novelty = np.maximum(novelty, foreign, dtype=np.float32)
        return towards_even(probabilities, novelty), novelty


@dataclass(frozen=True)
class EmbeddedPredictor:
    embedding: Embedding
    anchors: AnchorPredictor

    @property
    def knows_novelty(self) -> bool:
        return self.anchors.novelty is not None

    def probabilities_and_novelty(self, rows: Block) -> tuple[Array, Array]:
        features = self.embedding.as_stored(rows)
        foreign: Array = np.zeros(len(features))
        if np.isfinite(fence := self.embedding.residual_fence):
            # Rows from another encoder, say, project into the middle of the known ones.
            foreign = np.interp(self.embedding.residual(rows, features) / fence, FOREIGN, (0, 1))
        parts = parts_of(len(features), len(self.anchors.scorer.shares))
        probabilities, novelty = zip(
            *parallel_map(lambda part: self.anchors(features[part], foreign[part]), parts), strict=True
        )
        return np.concatenate(probabilities), np.concatenate(novelty)

    def probabilities(self, rows: Block) -> Array:
        return self.probabilities_and_novelty(rows)[0]


@dataclass(frozen=True)
class HandDown:
    """Scores the training rows, through their links to the hierarchy's groups."""

    scorer: Scorer
    predictor: AnchorPredictor
    #: Whether a row should lie near its groups, which a graph of the user's own does not promise.
    groups_are_near: bool

    def parts(self, rows: LinkedRows) -> tuple[Array, Array]:
        """The probabilities if the row is like some label, and the chance that it is like none."""
        assert self.predictor.novelty is not None
        points = self.predictor.interpolation.index.rows
        links = widened(rows.links, len(points))
        offsets = product(rows.features, self.predictor.projection) - links @ points
        novelty = self.predictor.novelty(links, np.sqrt(square_norms(offsets)) * self.groups_are_near)
        return self.scorer.probabilities(LinkedRows(rows.features, links)), novelty

    def __call__(self, rows: LinkedRows) -> tuple[Array, Array]:
        probabilities, novelty = self.parts(rows)
        return towards_even(probabilities, novelty), novelty

    def two_likeliest(self, rows: LinkedRows) -> tuple[Array, Array]:
        """Each row's two largest probabilities, and its novelty, in bounded memory."""

        def of_part(part: slice) -> tuple[Array, Array]:
            probabilities, novelty = self(rows.only(part))
            return np.sort(probabilities, axis=1)[:, -2:].copy(), novelty

        largest, novelty = zip(
            *parallel_map(of_part, parts_of(len(rows.features), len(self.scorer.shares))), strict=True
        )
        return np.concatenate(largest), np.concatenate(novelty)
