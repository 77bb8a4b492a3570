"""Stacking: weighing experts by how well they explain labels that they did not see.

P(y | x) = (1 − noise)·softmax(Σₑ wₑ·evidenceₑ(x) + offsets)ᵧ + noise·sharesᵧ
"""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.default.probabilities import softened, softmax

#: The weights' prior is exp(−STIFFNESS·‖w − usual‖²).
STIFFNESS = 2.5
#: The precision of the prior on each class's offset.
OFFSET_PRECISION = 5.0
#: The fit uses at most this many held-out scores of each expert.
MOST_SCORES = 500_000
STACK_FOLDS = 4
MOST_ROUNDS, TOLERANCE = 25, 1e-2


def combine(weights: Array, evidence: Array) -> Array:
    return np.tensordot(weights.astype(np.float32), evidence, 1)


@dataclass(frozen=True)
class Stack:
    weights: Array
    #: The share of labels that no expert can explain: wrong labels, and rows that look like another class.
    noise: float
    offsets: Array

    def scores(self, evidence: Array) -> Array:
        return combine(self.weights, evidence) + self.offsets.astype(np.float32)

    def probabilities(self, evidence: Array, shares: Array) -> Array:
        return softened(softmax(self.scores(evidence) + np.log(shares, dtype=np.float32)), self.noise, shares)


def _affordable(n_classes: int) -> slice:
    return slice(max(MOST_SCORES // n_classes, 1))


def fit_stack(evidence: Array, codes: Array, shares: Array, usual: Array, with_offsets: bool = True) -> Stack:
    """The most probable non-negative weights near `usual`, the offsets and the noise: EM with Newton steps.

    `evidence` is (experts, labels, classes), and `shares` are those that the labels were drawn with.
    """
    some = _affordable(len(shares))
    evidence, codes = np.ascontiguousarray(evidence[:, some]), codes[some]
    n, c = len(codes), len(shares)
    # A few labels can speak against every expert by chance, so it takes many to silence one.
    least = usual * 3 / (3 + n)
    # The noise has a Beta(2, 4) prior.
    weights, noise, offsets = usual.astype(np.float64), 1 / (n + 4), np.zeros(c, np.float32)
    own, flat = (np.arange(n), codes), evidence.reshape(len(usual), -1)
    base, penalty = np.log(shares, dtype=np.float32), 2 * STIFFNESS * np.eye(len(usual))

    def posterior(weights: Array) -> tuple[Array, Array, float]:
        """The probabilities, each label's chance of not being noise, and the log posterior."""
        p = softmax(combine(weights, evidence) + base + offsets)
        explained = (1 - noise) * p[own].astype(np.float64)
        total = explained + noise * shares[codes]
        return p, explained / total, np.log(total).sum() - STIFFNESS * ((weights - usual) ** 2).sum()

    for _ in range(MOST_ROUNDS if n else 0):
        p, genuine, fit = posterior(weights)
        counted = p * genuine[:, None].astype(np.float32)
        expected = np.einsum("kic,ic->ki", evidence, p).astype(np.float64)
        slope = (evidence[:, own[0], codes] - expected) @ genuine - penalty @ (weights - usual)
        curvature = (flat * counted.ravel()) @ flat.T - (expected * genuine) @ expected.T + penalty
        free, step = (weights > least) | (slope > 0), np.zeros(len(usual))
        step[free] = np.linalg.lstsq(curvature[free][:, free], slope[free])[0]
        while np.abs(step).max() > 1e-3 and posterior(np.maximum(weights + step, least))[2] < fit:
            step /= 2
        weights = np.maximum(weights + step, least)
        # Each class's offset moves as if the others stood still, so it takes half a Newton step.
        surplus = np.bincount(codes, genuine, c) - counted.sum(axis=0) - OFFSET_PRECISION * offsets
        shift = with_offsets * surplus / (2 * (counted * (1 - p)).sum(axis=0) + OFFSET_PRECISION)
        offsets += shift.astype(np.float32)
        before, noise = noise, float(((1 - genuine).sum() + 1) / (n + 4))
        if max(np.abs(step).max(), np.abs(shift).max(), 10 * abs(noise - before)) < TOLERANCE:
            break
    return Stack(weights, noise, offsets)


def cross_fitted(evidence: Array, codes: Array, shares: Array, usual: Array) -> Array:
    """The scores of each label under a stack that was fitted without it."""
    scores, folds = (
        np.empty(evidence.shape[1:], np.float32),
        np.argsort(np.argsort(codes, kind="stable")) % STACK_FOLDS,
    )
    for fold in np.unique(folds):
        others = np.flatnonzero(folds != fold)[_affordable(len(shares))]
        scores[folds == fold] = fit_stack(evidence[:, others], codes[others], shares, usual).scores(
            evidence[:, folds == fold]
        )
    return scores
