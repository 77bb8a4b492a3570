"""The estimated accuracy, which holds however the labels were chosen.

Whatever made someone pick a row, its held-out label tells how often a row of that confidence c is right.
So we fit P(right) = σ(a + b·logit c) to the held-out labels, and average it over the unlabelled rows.
"""

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from largescale.blocks import Array
from largescale.default.class_prior import chosen_by_class

#: An estimate, and the ends of its 90% interval.
Interval = tuple[float, float, float]

#: The prior of the calibration: a ~ N(0, SHIFT_SPREAD²) and b ~ N(SLOPE, SLOPE_SPREAD²).
SHIFT_SPREAD, SLOPE, SLOPE_SPREAD = 0.9, 0.85, 0.3
#: The variance, in log odds, between a fold's model and the delivered one, times the labels per class. It is
#: larger where the labels were chosen by class, since the classes' sizes are then in doubt too.
MODEL_VARIANCE, MODEL_VARIANCE_BY_CLASS = 0.3, 1.2
#: Confidences are counted in these bins of log odds.
BINS = np.linspace(-7, 7, 57)
#: Unknown rows that lie among known ones go unnoticed, so novelty falls short by a lognormal factor.
HIDDEN = 0.2, 0.3
#: The share of the unknown rows that are wrong has this beta distribution: mostly all, or else few.
NOVEL_ERROR = 0.5, 0.35
DRAWS = 4000


def _counted(confidence: Array, weights: Array) -> Array:
    places = np.interp(logit(np.clip(confidence, 1e-6, 1 - 1e-6)), BINS, np.arange(len(BINS)))
    return np.bincount(np.rint(places).astype(np.intp), weights, len(BINS))


def estimate_accuracy(
    held_confidence: Array, right: Array, weights: Array, counts: Array, confidence: Array, novelty: Array
) -> Interval:
    """From held-out labels with these `weights`, for rows of this `confidence` and `novelty`.

    `counts` holds the number of labels in each class.

    No label tells how often novel rows are right. It may be never, as for a class that has no label, or as
    often as their confidence says, as for a shifted batch.
    """
    if len(right):
        # Unequal weights are worth fewer labels.
        weights = weights * weights.sum() / (weights @ weights)
    shifts, slopes = (
        grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(-4, 4, 161), np.linspace(0, 2, 41))
    )
    log_odds = shifts + slopes * BINS
    log_posterior = log_expit(log_odds) @ _counted(held_confidence, weights * right)
    log_posterior += log_expit(-log_odds) @ _counted(held_confidence, weights * ~right)
    log_posterior -= ((shifts / SHIFT_SPREAD) ** 2 + ((slopes - SLOPE) / SLOPE_SPREAD) ** 2)[:, 0] / 2

    rng = np.random.default_rng(0)
    drawn = log_odds[rng.choice(len(log_odds), DRAWS, p=softmax(log_posterior))]
    variance = (MODEL_VARIANCE_BY_CLASS if chosen_by_class(counts) else MODEL_VARIANCE) / (1 + counts.mean())
    chances = expit(drawn + rng.normal(0, np.sqrt(variance), (DRAWS, 1)))
    known, novel = (chances @ _counted(confidence, part) for part in (1 - novelty, novelty))
    doubtful = np.minimum(novel * rng.lognormal(*HIDDEN, DRAWS), known + novel)
    accuracies = (known + novel - rng.beta(*NOVEL_ERROR, DRAWS) * doubtful) / len(confidence)
    low, high = np.quantile(accuracies, [0.05, 0.95])
    return float(np.clip(accuracies.mean(), low, high)), float(low), float(high)
