"""The rows most worth labelling next."""

import numpy as np

from largescale.blocks import Array, slices, square_norms
from largescale.graph.propagation import NormalisedGraph
from largescale.graph.weights import edge_weights
from largescale.linalg.threads import map_rows
from largescale.neighbours.lists import Neighbours

SIGNALS = 48
CANDIDATES = 1500


def choose_rows(
    indices: Array, distances: Array, n: int, labelled_rows: Array, probabilities: Array | None, seed: int
) -> Array:
    """Up to `n` unlabelled rows, best first: each is like many doubtful rows that no label is like.

    Without `probabilities` all rows are equally doubtful, and the chosen ones spread over the graph.
    """
    rng, taken = np.random.default_rng(seed), np.asarray(labelled_rows, np.int64)
    # A first few labels should each stand for a whole region. Later ones settle local doubts.
    places = _places(Neighbours(indices, distances), 20 if probabilities is None else 6, rng)
    need = np.ones(len(indices)) if probabilities is None else _need(probabilities)
    # Sorting by this key draws rows in proportion to their need.
    queue = np.argsort(rng.exponential(size=len(need)) / need)
    first = len(taken)
    for batch in slices(min(n, len(need) - len(np.unique(taken))), CANDIDATES // 4):
        candidates = queue[~np.isin(queue, taken)][:CANDIDATES]
        picks = _cover(places[candidates], np.sqrt(need[candidates]), places[taken], batch.stop - batch.start)
        taken = np.r_[taken, candidates[picks]]
    return taken[first:]


def _places(lists: Neighbours, steps: int, rng: np.random.Generator) -> Array:
    """Unit vectors that are alike for rows whose short walks overlap: random signals, smoothed."""
    signals = rng.standard_normal((len(lists.indices), SIGNALS), np.float32)
    places = NormalisedGraph.of(edge_weights(lists)).smooth(signals, steps)
    places -= places.mean(axis=0)
    places /= np.sqrt(square_norms(places) + np.float32(1e-20))[:, None]
    return places


def _need(probabilities: Array) -> Array:
    """Large where the two likeliest classes are close."""
    margins = map_rows(lambda part: np.ptp(np.sort(part, axis=1)[:, -2:], axis=1), probabilities)
    return (margins.max() - margins.astype(np.float64) + 0.01) ** 3


def _cover(places: Array, worth: Array, labelled: Array, n: int) -> list[int]:
    """Greedily pick `n` of `places`, to raise each one's likeness to its most alike labelled place."""

    def likeness(others: Array) -> Array:
        return np.maximum(others @ places.T, 0) ** 2

    covered = np.zeros(len(places), np.float32)
    for part in slices(len(labelled), 2048):
        covered = np.maximum(covered, likeness(labelled[part]).max(axis=0))
    alike, worth, picks = likeness(places), worth.astype(np.float32), list[int]()
    for _ in range(n):
        gains = np.maximum(alike - covered, 0) @ worth
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        covered = np.maximum(covered, alike[picks[-1]])
    return picks
