"""The stacked experts as one rule for any row that is linked to the anchors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense
from largescale.default.anchors import Anchors, LinkedRows
from largescale.default.evidence import Evidence
from largescale.default.experts import Opinions
from largescale.default.probabilities import softened, softmax
from largescale.default.stacking import Stack
from largescale.graph.interpolation import Interpolation
from largescale.linalg.projection import product
from largescale.neighbours.lists import list_matrix

#: An anchor keeps its votes for this many classes. The others count as the floor.
KEPT_CLASSES, VOTE_FLOOR = 16, 1e-5


@dataclass(frozen=True)
class Scorer:
    """P(y | x) = (1 − noise)·softmax(scores) + noise·shares, where

    scores = w₀·log(links·votes + floor) + Σₑ wₑ·evidenceₑ(x) + offsets
    """

    #: For each anchor, what the experts that need the graph made of it: its largest likelihoods.
    votes: sparse.csr_array
    floor: Array
    experts: list[Evidence]
    weights: Array
    offsets: Array
    noise: float
    shares: Array

    @classmethod
    def of(cls, opinions: Opinions, stack: Stack) -> "Scorer":
        """With even shares, so that its scores are log likelihoods."""
        voting, others = np.split(stack.weights.astype(np.float32), [len(opinions.at_anchors)])
        pairs = zip(voting / voting.sum(), opinions.at_anchors.values(), strict=True)
        votes = softmax(np.asarray(sum(weight * evidence for weight, evidence in pairs)))
        c = votes.shape[1]
        largest = np.argpartition(votes, max(c - KEPT_CLASSES, 0), axis=1)[:, -KEPT_CLASSES:]
        kept = list_matrix(largest, np.take_along_axis(votes, largest, axis=1), c)
        experts, weights = list(opinions.of_features.values()), np.r_[voting.sum(), others]
        return cls(
            kept, np.full(c, VOTE_FLOOR), experts, weights, stack.offsets, stack.noise, np.full(c, 1 / c)
        )

    def extended(self, anchors: Anchors, known: Array, projection: Array, seed: int) -> "Scorer":
        """Only the `known` anchors keep their votes. The others get what a new row there would."""
        if known.all():
            return self
        points, kept = product(anchors.features, projection), self.votes[known]
        others = Interpolation.build(points[known], seed)(points[~known]) @ kept
        places = np.argsort(np.argsort(~known, kind="stable"))
        return replace(self, votes=sparse.vstack([kept, others], format="csr")[places])

    @cached_property
    def _votes(self) -> Block:
        # Sparse times dense is the faster product, unless most classes have been dropped.
        return self.votes.toarray() if 2 * self.votes.nnz >= np.prod(self.votes.shape) else self.votes

    def evidence(self, rows: LinkedRows) -> list[Array]:
        handed_down = np.log(dense(rows.links @ self._votes) + self.floor.astype(np.float32))
        return [handed_down, *(expert(rows.features) for expert in self.experts)]

    def scores(self, rows: LinkedRows) -> Array:
        # No BLAS here: its rounding depends on how many rows come together.
        scores = self.offsets.astype(np.float32)
        for weight, evidence in zip(self.weights.astype(np.float32), self.evidence(rows), strict=True):
            scores = scores + weight * evidence
        return scores

    def probabilities(self, rows: LinkedRows) -> Array:
        return softened(softmax(self.scores(rows)), self.noise, self.shares)
