"""Ridge regression of the labels' zero-one targets Y, less their mean, with a Gaussian kernel or none."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from largescale.blocks import Array, one_hot, slices, square_norms
from largescale.default.labelled import LabelledNodes
from largescale.linalg.kmeans import cell_sums
from largescale.linalg.projection import product
from largescale.linalg.threads import cross, map_rows, parallel_sum

#: With more labels than this, the kernel's centres are a subset of them.
LANDMARKS = 1024
#: The kernel is exp(−KERNEL_DECAY·‖x − y‖² / the rows' variance): about as wide as the cloud of rows.
KERNEL_DECAY = 1.5
KERNEL_PENALTY = 0.05
#: In units of the rows' total variance.
LINEAR_PENALTY = 0.3


@dataclass(frozen=True)
class LinearScores:
    """x ↦ xW + b"""

    slopes: Array
    offsets: Array

    def __call__(self, features: Array) -> Array:
        return product(features, self.slopes) + self.offsets


@dataclass(frozen=True)
class KernelScores:
    """x ↦ Σⱼ exp(−gamma·‖xA − landmarkⱼ‖²)·weightsⱼ + b"""

    projection: Array | None
    landmarks: Array
    gamma: float
    weights: Array
    offsets: Array

    def _of_part(self, features: Array) -> Array:
        points = features if self.projection is None else product(features, self.projection)
        return product(_similarities(points, self.landmarks, self.gamma), self.weights) + self.offsets

    def __call__(self, features: Array) -> Array:
        return map_rows(self._of_part, features, 1024)


def _similarities(points: Array, landmarks: Array, gamma: float) -> Array:
    exponents = product(points, landmarks.T * np.float32(2 * gamma))
    exponents -= np.float32(gamma) * square_norms(points)[:, None]
    exponents -= np.float32(gamma) * square_norms(landmarks)
    return np.exp(np.clip(exponents, -30, 0, out=exponents), out=exponents)


def linear_ridge(features: Array, variance: float, labels: LabelledNodes) -> LinearScores:
    """W = (XᵀX + λI)⁻¹XᵀY, for the centred labelled rows X."""
    labelled = features[labels.nodes]
    centre = labelled.mean(axis=0)
    labelled -= centre
    sums = cell_sums(labelled, labels.codes, labels.n_classes).T
    penalty = LINEAR_PENALTY * variance * np.eye(len(centre))
    slopes = np.linalg.solve(cross(labelled, labelled) + penalty, sums).astype(np.float32)
    return LinearScores(slopes, (labels.counts / len(labels) - centre @ slopes).astype(np.float32))


def kernel_ridge(
    points: Array, variance: float, labels: LabelledNodes, projection: Array | None = None
) -> KernelScores:
    """weights = (K + λI)⁻¹Y, or its Nyström form. `points` are the features after any `projection`."""
    gamma, labelled = KERNEL_DECAY / variance, points[labels.nodes]
    shares = (labels.counts / len(labels)).astype(np.float32)
    if len(labels) <= max(LANDMARKS, labels.n_classes):
        landmarks = labelled
        left = _similarities(labelled, labelled, gamma) + KERNEL_PENALTY * np.eye(len(labels))
        right = one_hot(labels.codes, len(shares)) - shares
    else:
        # Taking each class's labels in turn leaves no class without a landmark.
        landmarks = labelled[np.argsort(labels.places(), kind="stable")[: max(LANDMARKS, labels.n_classes)]]

        def normal_equations(part: slice) -> Array:
            design = _similarities(labelled[part], landmarks, gamma).astype(np.float64)
            return np.hstack(
                [design.T @ design, design.T @ (one_hot(labels.codes[part], len(shares)) - shares)]
            )

        left, right = np.hsplit(parallel_sum(normal_equations, slices(len(labels), 2048)), [len(landmarks)])
        left += KERNEL_PENALTY * _similarities(landmarks, landmarks, gamma) + 1e-4 * np.eye(len(left))
    # Rounding among duplicate or far landmarks can leave the matrix indefinite, which rules out Cholesky.
    weights = scipy.linalg.lu_solve(scipy.linalg.lu_factor(left), right).astype(np.float32)
    return KernelScores(projection, landmarks, gamma, weights, shares)
