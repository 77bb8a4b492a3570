"""A few rounds of k-means: enough to cut rows into compact cells."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from largescale.blocks import Array, square_norms
from largescale.linalg.threads import map_rows


def nearest_centre(points: Array, centres: Array) -> Array:
    half_norms = square_norms(centres) / 2

    def nearest(part: Array) -> Array:
        closeness = part @ centres.T
        closeness -= half_norms
        return closeness.argmax(axis=1)

    return map_rows(nearest, points, 1024)


def cell_sums(points: Array, cells: Array, n_cells: int) -> Array:
    n = len(points)
    return sparse.csc_array((np.ones(n, points.dtype), cells, np.arange(n + 1)), shape=(n_cells, n)) @ points


def cell_means(points: Array, cells: Array, n_cells: int) -> tuple[Array, Array]:
    """Each cell's mean (zero if it is empty) and size."""
    sizes = np.bincount(cells, minlength=n_cells)
    return cell_sums(points, cells, n_cells) / np.maximum(sizes, 1)[:, None].astype(points.dtype), sizes


def kmeans(
    points: Array,
    n_cells: int,
    rng: np.random.Generator,
    rounds: int = 4,
    nearest: Callable[[Array, Array], Array] = nearest_centre,
) -> Array:
    """At most `n_cells` centres, none of them empty."""
    centres = points[rng.choice(len(points), min(n_cells, len(points)), replace=False)]
    for _ in range(rounds):
        centres, sizes = cell_means(points, nearest(points, centres), len(centres))
        centres = centres[sizes > 0]
    return centres
