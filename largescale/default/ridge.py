"""Ridge regression on the labelled rows alone, with a Gaussian kernel or none."""

import numpy as np
import scipy.linalg

from largescale.blocks import Array, one_hot, slices
from largescale.default.given import Given
from largescale.linalg.kmeans import cell_sums
from largescale.linalg.nystrom import square_distances
from largescale.linalg.threads import cross, map_rows, matmul, parallel_sum

LANDMARKS = 1024
PENALTY = 0.05
#: In units of the rows' total variance.
LINEAR_PENALTY = 0.3


def _variance(points: Array) -> float:
    return points[:: 1 + len(points) // 4096].var(axis=0).sum() + 1e-12


def linear_ridge_scores(points: Array, given: Given) -> Array:
    """Linear estimates of the rows' zero-one targets, less each class's share of the labels."""
    labelled = points[given.rows]
    centre = labelled.mean(axis=0)
    labelled -= centre
    sums = cell_sums(labelled, given.labels, given.n_classes).T
    penalty = LINEAR_PENALTY * _variance(points) * np.eye(len(centre))
    weights = np.linalg.solve(cross(labelled, labelled) + penalty, sums).astype(np.float32)
    return matmul(points, weights) - centre @ weights


def ridge_scores(points: Array, given: Given, queries: Array) -> Array:
    """Estimates of the queries' zero-one targets, from a Gaussian kernel as wide as the cloud of `points`."""
    gamma = np.float32(1.5 / _variance(points))
    labelled = points[given.rows]
    # Taking each class's labels in turn leaves no class without a landmark.
    landmarks = labelled[np.argsort(given.places(), kind="stable")[: max(LANDMARKS, given.n_classes)]]
    shares = (given.counts / len(labelled)).astype(np.float32)

    def similarities(rows: Array) -> Array:
        exponents = square_distances(rows, landmarks)
        exponents *= -gamma
        return np.exp(np.maximum(exponents, -30, out=exponents), out=exponents)

    def normal_equations(part: slice) -> Array:
        design = similarities(labelled[part]).astype(np.float64)
        return np.hstack([design.T @ design, design.T @ (one_hot(given.labels[part], len(shares)) - shares)])

    m = len(landmarks)
    if m == len(labelled):
        landmarks = labelled
        left, right = (
            similarities(landmarks) + PENALTY * np.eye(m),
            one_hot(given.labels, len(shares)) - shares,
        )
    else:
        left, right = np.hsplit(parallel_sum(normal_equations, slices(len(labelled), 2048)), [m])
        left += PENALTY * similarities(landmarks) + 1e-4 * np.eye(m)
    # Rounding among duplicate or far landmarks can leave the matrix indefinite, which rules out Cholesky.
    weights = scipy.linalg.lu_solve(scipy.linalg.lu_factor(left), right).astype(np.float32)
    return map_rows(lambda part: similarities(part) @ weights + shares, queries, 512)
