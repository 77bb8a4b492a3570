"""Two coordinates for each of a few thousand rows, which keep neighbours together."""

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.graph.weights import heat_weights
from largescale.linalg.pca import principal_axes
from largescale.neighbours.lists import list_matrix
from largescale.neighbours.metrics import Metric

NEIGHBOURS = 20
ROUNDS, EARLY_ROUNDS = 400, 120
#: Each round, every point is pushed away from this many random ones in place of all.
REPELLERS = 192


def _start(points: Array, rng: np.random.Generator) -> Array:
    centred = points - points.mean(axis=0)
    leading = centred @ principal_axes(centred, 2, 0)[0]
    places = rng.normal(0, 0.01, (len(points), 2)).astype(np.float32)
    places[:, : leading.shape[1]] += leading / (leading.std() or 1)
    return places


def _repulsion(places: Array, others: Array) -> Array:
    lengths = square_norms(places)
    closeness = places @ (-2 * places[others].T)
    closeness += 1 + lengths[:, None]
    closeness += lengths[others]
    np.reciprocal(closeness, out=closeness)
    total = closeness.sum()
    closeness *= closeness
    return (places * closeness.sum(axis=1, keepdims=True) - closeness @ places[others]) / total


def lay_out(points: Array, seed: int) -> Array:
    """(n, 2) places within the unit square, by t-SNE's objective with sampled repulsion."""
    n, rng = len(points), np.random.default_rng(seed)
    indices, distances = Metric("euclidean").search(points, min(NEIGHBOURS, n - 1), "leaves", seed, 0.9)
    weights = heat_weights(distances)
    ties = list_matrix(indices, weights / weights.sum(axis=1, keepdims=True), n)
    ties = (ties + ties.T) / np.float32(2 * n)
    pulls, starts = ties.copy(), np.repeat(np.arange(n), np.diff(ties.indptr))
    places, speed = _start(points, rng), np.zeros((n, 2), np.float32)
    for done in range(ROUNDS):
        gaps = places.take(starts, axis=0) - places.take(ties.indices, axis=0)
        pulls.data = ties.data / (1 + square_norms(gaps))
        attraction = places * pulls.sum(axis=1)[:, None] - pulls @ places
        # Exaggerated attraction gathers the clusters first, and then keeps them apart.
        exaggeration = 8 if done < EARLY_ROUNDS else 1.5
        force = (
            _repulsion(places, rng.choice(n, min(n, REPELLERS), replace=False)) - exaggeration * attraction
        )
        speed = 0.8 * speed + force * (n / exaggeration * min(1, 4 * (1 - done / ROUNDS)))
        places += speed
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return 0.5 + places / (2 * np.abs(places).max() or 1)
