"""How large each class is, and probabilities that respect those sizes."""

import numpy as np

from largescale.anchors.given import Given
from largescale.blocks import Array
from largescale.numerics.jit import kernel

#: Below 1, strong evidence can leave a class larger or smaller than its share.
FIRMNESS = 0.85


@kernel
def _subtract_largest(scores: Array, out: Array) -> None:
    for row in range(len(scores)):
        largest = scores[row, 0]
        for j in range(scores.shape[1]):
            largest = max(largest, scores[row, j])
        for j in range(scores.shape[1]):
            out[row, j] = max(scores[row, j] - largest, -25)


def _odds(scores: Array) -> Array:
    odds = np.empty(scores.shape, np.float32)
    _subtract_largest(np.require(scores, np.float32, "CW"), odds)
    return np.exp(odds, out=odds)


def _normalised(odds: Array, factors: Array) -> Array:
    totals = odds @ factors
    odds *= factors
    odds /= totals[:, None]
    return odds


def softmax(scores: Array) -> Array:
    return _normalised(_odds(scores), np.ones(scores.shape[1], np.float32))


def balanced(scores: Array, shares: Array) -> Array:
    """Probabilities from log likelihoods, with a factor per class that pulls its total towards its share."""
    odds = _odds(scores)
    factors = shares = shares.astype(np.float32)
    for _ in range(12):
        totals = (1 / (odds @ factors)) @ odds
        factors = shares * (totals / totals.min()) ** np.float32(-FIRMNESS)
        factors /= factors.max()
    return _normalised(odds, factors)


def estimate_shares(given: Given, spread: Array, ridge: Array, radii: Array) -> Array:
    """Class shares among the unlabelled rows, from their graph and ridge scores.

    `radii` holds each labelled row's distance to the end of its neighbour list. Labels that were drawn evenly
    make classes look more even than they are, and a few labels make even classes look uneven. So clear
    differences are enlarged, and those within the noise are dropped.
    """
    counts, c = given.counts, given.n_classes
    each = counts.mean()
    soft = softmax(1.5 * spread + 6 * ridge).sum(axis=0, dtype=np.float64) + 0.5
    hard = np.bincount(ridge.argmax(axis=1), minlength=c) + len(ridge) / 6000 + 0.5
    # The labels of a rare class lie where rows are sparse.
    logs = np.log(radii + 1e-3)
    sparsity = np.bincount(given.labels, logs - logs.mean(), c) / np.maximum(counts, 1)
    sizes = (0.9 * np.log(soft) + 0.35 * np.log(hard) - 0.7 * sparsity / each**0.5) * (1 + 0.5 / each**0.5)
    if _could_be_random(counts, soft / soft.sum()):
        sizes = 0.25 * sizes + 0.75 * np.log(given.shares)
    signal = sizes.var(ddof=1) ** 3 if c > 1 else 0.0
    shares = np.exp((sizes - sizes.max()) * signal / (signal + (1.6 / each) ** 3))
    return shares / shares.sum()


def _could_be_random(counts: Array, shares: Array) -> bool:
    """Whether the label counts look like a random draw from `shares`, and not like a quota per class."""
    on_quota = np.count_nonzero(counts == counts.max())
    deviance = 2 * counts @ np.log(np.maximum(counts, 1) / (counts.sum() * shares))
    return bool(on_quota < max(2, len(counts) / 2) and deviance < 3 * len(counts) + 0.05 * counts.sum())
