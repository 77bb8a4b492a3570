"""Class probabilities for any row, from those of its nearest anchors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.anchors.graph import heat_weights
from largescale.blocks import Array
from largescale.numerics.leaves import LeafIndex
from largescale.numerics.threads import map_rows

VOTERS = 8
KEPT_CLASSES = 12


@dataclass(frozen=True)
class Predictor:
    #: Maps embedded rows to the space in which the anchors are searched.
    projection: Array
    index: LeafIndex
    #: Each anchor's largest probabilities. The rest of its mass is shared evenly.
    votes: sparse.csr_array
    #: The weight that a row outside the anchors should give to its neighbours in the full graph.
    smoothing: float

    @classmethod
    def build(
        cls, features: Array, projection: Array, probabilities: Array, smoothing: float, seed: int
    ) -> "Predictor":
        n, c = probabilities.shape
        kept = min(c, KEPT_CLASSES)
        top = map_rows(lambda p: np.argpartition(p, c - kept)[:, c - kept :].astype(np.int32), probabilities)
        values = np.take_along_axis(probabilities, top, axis=1)
        votes = sparse.csr_array((values.ravel(), top.ravel(), kept * np.arange(n + 1)), (n, c))
        index = LeafIndex.build(features @ projection, min(VOTERS, n - 1), seed, recall=0.9)
        return cls(projection, index, votes, smoothing)

    def probabilities(self, features: Array) -> Array:
        """(n, c) in float32, for embedded rows."""
        return map_rows(self._vote, features, 8192)

    def _vote(self, features: Array) -> Array:
        n_anchors, c = self.votes.shape
        k = min(VOTERS, n_anchors)
        indices, distances = self.index.query(features @ self.projection, k)
        weights = heat_weights(distances)
        weights /= weights.sum(axis=1, keepdims=True)
        starts = k * np.arange(len(features) + 1)
        voters = sparse.csr_array((weights.ravel(), indices.ravel(), starts), (len(features), n_anchors))
        result = (voters @ self.votes).toarray()
        result += np.maximum(1 - result.sum(axis=1, keepdims=True), 0) / c
        return result
