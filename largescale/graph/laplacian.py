"""Products with the Laplacian L of directed edges E, for which tr(FᵀLF) = Σ Eᵢⱼ‖fᵢ − fⱼ‖²."""

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, slices
from largescale.linalg.threads import parallel_sum


def _half(edges: Block) -> Block:
    """H, where L = H + Hᵀ. It has half as many entries as L."""
    return (sparse.diags_array((edges.sum(axis=0) + edges.sum(axis=1)) / 2) - edges).tocsr()


def laplacian(edges: Block) -> Block:
    half = _half(edges)
    return (half + half.T).tocsr()


def quadratic_form(edges: Block, rows: Block) -> Array:
    """ZᵀLZ in float64."""
    half = _half(edges).astype(rows.dtype)
    form = parallel_sum(lambda part: dense(rows[part].T @ (half[part] @ rows)), slices(rows.shape[0], 4096))
    return form + form.T


def form_diagonal(matrix: Block, rows: Block) -> Array:
    """An upper estimate of the diagonal of ZᵀLZ for the Laplacian `matrix`, to precondition with."""
    degrees = matrix.diagonal()
    if sparse.issparse(rows):
        return rows.multiply(rows).T @ degrees
    return parallel_sum(
        lambda part: np.einsum("ij,ij->j", rows[part], matrix[part] @ rows), slices(len(rows), 1024)
    )
