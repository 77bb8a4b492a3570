"""Edge weights for neighbour lists, and the spreading of scores along them."""

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.numerics.cg import Solution, conjugate_gradients

N_NEIGHBORS = 15


def heat_weights(distances: Array) -> Array:
    """Weights that fall with distance, on the scale of each row's own list. Unfilled slots get zero."""
    filled = np.isfinite(distances)
    lengths = np.where(filled, distances, 0)
    reach = lengths.max(axis=1, keepdims=True, initial=0)
    return (np.exp(-4 * (lengths / np.where(reach > 0, reach, 1)) ** 2) * filled).astype(np.float32)


def symmetric_graph(indices: Array, weights: Array) -> sparse.csr_array:
    n, k = indices.shape
    edges = sparse.csr_array((weights.ravel(), np.maximum(indices, 0).ravel(), k * np.arange(n + 1)), (n, n))
    return edges + edges.T


def spread(graph: sparse.csr_array, sources: Array, reach: float, max_iter: int) -> Solution:
    """Solve (D − reach·W) x = sources."""
    degrees = np.maximum(graph.sum(axis=1), 1e-12)[:, None]
    return conjugate_gradients(
        lambda x: degrees * x - reach * (graph @ x),
        sources,
        precondition=lambda r: r / degrees,
        tol=1e-3,
        max_iter=max_iter,
    )
