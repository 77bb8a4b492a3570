"""The default model's fit, in memory: from the top level and the labels to a rule for every row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.default.anchors import LinkedRows, attach_labels, own_links, widened
from largescale.default.assessment import HeldScores, baseline, doubts
from largescale.default.class_prior import refined_prior
from largescale.default.cross_validation import FitSettings, cross_validate
from largescale.default.estimate import Interval
from largescale.default.extension import extend
from largescale.default.first_guess import rough_classes
from largescale.default.labelled import LabelledNodes, counted_labels
from largescale.default.outliers import unlabelled_crowds
from largescale.default.predictor import HandDown
from largescale.default.probabilities import odds
from largescale.default.reach import find_reach
from largescale.default.scorer import Scorer
from largescale.default.stacking import cross_fitted, fit_stack
from largescale.default.usual_weights import usual_weights
from largescale.graph.coarsening import Groups

#: The estimate averages over as many sampled rows as have this many scores, and at least so many rows.
SAMPLE_SCORES, LEAST_SAMPLE = 100_000, 2000
#: Classes are called even while the largest is less than this many times the smallest.
ABOUT_EVEN = 1.25


@dataclass(frozen=True)
class AnchorFit:
    hand_down: HandDown
    accuracy: Interval
    #: The same for kernel ridge on the labelled rows alone.
    baseline_accuracy: Interval
    choices: dict[str, Any]
    #: For each label: the chance that it is wrong, and the class that the other labels suggest.
    label_doubt: Array
    label_alternative: Array
    #: The most iterations that a solve on the graph took, and whether all of them converged.
    n_iter: int
    converged: bool


def fit_anchors(
    top: Groups,
    labelled: LinkedRows,
    codes: Array,
    at_random: Array,
    sample: LinkedRows,
    settings: FitSettings,
) -> AnchorFit:
    """`labelled` are the rows that have these `codes`; some may be known to have been drawn `at_random`.

    `sample` are unlabelled rows in random order.
    """
    c, (counted, stand_ins) = int(codes.max()) + 1, counted_labels(labelled.features, codes, sample.features)
    order = np.random.default_rng(settings.seed).permutation(len(counted))
    labelled, codes, at_random = (
        labelled.only(counted[order]),
        codes[counted[order]],
        at_random[counted[order]],
    )
    everywhere, nodes = attach_labels(top, labelled)
    labels = LabelledNodes(nodes, codes.astype(np.int64), c)

    # Anchors that no label is like weigh nothing, so they distort neither the class shares nor the others.
    # They stay in the graph: without them, the rows behind would be cut off from their labels.
    guess = rough_classes(everywhere, labels, settings.max_iter)
    reach = find_reach(everywhere, labels, guess, unlabelled_crowds(top, labelled.links, len(everywhere)))
    known = reach.novelty <= 0.5
    known[nodes] = True
    anchors = replace(everywhere, masses=everywhere.masses * known)

    checks = cross_validate(
        anchors, labels, LinkedRows(labelled.features, widened(labelled.links, len(known))), settings
    )
    opinions, prior = checks.opinions, checks.prior
    usual = usual_weights(opinions.names, opinions.leakage, settings.table_axes is not None, len(labels) / c)
    held_codes = labels.codes[checks.checked]
    stacking = checks.evidence, held_codes, prior.sampled, usual
    stack = fit_stack(*stacking)
    ours = HeldScores(checks.checked, cross_fitted(*stacking), stack.noise)

    scorer = Scorer.of(opinions, stack)
    scores = scorer.scores(LinkedRows(anchors.features, own_links(np.arange(len(anchors)), len(anchors))))
    if settings.class_prior is None:
        prior = refined_prior(prior, scores, anchors.masses, labels, ours.scores.argmax(axis=1) == held_codes)
    offsets = stack.offsets + np.log(prior.factors(odds(scores), anchors.masses))
    scorer = replace(scorer, offsets=offsets, shares=prior.shares).extended(
        everywhere, known, opinions.projection, settings.seed
    )

    sample = sample.only(slice(max(SAMPLE_SCORES // c, LEAST_SAMPLE)))
    if not len(sample.features):
        sample = LinkedRows(labelled.features, own_links(nodes, len(known)))
    sample = LinkedRows(sample.features, widened(sample.links, len(known)))
    masses = np.r_[top.masses, np.ones(len(everywhere) - len(top.masses))]
    predictor = extend(
        scorer, everywhere.features, masses, opinions.projection, reach, nodes, sample, settings.seed
    )
    hand_down = HandDown(scorer, predictor, not settings.given_graph)

    probabilities, novelty = hand_down.parts(sample)
    alone, probabilities_alone = baseline(anchors, labels, prior, sample.features)
    doubt, alternative = (
        values[np.argsort(order)[stand_ins]] for values in doubts(labels, prior, alone, ours)
    )
    choices = {
        "class shares": "given" if settings.class_prior is not None else _describe(prior.shares),
        "blend": dict(
            zip(opinions.names, (stack.weights / stack.weights.sum()).round(2).tolist(), strict=True)
        ),
        "labels used to check": int(checks.checked.sum()),
        "anchors": len(everywhere),
    }
    return AnchorFit(
        hand_down,
        ours.accuracy(labels, prior, at_random, probabilities, novelty),
        alone.accuracy(labels, prior, at_random, probabilities_alone, novelty),
        choices,
        doubt,
        alternative,
        everywhere.effort.n_iter,
        everywhere.effort.converged,
    )


def _describe(shares: Array) -> str:
    ratio = shares.max() / shares.min()
    return (
        "about even" if ratio < ABOUT_EVEN else f"uneven: the largest is about {ratio:.1f} times the smallest"
    )
