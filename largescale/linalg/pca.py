"""Leading principal axes by subspace iteration."""

import numpy as np
import scipy.linalg
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.linalg.threads import cross, matmul


def principal_axes(sample: Block, width: int, seed: int, rounds: int = 2) -> tuple[Array, Array]:
    """Orthonormal float32 axes (d, at most `width`) and the variance along each, largest first.

    A dense sample must be centred already. A sparse one is centred implicitly.
    """
    n, d = sample.shape
    width = min(width, n, d)
    mean = np.asarray(sample.mean(axis=0)) if sparse.issparse(sample) else None

    # Forming the covariance costs as much as multiplying by it through the rows, at about this width.
    covariance = cross(sample, sample) if mean is None and d <= 8 * width else None

    def covariance_times(axes: Array) -> Array:
        if covariance is not None:
            return covariance.astype(np.float32) @ axes
        if mean is None:
            return cross(sample, matmul(sample, axes))
        # The projected rows are centred, so the mean drops out of the second product.
        return sample.T @ (matmul(sample, axes) - mean @ axes)

    if covariance is not None and d <= 2 * width:
        variances, axes = np.linalg.eigh(covariance / n)
    else:
        axes = np.random.default_rng(seed).standard_normal((d, min(width + 8, d)), np.float32)
        for _ in range(rounds):
            axes = scipy.linalg.qr(covariance_times(axes).astype(np.float32), mode="economic")[0]
        variances, rotation = np.linalg.eigh(axes.T @ covariance_times(axes).astype(np.float64) / n)
        axes = axes @ rotation.astype(np.float32)
    leading = slice(None, -width - 1, -1)
    return np.ascontiguousarray(axes[:, leading], np.float32), np.maximum(variances[leading], 0)
