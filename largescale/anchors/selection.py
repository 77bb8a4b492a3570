"""The rows most worth labelling next."""

import heapq

import numpy as np

from largescale.anchors.graph import heat_weights, list_matrix
from largescale.blocks import Array


def choose_rows(
    indices: Array, distances: Array, n: int, labelled_rows: Array, probabilities: Array | None, seed: int
) -> Array:
    """Up to `n` unlabelled rows, best first: each stands for many doubtful rows that no other covers."""
    graph = list_matrix(indices, heat_weights(distances), len(indices))
    graph = graph + graph.T
    need = np.ones(len(indices)) if probabilities is None else 1.001 - probabilities.max(axis=1)
    need = need * np.random.default_rng(seed).uniform(0.99, 1, len(need))
    need[labelled_rows] = 0
    free = np.setdiff1d(np.arange(len(need)), labelled_rows)
    queue = list(zip(-(graph @ need)[free], free, strict=True))
    heapq.heapify(queue)
    chosen: list[int] = []
    while queue and len(chosen) < n:
        row = heapq.heappop(queue)[1]
        edges = slice(graph.indptr[row], graph.indptr[row + 1])
        gain = graph.data[edges] @ need[graph.indices[edges]]
        if queue and -gain > queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            chosen.append(row)
            need[graph.indices[edges]] = need[row] = 0
    return np.array(chosen, np.int64)
