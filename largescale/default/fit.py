"""The default model's fit, in memory: from the top level and the labels to a rule for every row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.default.anchors import Anchors, LinkedRows, attach_labels, widened
from largescale.default.class_prior import ClassPrior, refined_prior
from largescale.default.cross_validation import CheckedExperts, cross_validate
from largescale.default.estimate import Interval, estimate_accuracy
from largescale.default.evidence import ForestEvidence, RegressionEvidence, log_ratio
from largescale.default.experts import FOREST
from largescale.default.extension import extend
from largescale.default.first_guess import STARTING, first_evidence
from largescale.default.forest import grow_forest
from largescale.default.labelled import LabelledNodes
from largescale.default.outliers import unlabelled_crowds
from largescale.default.predictor import HandDown, Scorer
from largescale.default.probabilities import odds, softmax
from largescale.default.reach import Reach, find_reach
from largescale.default.ridge import kernel_ridge
from largescale.default.stacking import Stack, combine, cross_fitted, fit_stack
from largescale.default.usual_weights import usual_weights
from largescale.graph.coarsening import Groups
from largescale.graph.interpolation import Interpolation
from largescale.linalg.projection import product
from largescale.neighbours.lists import list_matrix

#: An anchor keeps its votes for this many classes. The others count as the floor.
KEPT_CLASSES, VOTE_FLOOR = 16, 1e-5
#: Under the logarithm of the forest's votes, which are coarse.
FOREST_FLOOR = 0.05
#: The estimate averages over as many sampled rows as have this many scores, and at least so many rows.
SAMPLE_SCORES, LEAST_SAMPLE = 100_000, 2000
#: The share of labels that are taken to be wrong before any is checked.
MISLABELLED = 0.05
#: The weight of kernel ridge as the only expert, before held-out labels adjust it.
BASELINE_WEIGHT = 1.5


@dataclass(frozen=True)
class FitSettings:
    class_prior: Array | None = None
    given_graph: bool = False
    #: For a table of mixed units, the principal axes, which lead back to its columns.
    table_axes: Array | None = None
    #: Bounds each solve on the graph.
    max_iter: int = 1000
    seed: int = 0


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
    top: Groups, labelled: LinkedRows, codes: Array, n_classes: int, sample: LinkedRows, settings: FitSettings
) -> AnchorFit:
    """`labelled` are the rows that have these `codes`, and `sample` are unlabelled rows in random order."""
    order = np.random.default_rng(settings.seed).permutation(len(codes))
    labelled, sample = labelled.only(order), sample.only(slice(max(SAMPLE_SCORES // n_classes, LEAST_SAMPLE)))
    everywhere, nodes = attach_labels(top, labelled)
    reach = _reach(
        top, everywhere, LabelledNodes(nodes, codes[order].astype(np.int64), n_classes), labelled, settings
    )

    # Anchors that no label is like take no part, so they distort neither the class shares nor the others.
    known = reach.novelty <= 0.5
    known[nodes] = True
    anchors = everywhere if known.all() else everywhere.only(known)
    labels = LabelledNodes(np.cumsum(known)[nodes] - 1, codes[order].astype(np.int64), n_classes)
    labelled = LinkedRows(labelled.features, _among(widened(labelled.links, len(known)), known, labels.nodes))
    checks = cross_validate(
        anchors,
        labels,
        labelled,
        settings.class_prior,
        settings.given_graph,
        settings.max_iter,
        settings.seed,
    )
    if settings.table_axes is not None:
        checks = _with_forest(checks, labelled, labels, settings.table_axes, settings.seed)

    opinions, checked = checks.opinions, checks.folds >= 0
    held = labels.only(checked)
    usual = usual_weights(opinions.names, opinions.leakage, settings.table_axes is not None)
    stack = fit_stack(checks.evidence, held.codes, checks.prior.sampled, usual)
    scores = cross_fitted(checks.evidence, held.codes, checks.folds[checked], checks.prior.sampled, usual)
    scorer, prior = _scorer(checks, stack, anchors, labels, settings)
    scorer = replace(
        scorer, votes=_votes_everywhere(scorer.votes, everywhere, known, opinions.projection, settings.seed)
    )

    trial = (
        sample
        if len(sample.features)
        else LinkedRows(
            labelled.features, sparse.eye_array(len(known), format="csr", dtype=np.float32)[nodes]
        )
    )
    trial = LinkedRows(trial.features, widened(trial.links, len(known)))
    hand_down = HandDown(
        scorer, extend(scorer, everywhere.features, opinions.projection, reach, nodes, trial, settings.seed)
    )
    probabilities, novelty = hand_down.parts(trial)

    def estimate(held_scores: Array, held_noise: float, probabilities: Array) -> Interval:
        delivered = (1 - held_noise) * softmax(held_scores + np.log(prior.shares)) + held_noise * prior.shares
        right, weights = delivered.argmax(axis=1) == held.codes, (prior.shares / prior.sampled)[held.codes]
        return estimate_accuracy(
            delivered.max(axis=1), right, weights, labels.counts, probabilities.max(axis=1), novelty
        )

    alone = checks.baseline_evidence, held.codes
    baseline = fit_stack(*alone, labels.shares, np.array([BASELINE_WEIGHT]), with_offsets=False)
    ridge = RegressionEvidence(kernel_ridge(anchors.features, anchors.variance, labels), labels.shares)
    baseline = replace(baseline, offsets=np.log(labels.shares / prior.shares))

    doubt, alternative = np.zeros(len(codes), np.float32), np.array(codes, np.int64)
    doubt[order[checked]], alternative[order[checked]] = _doubts(scores, held, prior)
    choices = {
        "class shares": "given" if settings.class_prior is not None else _describe(prior.shares),
        "blend": dict(
            zip(opinions.names, (stack.weights / stack.weights.sum()).round(2).tolist(), strict=True)
        ),
        "labels used to check": len(held),
        "anchors": len(everywhere),
    }
    return AnchorFit(
        hand_down,
        estimate(scores, stack.noise, probabilities),
        estimate(
            baseline.scores(alone[0]),
            baseline.noise,
            baseline.probabilities(ridge(trial.features)[None], prior.shares),
        ),
        choices,
        doubt,
        alternative,
        everywhere.effort.n_iter,
        everywhere.effort.converged,
    )


def _reach(
    top: Groups, anchors: Anchors, labels: LabelledNodes, labelled: LinkedRows, settings: FitSettings
) -> Reach:
    guess = combine(STARTING, first_evidence(anchors, labels, labels.shares, settings.max_iter)).argmax(
        axis=1
    )
    crowded = np.zeros(len(anchors), np.float32)
    # The rows of a crowd are linked to its group alone.
    holds_label = np.isin(np.arange(len(top.sizes)), labelled.links.indices[labelled.links.data > 0.999])
    crowded[: len(top.sizes)] = unlabelled_crowds(
        top.sizes - top.masses, holds_label, top.sizes.sum(), len(labels)
    )
    return find_reach(anchors, labels, guess, crowded)


def _among(links: sparse.csr_array, known: Array, own: Array) -> sparse.csr_array:
    """The labelled rows' links to the `known` anchors alone. A row that has none is linked to its `own`."""
    if known.all():
        return links
    links = links[:, known] + list_matrix(own[:, None], np.full((len(own), 1), 1e-6, np.float32), known.sum())
    return (sparse.diags_array(1 / links.sum(axis=1)) @ links).tocsr()


def _with_forest(
    checks: CheckedExperts, labelled: LinkedRows, labels: LabelledNodes, axes: Array, seed: int
) -> CheckedExperts:
    """The forest needs no folds: each label is held out of a third of its trees."""
    forest, votes = grow_forest(labelled.features, labels.codes, labels.n_classes, axes, seed)
    expert, held = ForestEvidence(forest, checks.prior.sampled, FOREST_FLOOR), votes[checks.folds >= 0]
    opinions = replace(checks.opinions, of_features={**checks.opinions.of_features, FOREST: expert})
    evidence = np.concatenate([checks.evidence, log_ratio(held, expert.shares, expert.floor)[None]])
    return replace(checks, opinions=opinions, evidence=evidence)


def _scorer(
    checks: CheckedExperts, stack: Stack, anchors: Anchors, labels: LabelledNodes, settings: FitSettings
) -> tuple[Scorer, ClassPrior]:
    """The stack as one rule, with the offsets that give the classes their shares; and those shares."""
    at_anchors, experts = checks.opinions.at_anchors.values(), list(checks.opinions.of_features.values())
    voting, others = np.split(stack.weights.astype(np.float32), [len(at_anchors)])
    votes = softmax(
        sum(weight / voting.sum() * evidence for weight, evidence in zip(voting, at_anchors, strict=True))
    )
    scores = voting.sum() * np.log(votes + np.float32(VOTE_FLOOR)) + stack.offsets
    for weight, expert in zip(others, experts, strict=True):
        scores += weight * expert(anchors.features)
    prior = (
        checks.prior
        if settings.class_prior is not None
        else refined_prior(checks.prior, scores, anchors.masses, labels)
    )
    offsets = stack.offsets + np.log(prior.factors(odds(scores), anchors.masses))

    c = labels.n_classes
    top = np.argpartition(votes, max(c - KEPT_CLASSES, 0), axis=1)[:, -KEPT_CLASSES:]
    kept = list_matrix(top, np.take_along_axis(votes, top, axis=1), c)
    weights = np.r_[voting.sum(), others]
    return Scorer(kept, np.full(c, VOTE_FLOOR), experts, weights, offsets, stack.noise, prior.shares), prior


def _votes_everywhere(
    votes: sparse.csr_array, anchors: Anchors, known: Array, projection: Array, seed: int
) -> sparse.csr_array:
    """The votes of the `known` anchors, and for the others what a new row in their place would get."""
    if known.all():
        return votes
    points = product(anchors.features, projection)
    others = Interpolation.build(points[known], seed)(points[~known]) @ votes
    return sparse.vstack([votes, others], format="csr")[np.argsort(np.argsort(~known, kind="stable"))]


def _doubts(scores: Array, held: LabelledNodes, prior: ClassPrior) -> tuple[Array, Array]:
    """The chance that each held-out label is wrong, by Bayes' rule, and the likeliest class."""
    probabilities = softmax(scores + np.log(prior.sampled))
    by_mistake, own = MISLABELLED / held.n_classes, probabilities[np.arange(len(held)), held.codes]
    return by_mistake / (by_mistake + (1 - MISLABELLED) * own), probabilities.argmax(axis=1)


def _describe(shares: Array) -> str:
    ratio = shares.max() / shares.min()
    return "about even" if ratio < 1.25 else f"uneven: the largest is about {ratio:.1f} times the smallest"
