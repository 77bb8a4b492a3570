"""Label every anchor, after a rehearsal on held-out labels has weighed the experts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.default.assessment import Interval, accuracy_interval, relative_error
from largescale.default.blend import combine
from largescale.default.experts import EXPERTS, consult, hedged, weigh_experts
from largescale.default.given import Given
from largescale.default.predictor import AnchorPredictor
from largescale.default.rehearsal import LabelledGraph, rehearse
from largescale.default.shares import balanced, softmax
from largescale.neighbours.lists import Neighbours

MAX_ITER = 300


@dataclass(frozen=True)
class AnchorFit:
    probabilities: Array
    predictor: AnchorPredictor
    #: The estimated accuracy on unlabelled rows, and the ends of its 90% interval.
    accuracy: Interval
    #: The same for a model that sees the labelled rows alone.
    baseline_accuracy: Interval
    choices: dict[str, Any]
    #: Per labelled row: higher when the given label is more likely wrong, and the class that others suggest.
    label_doubt: Array
    label_alternative: Array
    n_iter: int
    converged: bool


def fit_anchors(
    features: Array,
    indices: Array,
    distances: Array,
    labels: Array,
    labelled_rows: Array,
    n_classes: int,
    *,
    class_prior: Array | None = None,
    max_iter: int | None = None,
    seed: int = 0,
) -> AnchorFit:
    """Label the anchors from their neighbour lists and the `labels` of `labelled_rows`.

    `max_iter` bounds each solve on the graph.
    """
    max_iter = MAX_ITER if max_iter is None else max_iter
    order = np.random.default_rng(seed).permutation(len(labels))
    given = Given(np.asarray(labelled_rows, np.int64)[order], np.asarray(labels, np.int64)[order], n_classes)
    whole = LabelledGraph.of(
        np.require(features, np.float32, ["C", "W"]), Neighbours(indices, distances), given
    )
    rehearsal = rehearse(whole, class_prior, max_iter, seed)
    held, shares = given.only(rehearsal.checked), rehearsal.shares

    opinions = consult(whole.features, whole.weights, given, whole.overall(shares), max_iter, seed)
    blend = weigh_experts(rehearsal.evidence, held, opinions.cohesion)
    probabilities = balanced(combine(blend.weights, opinions.evidence), whole.overall(shares))
    scores = combine(blend.weights, rehearsal.evidence)
    error = relative_error(scores.argmax(axis=1), held)
    probabilities = hedged(blend.soften(probabilities, shares), opinions.evidence, given, shares, error)
    projection, n_iter, converged = opinions.projection, opinions.n_iter, opinions.converged
    del opinions

    rehearsed = blend.soften(softmax(scores + np.log(shares)), shares)
    right = hedged(rehearsed, rehearsal.evidence, given, shares, error).argmax(axis=1) == held.labels
    hunch = float(probabilities.max(axis=1).mean())
    doubt, alternative = np.zeros(len(labels), np.float32), np.array(labels, np.int64)
    doubt[order[rehearsal.checked]], alternative[order[rehearsal.checked]] = _doubts(scores, held)
    parts = (blend.weights / blend.weights.sum()).round(2).tolist()
    choices = {
        "class shares": "given" if class_prior is not None else _describe(shares),
        "blend": dict(zip(EXPERTS, parts, strict=True)),
        "labels used to check": len(held.labels),
    }
    return AnchorFit(
        probabilities,
        AnchorPredictor.build(whole.features, projection, probabilities, seed),
        accuracy_interval(right, held, shares, hunch),
        accuracy_interval(rehearsal.baseline == held.labels, held, shares, 0.5),
        choices,
        doubt,
        alternative,
        n_iter,
        converged,
    )


def _doubts(scores: Array, held: Given) -> tuple[Array, Array]:
    """The chance that each held-out label is wrong if one in twenty is, and the likeliest class."""
    probabilities = softmax(scores + np.log(held.shares))
    by_mistake = 0.05 / held.n_classes
    own = probabilities[np.arange(len(scores)), held.labels]
    return by_mistake / (by_mistake + 0.95 * own), probabilities.argmax(axis=1)


def _describe(shares: Array) -> str:
    ratio = shares.max() / shares.min()
    return "about even" if ratio < 1.25 else f"uneven: the largest is about {ratio:.1f} times the smallest"
