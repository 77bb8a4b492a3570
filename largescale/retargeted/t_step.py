"""The T step: with the scores R = XW + b fixed, minimise ‖R − T‖² over the targets T that a model allows.

For a row of class y:

    LSR      t = the zero-one row of y
    DLSR     t_y ≥ 1, and t_j ≤ 0 for the other classes
    ReLSR    t_y − t_j ≥ 1 for the other classes

The loss of a model is the squared distance from the scores to its set of allowed targets. That is convex
and piecewise quadratic, so a rule gives both the targets and the curvature of the current piece.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from largescale.blocks import Array, one_hot


class Targets(NamedTuple):
    values: Array
    #: Maps a change in the scores to the change in scores − targets.
    curvature: Callable[[Array], Array]


TargetRule = Callable[[Array, Array], Targets]


def fixed_targets(scores: Array, labels: Array) -> Targets:
    """LSR: zero-one targets."""
    return Targets(one_hot(labels, scores.shape[1]), lambda change: change)


def dragged_targets(scores: Array, labels: Array) -> Targets:
    """DLSR: at least 1 for the row's class and at most 0 for the others."""
    zero_one = one_hot(labels, scores.shape[1])
    held = (2 * zero_one - 1) * (scores - zero_one) <= 0
    return Targets(np.where(held, zero_one, scores), lambda change: change * held)


def margin_targets(scores: Array, labels: Array) -> Targets:
    """ReLSR: the row's class leads every other by at least 1.

    With the shortfalls v_j = 1 + r_j − r_y, the targets are t_y = r_y + Δ and t_j = r_j + min(Δ − v_j, 0).
    The lift Δ solves Δ = Σ max(v_j − Δ, 0), so Δ = max over k of (the sum of the k largest v) / (k + 1).
    """
    n, c = scores.shape
    own = np.arange(n), labels
    shortfall = 1 + scores - scores[own][:, None]
    shortfall[own] = -np.inf
    largest_first = np.sort(shortfall, axis=1)[:, :0:-1]
    lift = (np.cumsum(largest_first, axis=1) / np.arange(2, c + 1)).max(axis=1, initial=0)[:, None]
    values = scores + np.minimum(lift - shortfall, 0)
    values[own] += lift[:, 0]

    # The targets of the row's class and of those at the margin move together, by their mean change.
    tied = (shortfall > lift).astype(scores.dtype)
    tied[own] = 1
    share = 1 / tied.sum(axis=1)

    def curvature(change: Array) -> Array:
        return tied * (change - (np.einsum("ij,ij->i", change, tied) * share)[:, None])

    return Targets(values, curvature)
