"""Leading principal axes, exactly for narrow rows and otherwise by scikit-learn's randomised SVD."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from largescale.blocks import Array, Block
from largescale.linalg.threads import cross, matmul
from largescale.linalg.wild_cells import sound_rows

#: Up to this many columns for each axis wanted, the exact eigenvectors of the covariance are the cheaper.
EXACT_RATIO = 4


def principal_axes(sample: Block, width: int, seed: int, rounds: int = 2) -> tuple[Array, Array]:
    """Orthonormal float32 axes (d, at most `width`) and the variance along each, largest first.

    A dense sample must be centred already. A sparse one is centred implicitly. `rounds` counts the products
    with the covariance. Wild rows are left out.
    """
    sample = sound_rows(sample)
    n, d = sample.shape
    width = min(width, n, d)
    if sparse.issparse(sample):
        # The mean takes up one singular vector. The axes are found within their span, where rows are dense.
        span = _singular_vectors(sample, min(width + 1, n, d), seed, rounds)[0]
        points = matmul(sample, span)
        rotation, variances = principal_axes(points - points.mean(axis=0), width, seed)
        return (span @ rotation).astype(np.float32, copy=False), variances
    if d <= EXACT_RATIO * width:
        squares, axes = (values[..., : -width - 1 : -1] for values in np.linalg.eigh(cross(sample, sample)))
    else:
        axes, squares = _singular_vectors(sample, width, seed, rounds)
    return np.ascontiguousarray(axes, np.float32), np.maximum(squares, 0) / n


def _singular_vectors(rows: Block, count: int, seed: int, rounds: int) -> tuple[Array, Array]:
    """The leading right singular vectors as columns, and the squares of their singular values."""
    _, values, vectors = randomized_svd(
        rows,
        count,
        n_iter=rounds - 1,
        power_iteration_normalizer="LU",
        transpose=False,
        flip_sign=False,
        random_state=seed % 2**32,
    )
    return vectors.T, np.square(values, dtype=np.float64)
