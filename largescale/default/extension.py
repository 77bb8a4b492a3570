"""Extending a fit from the anchors to the rows that are not in the graph."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from largescale.blocks import Array
from largescale.default.anchors import LinkedRows
from largescale.default.outliers import NEAREST, fence_of, gaps, isolation
from largescale.default.predictor import AnchorPredictor, NoveltyModel
from largescale.default.probabilities import softmax
from largescale.default.reach import Reach
from largescale.default.scorer import Scorer
from largescale.default.stacking import fit_stack
from largescale.graph.interpolation import Interpolation
from largescale.linalg.projection import product
from largescale.neighbours.copies import distinct_rows
from largescale.neighbours.lists import Neighbours

#: The training rows that stand in for new ones.
TRIAL_ROWS = 2000
#: The mean of up to this many rows lies much nearer to each of them than to a new row.
SMALL_GROUP = 4


def _nearest_others(interpolation: Interpolation, points: Array, is_small: Array) -> Neighbours:
    """The anchors nearest to some training rows. A small nearest one is mostly the row, and is left out."""
    nearest = interpolation.index.query(points, min(interpolation.n_links + 1, len(is_small)))
    first = nearest.indices[:, 0]
    return nearest.without(np.where(is_small[first], first, -2))


def extend(
    scorer: Scorer,
    features: Array,
    masses: Array,
    projection: Array,
    reach: Reach,
    labelled: Array,
    trial: LinkedRows,
    seed: int,
) -> AnchorPredictor:
    """A predictor that imitates `scorer` on the `trial` rows, linked to the anchors by their features alone.

    The anchors' votes are then worth less, and next to nothing if they came from a graph unlike the features.
    The anchors have these `features`, and stand for `masses` distinct rows.
    """
    points, trial = product(features, projection), trial.only(distinct_rows(trial.features)[0][:TRIAL_ROWS])
    interpolation, trial_points = Interpolation.build(points, seed), product(trial.features, projection)
    nearest = _nearest_others(interpolation, trial_points, masses <= SMALL_GROUP)
    links = interpolation.weights(trial_points, nearest)

    # Classes drawn from the probabilities pass their calibration on.
    cumulative = replace(scorer, noise=0.0).probabilities(trial).cumsum(axis=1)[:, :-1]
    drawn = (cumulative < np.random.default_rng(seed).random((len(cumulative), 1))).sum(axis=1)
    evidence, shares = (
        np.stack(scorer.evidence(LinkedRows(trial.features, links))),
        softmax(scorer.offsets[None])[0],
    )
    stack = fit_stack(evidence, drawn, shares, scorer.weights, with_offsets=False)
    imitation = replace(scorer, weights=stack.weights, noise=1 - (1 - scorer.noise) * (1 - stack.noise))

    around = interpolation.index.self_query(min(interpolation.n_links, len(points) - 1))
    own_gaps = gaps(around)
    local_gaps, typical = own_gaps[around.indices].mean(axis=1), float(np.median(own_gaps)) or 1.0
    fence, softness = fence_of(isolation(gaps(nearest), links @ local_gaps, typical))
    outlying = np.maximum(expit((isolation(own_gaps, local_gaps, typical) - fence) / softness), reach.crowded)
    outlying[labelled], local_gaps[labelled] = 0, np.maximum(local_gaps, own_gaps)[labelled]
    at_anchors = np.stack([reach.values, outlying, local_gaps], axis=1, dtype=np.float32)
    novelty = NoveltyModel(reach.curve, at_anchors, typical, NEAREST, fence, softness)
    return AnchorPredictor(projection, interpolation, imitation, novelty)
