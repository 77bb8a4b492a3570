"""The rows most worth labelling next: a greedy cover of the doubtful rows, by likeness along the graph."""

import numpy as np
from scipy import sparse

from largescale.blocks import Array, slices, unit_length
from largescale.graph.propagation import NormalisedGraph
from largescale.linalg.threads import map_rows

#: Rows are compared by this many random signals, smoothed along the graph.
SIGNALS = 48
#: A first few labels should each stand for a whole region. Later ones settle local doubts.
FIRST_STEPS, LATER_STEPS = 20, 6
#: Each batch is picked among this many rows, drawn in proportion to their need.
CANDIDATES = 1500
#: A row's need is (1 − the margin between its two likeliest classes) to this power.
NEED_POWER = 3


def need_of(probabilities: Array) -> Array:
    margins = map_rows(lambda part: np.ptp(np.sort(part, axis=1)[:, -2:], axis=1), probabilities)
    return (margins.max() - margins.astype(np.float64) + 0.01) ** NEED_POWER


def places_of(graph: NormalisedGraph, steps: int, rng: np.random.Generator) -> Array:
    """For each node, a vector that is alike for nodes whose short walks overlap."""
    places = graph.smooth(rng.standard_normal((graph.matrix.shape[0], SIGNALS), np.float32), steps)
    return places - places.mean(axis=0)


def cover(
    places: Array,
    links: sparse.csr_array,
    need: Array,
    taken: sparse.csr_array,
    n: int,
    rng: np.random.Generator,
) -> Array:
    """Up to `n` of the `links`, best first: each is like many needy rows that no `taken` one is like."""

    def directions(rows: sparse.csr_array) -> Array:
        return unit_length(rows @ places).astype(np.float32)

    # Sorting by this key draws rows in proportion to their need.
    queue, chosen, done = (
        np.argsort(rng.exponential(size=len(need)) / need),
        np.empty(0, np.int64),
        directions(taken),
    )
    for batch in slices(min(n, len(need)), CANDIDATES // 4):
        candidates = queue[~np.isin(queue, chosen)][:CANDIDATES]
        own = directions(links[candidates])
        picks = _greedy(own, np.sqrt(need[candidates]), done, batch.stop - batch.start)
        chosen, done = np.r_[chosen, candidates[picks]], np.concatenate([done, own[picks]])
    return chosen


def _greedy(places: Array, worth: Array, labelled: Array, n: int) -> list[int]:
    """Facility location: pick `n` of `places` to raise Σᵢ worthᵢ·maxⱼ likeness(i, j) over the labelled j."""

    def likeness(others: Array) -> Array:
        return np.maximum(others @ places.T, 0) ** 2

    covered = np.zeros(len(places), np.float32)
    for part in slices(len(labelled), 2048):
        covered = np.maximum(covered, likeness(labelled[part]).max(axis=0))
    alike, worth, picks = likeness(places), worth.astype(np.float32), list[int]()
    gains = np.maximum(alike - covered, 0) @ worth
    while len(picks) < n:
        # Gains only fall, so a row is the best if it still leads once its own gain is brought up to date.
        best = int(gains.argmax())
        gains[best] = np.maximum(alike[best] - covered, 0) @ worth
        if gains[best] >= gains.max():
            picks.append(best)
            covered, gains[best] = np.maximum(covered, alike[best]), -1
    return picks
