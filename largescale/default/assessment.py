"""Which labels to hold out, and what their results say about the accuracy on unlabelled rows."""

from typing import Any

import numpy as np
from scipy.special import betaincinv

from largescale.blocks import Array
from largescale.default.given import Given
from largescale.default.shares import USUAL_ERROR

Interval = tuple[float, float, float]
FOLDS = 4


def assign_folds(given: Given) -> Array:
    """Each label's fold, dealt class by class. The only label of a class is never held out, and gets -1."""
    standing = np.argsort(np.argsort(given.labels, kind="stable"))
    return np.where(given.counts[given.labels] > 1, standing % FOLDS, -1)


def relative_error(predicted: Array, held: Given) -> float:
    """The mean error over the classes, as a part of that of guessing. Two made-up labels pull it to ½."""
    seen, n = held.counts > 0, len(predicted)
    if n == 0:
        return USUAL_ERROR
    misses = np.bincount(held.labels, predicted != held.labels, held.n_classes)[seen] / held.counts[seen]
    return float((n * misses.mean() / (1 - 1 / held.n_classes) + 1) / (n + 2))


def accuracy_interval(right: Array, held: Given, shares: Array, hunch: float) -> Interval:
    """An estimate and a 90% interval, from whether each `held` label was predicted `right`.

    Labels count by their class's share of the rows. `hunch` counts as much as two labels, and so it is the
    estimate when none could be held out.
    """
    weights = shares[held.labels] / held.counts[held.labels]
    worth = weights.sum() ** 2 / (weights @ weights) if len(right) else 0.0
    error = weights @ ~right / weights.sum() if len(right) else 0.0
    # Error falls roughly as the fourth root of the number of labels, and the folds saw fewer than the model.
    fraction = 1 - max(1 / FOLDS, np.count_nonzero(held.counts) / max(len(right), 1))

    def beta(error: Any) -> tuple[float, float]:
        return float(worth * (1 - error) + 2 * hunch), float(worth * error + 2 * (1 - hunch))

    hunch = float(np.clip(hunch, 0.25, 0.75))
    wins, losses = beta(error * fraction**0.25)
    # Where the classes overlap, more labels do not help at all, so the low end counts on no gain.
    low, high = betaincinv(*beta(error), 0.05), betaincinv(*beta(error * fraction**0.35), 0.95)
    return float(wins / (wins + losses)), float(low), float(high)
