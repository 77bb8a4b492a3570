"""Class probabilities for any row, from its nearest anchors and a linear model of all of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, slices
from largescale.default.blend import Blend, fit_blend
from largescale.default.gaussians import ClassMoments
from largescale.default.shares import softmax
from largescale.graph.weights import heat_weights, rebuilding_weights
from largescale.linalg.projection import product
from largescale.linalg.threads import cross, map_rows, matmul
from largescale.neighbours.leaves import LeafIndex
from largescale.neighbours.lists import list_matrix

VOTERS = 12
KEPT_CLASSES = 12
TRIAL_ROWS = 3000


@dataclass(frozen=True)
class AnchorPredictor:
    #: Maps embedded rows to the space in which the anchors are searched.
    projection: Array
    index: LeafIndex
    #: Each anchor's largest probabilities.
    votes: sparse.csr_array
    #: A linear discriminant, for data whose neighbours say little.
    slopes: Array
    offsets: Array
    shares: Array
    #: The weights of the vote and of the discriminant.
    blend: Blend
    #: The weight that a row outside the anchors should give to its neighbours in the full graph.
    smoothing: float

    @classmethod
    def build(cls, features: Array, projection: Array, probabilities: Array, seed: int) -> "AnchorPredictor":
        """Imitate the anchors' `probabilities`: the blend is fitted on anchors without their own vote."""
        n, c = probabilities.shape
        kept = min(c, KEPT_CLASSES)
        top = map_rows(lambda p: np.argpartition(p, c - kept)[:, c - kept :].astype(np.int32), probabilities)
        votes = list_matrix(top, np.take_along_axis(probabilities, top, axis=1), c)
        k = min(VOTERS, n - 1)
        index = LeafIndex.build(matmul(features, projection), k, seed, recall=0.93)
        slopes, offsets = ClassMoments.of(features, cross(features, features), probabilities).discriminant()
        shares = probabilities.mean(axis=0, dtype=np.float64) + 1e-9
        usual = np.array([1.0, 0.0])
        draft = cls(projection, index, votes, slopes, offsets, shares, Blend(usual, 0.0), 0.0)

        rng = np.random.default_rng(seed)
        trial = rng.choice(n, min(n, TRIAL_ROWS), replace=False)
        others = index.query(index.rows[trial], k + 1).without(trial)
        # Classes drawn from the probabilities pass their calibration on to the predictor.
        drawn = (probabilities[trial].cumsum(axis=1)[:, :-1] < rng.random((len(trial), 1))).sum(axis=1)
        evidence = draft._evidence(features[trial], product(features[trial], projection), *others)
        blend = fit_blend(evidence, drawn, shares, usual, 1.0)
        agreement = np.mean(evidence[0].argmax(axis=1) == (probabilities[trial] / shares).argmax(axis=1))
        return replace(draft, blend=blend, smoothing=0.25 if agreement > 0.9 else 0.0)

    def probabilities(self, features: Array) -> Array:
        """(n, c) in float32, for embedded rows."""
        return map_rows(self._probabilities, features, 8192)

    @cached_property
    def _votes(self) -> Block:
        # Sparse times dense is the faster product, unless most classes have been dropped.
        return self.votes.toarray() if self.votes.shape[1] <= 2 * KEPT_CLASSES else self.votes

    def _probabilities(self, features: Array) -> Array:
        points = product(features, self.projection)
        voters = self.index.query(points, min(VOTERS, len(self.index.rows)))
        # No BLAS from here on: its rounding depends on how many rows come together.
        weights = self.blend.weights.astype(np.float32)[:, None, None]
        scores = (weights * self._evidence(features, points, *voters)).sum(axis=0)
        return self.blend.soften(softmax(scores + np.log(self.shares, dtype=np.float32)), self.shares)

    def _evidence(self, features: Array, points: Array, indices: Array, distances: Array) -> Array:
        weights = heat_weights(distances)
        for part in slices(len(points), 512):
            own, voters = points[part], indices[part]
            together = np.concatenate([own, self.index.rows.take(voters.ravel(), axis=0)])
            weights[part] *= rebuilding_weights(
                together, np.arange(len(own)), len(own) + np.arange(voters.size).reshape(voters.shape)
            )
        weights /= weights.sum(axis=1, keepdims=True)
        vote = dense(list_matrix(indices, weights, len(self.index.rows)) @ self._votes)
        linear = product(features, self.slopes) + self.offsets
        linear -= linear.max(axis=1, keepdims=True)
        return np.stack([np.log(vote / self.shares.astype(np.float32) + np.float32(1e-2)), linear])
