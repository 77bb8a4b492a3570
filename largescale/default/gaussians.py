"""Gaussian models of the classes, fitted to soft labels, and the metric that they suggest."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from largescale.blocks import Array, square_norms
from largescale.linalg.projection import product
from largescale.linalg.threads import cross, map_rows, matmul, parallel_map

METRIC_WIDTH = 64


@dataclass(frozen=True)
class ClassMoments:
    means: Array
    #: The covariance of rows about their class's mean.
    within: Array

    @classmethod
    def of(cls, points: Array, gram: Array, memberships: Array) -> "ClassMoments":
        """`gram` is pointsᵀ·points, and each row of `memberships` sums to 1."""
        masses = memberships.sum(axis=0, dtype=np.float64) + 1e-9
        means = cross(memberships, points) / masses[:, None]
        within = (gram - (means.T * masses) @ means) / len(points)
        # The floor covers float32 rounding in the sums, and classes that have no spread at all.
        floor = 1e-4 * np.trace(gram) / points.size + 1e-12
        return cls(means, within + floor * np.eye(len(gram)))

    def shrunk(self, amount: float) -> Array:
        """The within-class covariance, with `amount` times its mean variance added in every direction."""
        return self.within + amount * self.within.diagonal().mean() * np.eye(len(self.within))

    def discriminant(self) -> tuple[Array, Array]:
        """The weights and offsets of each class's log density, when all share one covariance."""
        weights = np.linalg.solve(self.shrunk(0.15), self.means.T)
        return weights.astype(np.float32), (-0.5 * (self.means.T * weights).sum(axis=0)).astype(np.float32)

    def metric(self, gram: Array) -> Array:
        """A projection that shrinks the directions within classes, and keeps those between them."""
        variances, axes = np.linalg.eigh(self.shrunk(0.3))
        whitening = axes / np.sqrt(variances)
        spreads, axes = np.linalg.eigh(whitening.T @ gram @ whitening)
        stretch = np.maximum(spreads / max(spreads[-1], 1e-30), 0) ** 0.25
        return np.ascontiguousarray((whitening @ axes * stretch)[:, ::-1][:, :METRIC_WIDTH], np.float32)


def linear_scores(points: Array, gram: Array, memberships: Array) -> Array:
    weights, offsets = ClassMoments.of(points, gram, memberships).discriminant()
    scores = matmul(points, weights)
    scores += offsets
    return scores


def quadratic_scores(points: Array, gram: Array, memberships: Array) -> Array:
    """Log densities when each class has its own covariance, pulled towards the shared one."""
    moments, width = ClassMoments.of(points, gram, memberships), points.shape[1]
    shared, means = moments.shrunk(0.05), moments.means.astype(np.float32)
    scores = np.empty_like(memberships)

    def score(label: int) -> None:
        members = np.flatnonzero(memberships[:, label] > 0.05)
        weights, centred = memberships[members, label], points[members] - means[label]
        own = (cross(centred * weights[:, None], centred) + width * shared) / (weights.sum() + width)
        factor = np.linalg.cholesky(0.7 * own + 0.3 * shared)
        whitening = lapack.dtrtri(factor, lower=1)[0].T.astype(np.float32)
        squares = map_rows(lambda part: square_norms(product(part, whitening, means[label])), points, 2048)
        scores[:, label] = -0.5 * squares - np.log(factor.diagonal()).sum()

    parallel_map(score, range(len(means)))
    return scores
