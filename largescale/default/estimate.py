"""The estimated accuracy, which holds however the labels were chosen.

Whatever made someone pick a row, its held-out label tells how often a row of that confidence c is right.
So we fit P(right) = σ(a + b·logit c) to the held-out labels, and average it over the unlabelled rows.
"""

from dataclasses import dataclass, replace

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
MODEL_VARIANCE, MODEL_VARIANCE_BY_CLASS = 0.55, 1.6
#: A row that was picked for being hard is harder than its confidence says. Such labels show by a mean
#: log odds below that of the rows, and are handicapped by this part of the gap, give or take so much.
HANDICAP, HANDICAP_SPREAD = 0.5, 0.25
#: The gap that holding out labels, and chance, would give by themselves.
USUAL_GAP = 0.15
#: Estimated shares may be the model's own mistake, so the calibration moves this far to that of even ones.
TOWARDS_EVEN = 0.3, 0.7
#: Unknown rows that lie among known ones go unnoticed, so novelty falls short by a lognormal factor.
HIDDEN = 0.3, 0.35
#: The share of the unknown rows that are wrong has this beta distribution: mostly all, or else few.
NOVEL_ERROR = 0.5, 0.35
#: Confidences are counted in these bins of log odds.
BINS = np.linspace(-7, 7, 57)
#: The levels of novelty over which a draw may take rows to be unknown.
LEVELS = (np.arange(40) + 0.5) / 40
DRAWS = 4000


@dataclass(frozen=True)
class HeldOut:
    """What the model made of each label that it had not seen."""

    confidence: Array
    right: Array
    #: Each label's class's share of the rows over its share of the draws.
    weights: Array
    #: Whether a sheet records that the label's row was drawn at random.
    at_random: Array
    #: Whether the weights rest on shares that the model itself estimated.
    shares_in_doubt: bool = False


def _log_odds(confidence: Array) -> Array:
    return np.clip(logit(confidence.astype(np.float64).clip(0, 1)), BINS[0], BINS[-1])


def _bins_of(log_odds: Array) -> Array:
    return np.rint(np.interp(log_odds, BINS, np.arange(len(BINS)))).astype(np.intp)


def _counted(bins: Array, weights: Array) -> Array:
    return np.bincount(bins, weights, len(BINS))


def _calibrations(held: HeldOut, handicap: float, rng: np.random.Generator) -> Array:
    """Draws from the posterior of a + b·BINS, which is worked out on a grid."""
    shifts, slopes = (
        grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(-4, 4, 161), np.linspace(0, 2, 21))
    )
    curves, bins = shifts + slopes * BINS, _bins_of(_log_odds(held.confidence))
    log_posterior = -((shifts / SHIFT_SPREAD) ** 2 + ((slopes - SLOPE) / SLOPE_SPREAD) ** 2)[:, 0] / 2
    # Unequal weights are worth fewer labels.
    weights = held.weights * held.weights.sum() / (held.weights @ held.weights or 1)
    for among, offset in (held.at_random, 0), (~held.at_random, handicap):
        for outcome, sign in (held.right, 1), (~held.right, -1):
            met = np.flatnonzero(counts := _counted(bins, weights * (among & outcome)))
            log_posterior += log_expit(sign * (curves[:, met] - offset)) @ counts[met]
    return curves[rng.choice(len(curves), DRAWS, p=softmax(log_posterior))]


def estimate_accuracy(held: HeldOut, counts: Array, confidence: Array, novelty: Array) -> Interval:
    """For rows of this `confidence` and `novelty`, from `counts` labels of each class.

    No label tells how often novel rows are right. It may be never, as for a class that has no label, or as
    often as their confidence says, as for a shifted batch.
    """
    rng, log_odds, picked, gap = np.random.default_rng(0), _log_odds(confidence), ~held.at_random, 0.0
    if picked.any() and not chosen_by_class(counts):
        theirs = _log_odds(held.confidence[picked])
        gap = max(np.average(log_odds, weights=1.001 - novelty) - theirs.mean() - USUAL_GAP, 0)
    variance = (MODEL_VARIANCE_BY_CLASS if chosen_by_class(counts) else MODEL_VARIANCE) / (1 + counts.mean())
    spread = np.sqrt(variance + (HANDICAP_SPREAD * gap) ** 2)
    curves = _calibrations(held, HANDICAP * gap, rng)
    if held.shares_in_doubt:
        even = _calibrations(replace(held, weights=np.ones(len(held.right))), 0, rng)
        curves += rng.beta(*TOWARDS_EVEN, (DRAWS, 1)) * (even - curves)
    chances = expit(curves + rng.normal(0, spread, (DRAWS, 1)))

    bins = _bins_of(log_odds)
    every = chances @ _counted(bins, np.ones(len(novelty)))
    # Rows are unknown together or not at all: each draw takes those whose novelty is over a random level.
    over = np.array([_counted(bins, novelty > level) for level in LEVELS])
    novel = (chances * over[rng.integers(len(LEVELS), size=DRAWS)]).sum(axis=1)
    lost = rng.beta(*NOVEL_ERROR, DRAWS) * np.minimum(novel * rng.lognormal(*HIDDEN, DRAWS), every)
    accuracies = (every - lost) / len(confidence)
    low, high = np.quantile(accuracies, [0.05, 0.95]).tolist()
    return float(np.clip(accuracies.mean(), low, high)), low, high
