"""Gaussian models of the classes, fitted to soft labels, and the metric that they suggest."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from largescale.blocks import Array, square_norms
from largescale.default.anchors import Anchors
from largescale.default.ridge import LinearScores
from largescale.linalg.projection import product
from largescale.linalg.threads import cross, map_rows, parallel_map

METRIC_WIDTH = 64
#: How much of the mean variance is added in every direction of the within-class covariance, for each use.
#: The metric gets most, because it is learned from the roughest guess.
LINEAR_SHRINKAGE, QUADRATIC_SHRINKAGE, METRIC_SHRINKAGE = 0.15, 0.05, 0.3
#: A class's own covariance is pulled this far towards the shared one.
POOLING = 0.3
#: Anchors with less of a class than this are left out of its covariance, which saves most of the work.
LEAST_MEMBERSHIP = 0.05


@dataclass(frozen=True)
class ClassMoments:
    means: Array
    #: The covariance of rows about their class's mean.
    within: Array

    @classmethod
    def of(cls, anchors: Anchors, memberships: Array) -> "ClassMoments":
        """Each row of `memberships` adds up to 1."""
        weighted, gram = memberships * anchors.masses[:, None], anchors.gram
        masses = weighted.sum(axis=0, dtype=np.float64) + 1e-9
        means = cross(weighted, anchors.features) / masses[:, None]
        # The floor covers float32 rounding in the sums, and classes that have no spread at all.
        floor = 1e-4 * gram.diagonal().mean() + 1e-12
        return cls(means, (gram - (means.T * masses) @ means + floor * np.eye(len(gram))) / masses.sum())

    def shrunk(self, amount: float) -> Array:
        return self.within + amount * self.within.diagonal().mean() * np.eye(len(self.within))

    def discriminant(self) -> LinearScores:
        """log N(x; μₖ, Σ) = xᵀΣ⁻¹μₖ − ½μₖᵀΣ⁻¹μₖ, up to what all classes share."""
        slopes = np.linalg.solve(self.shrunk(LINEAR_SHRINKAGE), self.means.T)
        return LinearScores(
            slopes.astype(np.float32), (-0.5 * (self.means.T * slopes).sum(axis=0)).astype(np.float32)
        )

    def metric(self, covariance: Array) -> Array:
        """A projection that whitens the classes, then favours the directions in which they differ."""
        variances, axes = np.linalg.eigh(self.shrunk(METRIC_SHRINKAGE))
        whitening = axes / np.sqrt(variances)
        spreads, axes = np.linalg.eigh(whitening.T @ covariance @ whitening)
        stretch = np.maximum(spreads / max(spreads[-1], 1e-30), 0) ** 0.25
        return np.ascontiguousarray((whitening @ axes * stretch)[:, ::-1][:, :METRIC_WIDTH], np.float32)


def quadratic_scores(anchors: Anchors, memberships: Array) -> Array:
    """log N(x; μₖ, Σₖ) at each anchor, where each class has its own covariance."""
    moments, points = ClassMoments.of(anchors, memberships), anchors.features
    shared, means, width = (
        moments.shrunk(QUADRATIC_SHRINKAGE),
        moments.means.astype(np.float32),
        points.shape[1],
    )
    scores = np.empty_like(memberships)

    def score(code: int) -> None:
        members = np.flatnonzero(memberships[:, code] > LEAST_MEMBERSHIP)
        weights, centred = memberships[members, code] * anchors.masses[members], points[members] - means[code]
        scatter = cross(centred * weights[:, None], centred) + weights.sum() * anchors.within
        # The shared covariance counts as one row for each dimension.
        own = (scatter + width * shared) / (weights.sum() + width)
        factor = np.linalg.cholesky((1 - POOLING) * own + POOLING * shared)
        whitening = lapack.dtrtri(factor, lower=1)[0].T.astype(np.float32)
        squares = map_rows(lambda part: square_norms(product(part, whitening, means[code])), points, 2048)
        # The mean over an anchor's rows adds the spread within it.
        spread = np.vdot(anchors.within @ whitening, whitening)
        scores[:, code] = -0.5 * (squares + spread) - np.log(factor.diagonal()).sum()

    parallel_map(score, range(len(means)))
    return scores
