"""The experts: ways to label every row, each right for a different kind of data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from largescale.blocks import Array, one_hot
from largescale.default.anchors import Anchors, LinkedRows
from largescale.default.class_prior import ClassPrior
from largescale.default.evidence import DiscriminantEvidence, Evidence, RegressionEvidence, log_ratio
from largescale.default.gaussians import ClassMoments, quadratic_scores
from largescale.default.labelled import LabelledNodes
from largescale.default.probabilities import odds
from largescale.default.ridge import LinearScores, kernel_ridge, linear_ridge
from largescale.graph.propagation import NormalisedGraph, search
from largescale.graph.weights import edge_weights
from largescale.linalg.threads import matmul

HARMONIC, CUT = "Laplace learning", "graph cut"
GIVEN_HARMONIC, GIVEN_CUT = "Laplace learning on your graph", "cut of your graph"
QUADRATIC, LINEAR = "quadratic discriminant", "linear discriminant"
KERNEL_RIDGE, RIDGE, FOREST = "kernel ridge", "linear ridge", "random forest"

#: Self-training starts from a guess that is made this much surer, as soft starts blur the classes together.
START_SHARPNESS = 2
#: The graph cut: the lazy steps of each round, and the power that sharpens what they leave. Long walks
#: move a boundary to its gap, and short ones then fit it closely.
CUT_STEPS, CUT_SHARPNESS = (16, 16, 16, 8, 8, 8), 3
#: Its evidence is the last round's classes after this many steps, which soften the boundaries.
CUT_SOFTENING = 3
#: The power on label spreading's say in each round, which keeps every class near its labels.
CUT_FIDELITY = 0.3
#: The cut holds the classes this much more firmly to their shares, since sharpening makes large ones grow.
CUT_FIRMNESS = 1.18
#: The label-free graph weighs this much beside that of the learned metric, which leans to the first guess.
LABEL_FREE_WEIGHT = 1.5
#: Rounds of EM, and the power on the Gaussian densities, which are far too sure in many dimensions.
QUADRATIC_ROUNDS, QUADRATIC_TEMPER = 3, 0.3
LINEAR_ROUNDS, LINEAR_TEMPER = 25, 0.5
#: Self-training stops early once less than this share of the rows changes class in a round.
SETTLED = 0.002


@dataclass(frozen=True)
class Lesson:
    """What every expert is given."""

    anchors: Anchors
    labels: LabelledNodes
    prior: ClassPrior
    max_iter: int

    @cached_property
    def targets(self) -> Array:
        return self.labels.targets(len(self.anchors))

    @property
    def floor(self) -> float:
        """A tenth of an even share, or less."""
        return 0.1 / max(self.labels.n_classes, 10)

    def evidence(self, probabilities: Array) -> Array:
        return log_ratio(probabilities, self.prior.shares, self.floor)

    def posterior(self, scores: Array) -> Array:
        return self.prior.posterior(scores, self.anchors.masses)

    def soft_labels(self, scores: Array) -> Array:
        return self.labels.impose(self.posterior(scores))

    def self_train(
        self, score: Callable[[Array], Array], soft: Array, support: Array | float, rounds: int
    ) -> Array:
        """The soft labels q after `rounds` of q ← posterior(score(q) + support)."""
        for _ in range(rounds):
            before, soft = soft, self.soft_labels(score(soft) + support)
            if np.abs(soft - before).sum() / 2 < SETTLED * len(soft):
                break
        return soft


def laplace_learning(lesson: Lesson, graph: NormalisedGraph) -> Array:
    """F = D⁻¹WF off the labels: the chance that a walk meets each class first. For classes in many pieces."""
    met = lesson.labels.impose(graph.harmonic(lesson.targets, lesson.max_iter))
    return lesson.evidence(lesson.posterior(np.log(met + np.float32(1e-6))))


def graph_cut(lesson: Lesson, graph: NormalisedGraph, spread: Array, laplace: Array) -> Array:
    """The MBO scheme, q ← (Pˢq)^sharpness·spread^fidelity, normalised. For classes parted by gaps."""
    lesson = replace(lesson, prior=replace(lesson.prior, firmness=CUT_FIRMNESS * lesson.prior.firmness))
    log_shares = np.log(lesson.prior.shares + lesson.floor, dtype=np.float32)

    # Laplace learning decides where spreading does not get to.
    soft = lesson.soft_labels(START_SHARPNESS * spread + CUT_FIDELITY * laplace)
    # The shares come back in the posterior, so on balance they favour no class.
    support = CUT_FIDELITY * spread - log_shares
    for steps in CUT_STEPS:
        soft = lesson.soft_labels(
            CUT_SHARPNESS * np.log(graph.smooth(soft, steps) + np.float32(lesson.floor)) + support
        )
    return lesson.evidence(graph.smooth(soft, CUT_SOFTENING))


def leakage(lesson: Lesson, graph: NormalisedGraph, evidence: Array) -> float:
    """How often a short walk leaves the class that this evidence gives it, as a part of what chance would.

    It is the mean over the classes by their prior, so one that has vanished or taken all counts as 1.
    """
    classes = one_hot(lesson.posterior(evidence).argmax(axis=1), lesson.labels.n_classes).astype(np.float32)
    sizes, stays = lesson.anchors.mean(classes), lesson.anchors.mean(classes * graph.smooth(classes, 2))
    cohesion = (stays - sizes**2) / (sizes * (1 - sizes) + 1e-5)
    return float(np.clip(1 - lesson.prior.shares @ cohesion, 0, 1))


def quadratic_discriminant(lesson: Lesson, projected: Anchors, soft: Array, support: Array) -> Array:
    """EM for P(x | k) = N(μₖ, Σₖ), in the learned metric. For classes of different shapes."""

    def scores(soft: Array) -> Array:
        return np.float32(QUADRATIC_TEMPER) * quadratic_scores(projected, soft)

    soft = lesson.self_train(scores, soft, support, QUADRATIC_ROUNDS - 1)
    return lesson.evidence(lesson.posterior(scores(soft)))


def linear_discriminant(lesson: Lesson, soft: Array) -> Evidence:
    """EM for P(x | k) = N(μₖ, Σ). For embeddings, and for noisy, wide or binary rows."""
    anchors = lesson.anchors

    def discriminant(soft: Array) -> LinearScores:
        return ClassMoments.of(anchors, soft).discriminant()

    fitted = discriminant(
        lesson.self_train(lambda q: discriminant(q)(anchors.features), soft, 0, LINEAR_ROUNDS - 1)
    )
    factors = lesson.prior.factors(odds(LINEAR_TEMPER * fitted(anchors.features)), anchors.masses)
    log_odds = LinearScores(LINEAR_TEMPER * fitted.slopes, LINEAR_TEMPER * fitted.offsets + np.log(factors))
    return DiscriminantEvidence(log_odds, lesson.prior.shares, lesson.floor)


@dataclass(frozen=True)
class Opinions:
    """Each expert's evidence, by name: as values at the anchors, or as a function of a row's features."""

    at_anchors: dict[str, Array]
    of_features: dict[str, Evidence]
    #: The `leakage` of each graph cut, and of the linear discriminant.
    leakage: dict[str, float]
    #: The learned metric, as a projection of the features.
    projection: Array

    @property
    def names(self) -> list[str]:
        return [*self.at_anchors, *self.of_features]

    def on(self, rows: LinkedRows) -> Array:
        """(experts, rows, classes)"""
        handed_down = [np.log(rows.links @ np.exp(values)) for values in self.at_anchors.values()]
        return np.stack([*handed_down, *(evidence(rows.features) for evidence in self.of_features.values())])


def ask_experts(lesson: Lesson, first_guess: Array, given_graph: bool, seed: int) -> Opinions:
    """Learn a metric from the scores of a `first_guess`, search the anchors in it, and ask each expert."""
    anchors, labels, sampled = lesson.anchors, lesson.labels, lesson.prior.sampled
    at_anchors, leaks = dict[str, Array](), dict[str, float]()
    if given_graph:
        at_anchors[GIVEN_HARMONIC] = laplace_learning(lesson, anchors.graph)
        at_anchors[GIVEN_CUT] = graph_cut(
            lesson, anchors.graph, first_guess / START_SHARPNESS, at_anchors[GIVEN_HARMONIC]
        )
        leaks[GIVEN_CUT] = leakage(lesson, anchors.graph, at_anchors[GIVEN_CUT])
        if not anchors.has_features:
            return Opinions(at_anchors, {}, leaks, np.eye(anchors.features.shape[1], dtype=np.float32))

    guess = lesson.soft_labels(first_guess)
    projection = ClassMoments.of(anchors, guess).metric(anchors.covariance)
    projected = anchors.projected(matmul(anchors.features, projection), projection)
    weights = edge_weights(search(projected.features, seed), projected.features)
    # A given graph has experts of its own, so that stacking can tell how good it is.
    graph = NormalisedGraph.of(
        weights if given_graph else weights + LABEL_FREE_WEIGHT * anchors.weights, anchors.effort
    )
    spread = graph.log_spread(lesson.targets, lesson.max_iter)
    at_anchors[HARMONIC] = laplace_learning(lesson, graph)
    at_anchors[CUT] = graph_cut(lesson, graph, spread, at_anchors[HARMONIC])

    kernel = RegressionEvidence(
        kernel_ridge(projected.features, projected.variance, labels, projection), sampled
    )
    support = spread + kernel(anchors.features)
    second_guess = lesson.soft_labels(START_SHARPNESS * support)
    at_anchors[QUADRATIC] = quadratic_discriminant(lesson, projected, second_guess, support)
    of_features = {
        KERNEL_RIDGE: kernel,
        # In noisy data the learned metric hardens the first guess's mistakes, so both guesses have a say.
        LINEAR: linear_discriminant(lesson, (guess + second_guess) / 2),
        RIDGE: RegressionEvidence(linear_ridge(anchors.features, anchors.variance, labels), sampled),
    }
    leaks[CUT] = leakage(lesson, graph, at_anchors[CUT])
    leaks[LINEAR] = leakage(lesson, graph, of_features[LINEAR](anchors.features))
    return Opinions(at_anchors, of_features, leaks, projection)
