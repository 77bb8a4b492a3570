"""From a uniform sample of checked rows, the confidence above which a run's labels reach a given precision.

A threshold keeps M rows, of which m were checked and k found wrong. If it falls short of precision p, at
least K = M − ⌈pM⌉ + 1 of its rows are wrong, so its p-value is P(Hypergeometric(M, K, m) ≤ k). Thresholds
are tested from the surest rows down, by the fallback procedure: RISK is shared among a few starting points,
a test that passes hands its level to the next, and one that fails loses it. So the chance of passing any
threshold that falls short is at most RISK, and an early unlucky error costs only one start's share.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from largescale.blocks import Array

#: The chance that a promise is broken, or that an interval misses.
RISK = 0.1
#: The shares of the rows that the tested thresholds keep. They do not depend on what the audit found.
SHARES = np.arange(1, 101) / 100
#: Half of RISK starts at this share, a quarter at half of it, and so on. A later start has more checks
#: behind it, and an earlier one serves a model that is precise on fewer rows.
LAST_START = 0.64
#: A start must expect this many times the checks with which a faultless sample would just pass.
START_MARGIN = 1.1
#: The search for an audit that is large enough grows it by this factor.
GROWTH = 1.1


def _thresholds() -> Array:
    """Short decimals from 1 down to 0, closer together near both ends, where confidences crowd.

    None lies above its nearest float32, so each keeps the same rows whether confidences are compared in
    float32, in float64 or as printed.
    """
    ends = [np.r_[0:1000, scale - 1000 : scale] / scale for scale in (10**5, 10**6, 10**7)]
    values = np.unique(np.concatenate([np.arange(10_001) / 10_000, *ends]))[::-1]
    return values[values <= values.astype(np.float32)]


THRESHOLDS = _thresholds()


@dataclass(frozen=True)
class Tally:
    """For each of THRESHOLDS: the rows at or above it, the checked ones among them, and the wrong ones."""

    rows: Array
    checked: Array
    wrong: Array

    @staticmethod
    def count(confidence: Array) -> Array:
        """How many of these confidences are at or above each threshold."""
        return len(confidence) - np.searchsorted(np.sort(confidence), THRESHOLDS)

    def keeping(self, shares: Array) -> Array:
        """The position of the highest threshold that keeps each share of the rows. Ties stay together."""
        return np.searchsorted(self.rows, np.ceil(np.round(shares * self.rows[-1], 6)))


class Promise(NamedTuple):
    threshold: float = math.inf
    #: How many rows are at or above it.
    accepted: int = 0


def exact_interval(right: int, checked: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share."""
    wrong = checked - right
    low = betaincinv(right, wrong + 1, RISK / 2) if right else 0
    high = betaincinv(right + 1, wrong, 1 - RISK / 2) if wrong else 1
    return float(low), float(high)


def _starts(n_checked: int, precision: float) -> tuple[Array, Array]:
    """The shares of the rows at which testing starts, and the part of RISK that each gets."""
    halves = 0.5 ** np.arange(int(math.log2(LAST_START / SHARES[0])) + 1)
    needed = START_MARGIN * np.log(RISK * halves) / math.log(precision)
    if not len(halves := halves[n_checked * LAST_START * halves >= needed]):
        return np.array([min(needed[0] / n_checked, 1)]), np.array([RISK])
    return LAST_START * halves, RISK * np.append(halves[1:], halves[-1])


def promise(tally: Tally, precision: float) -> Promise:
    """The lowest threshold whose rows are, with certainty 1 − RISK, at least `precision` right."""
    from scipy.stats import hypergeom

    places = np.unique(tally.keeping(SHARES))
    shares, risks = _starts(tally.checked[-1], precision)
    fresh = np.bincount(np.searchsorted(places, tally.keeping(shares)), risks, len(places))
    rows, checked, wrong = tally.rows[places], tally.checked[places], tally.wrong[places]
    too_many = np.minimum(rows - np.ceil(np.round(precision * rows, 6)) + 1, rows)
    p_values = hypergeom.cdf(wrong, rows, too_many, checked)
    found, level = Promise(), 0.0
    for place, p_value, risk in zip(places, p_values, fresh, strict=True):
        level += risk
        if p_value <= level:
            found = Promise(float(THRESHOLDS[place]), int(tally.rows[place]))
        else:
            level = 0.0
    return found


def more_checks(tally: Tally, precision: float) -> int | None:
    """About how many more checks would give a promise, if they went like these. None if no number would."""
    n_rows, n_checked = int(tally.rows[-1]), int(tally.checked[-1])
    error = np.divide(tally.wrong, tally.checked, out=np.ones(len(THRESHOLDS)), where=tally.checked > 0)
    size = n_checked
    while size < n_rows and (error[tally.keeping(SHARES)] < 1 - precision).any():
        size = min(math.ceil(size * GROWTH), n_rows)
        checked = tally.rows * size // n_rows
        if promise(Tally(tally.rows, checked, np.ceil(error * checked).astype(np.int64)), precision).accepted:
            return size - n_checked
    return None


def unevenness(tally: Tally) -> float:
    """A bound on the chance that a uniform sample's confidences stray this far from those of all the rows."""
    gap = np.abs(tally.checked / tally.checked[-1] - tally.rows / tally.rows[-1]).max()
    return 2 * math.exp(-2 * tally.checked[-1] * gap**2)  # Dvoretzky, Kiefer and Wolfowitz.
