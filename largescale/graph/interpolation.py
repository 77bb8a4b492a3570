"""Linking new rows to the nodes of a graph in memory, so that they can take the nodes' scores."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, slices
from largescale.graph.weights import LOCAL_DECAY, REBUILDING_FLOOR, heat_weights, rebuilding_weights
from largescale.neighbours.leaves import LeafIndex
from largescale.neighbours.lists import Neighbours, list_matrix

#: A new row is linked to this many nodes. Those that do not help to rebuild it get little weight.
N_LINKS = 12
RECALL = 0.93


@dataclass(frozen=True)
class Interpolation:
    index: LeafIndex
    n_links: int = N_LINKS
    decay: float = LOCAL_DECAY
    floor: float = REBUILDING_FLOOR

    @classmethod
    def build(cls, nodes: Array, seed: int) -> "Interpolation":
        return cls(LeafIndex.build(nodes, max(min(N_LINKS, len(nodes) - 1), 1), seed, recall=RECALL))

    def nearest(self, points: Array) -> Neighbours:
        return self.index.query(points, min(self.n_links, len(self.index.rows)))

    def weights(self, points: Array, nearest: Neighbours) -> sparse.csr_array:
        """(points, nodes), with rows that add up to 1. Each depends on its own point alone."""
        weights = heat_weights(nearest.distances, self.decay)
        for part in slices(len(points), 512):
            own, nodes = points[part], nearest.indices[part]
            together = np.concatenate([own, self.index.rows.take(nodes.ravel(), axis=0)])
            targets = len(own) + np.arange(nodes.size).reshape(nodes.shape)
            weights[part] *= rebuilding_weights(together, np.arange(len(own)), targets, self.floor)
        weights /= weights.sum(axis=1, keepdims=True)
        return list_matrix(nearest.indices, weights, len(self.index.rows))

    def __call__(self, points: Array) -> sparse.csr_array:
        return self.weights(points, self.nearest(points))
