"""Six ways to label every row, each right for a different kind of data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, slices
from largescale.default.blend import Blend, fit_blend
from largescale.default.gaussians import ClassMoments, linear_scores, quadratic_scores
from largescale.default.given import Given
from largescale.default.ridge import linear_ridge_scores, ridge_scores
from largescale.default.shares import balanced, softmax
from largescale.graph.propagation import NormalisedGraph, search
from largescale.graph.weights import edge_weights
from largescale.linalg.threads import cross, matmul

EXPERTS = (
    "nearest labels along the graph",
    "clusters of the graph",
    "kernel regression on the labels",
    "Gaussian classes with their own shapes",
    "Gaussian classes with one shape",
    "linear regression on the labels",
)
#: The experts that trust no guess at the unlabelled rows.
REGRESSIONS = [2, 5]
#: What turns their estimates of zero-one targets into evidence.
REGRESSION_SCALE = 4
#: With more rows per label than this, a boundary can start too far from its gap for short walks to move it.
FAR_ROWS = 2000
#: The blend is fitted on at most this many held-out scores per expert.
BLEND_SCORES = 1_000_000


@dataclass(frozen=True)
class Opinions:
    #: (experts, rows, classes): the log of each probability over its class's share.
    evidence: Array
    #: The learned metric, as a projection of the features.
    projection: Array
    #: How well the graph's clusters hold together, from 0 (no better than chance) to 1.
    cohesion: float
    n_iter: int
    converged: bool


def log_scores(values: Array) -> Array:
    """Logarithms with a floor, so that no expert can veto a class."""
    return np.log(values + np.float32(1e-3))


def consult(
    features: Array, weights: sparse.csr_array, given: Given, shares: Array, max_iter: int, seed: int
) -> Opinions:
    """Learn a metric from a first guess, search the graph again in it, and ask each expert."""
    targets, gram = given.targets(len(features)), cross(features, features)
    evidence = np.empty((len(EXPERTS), *targets.shape), np.float32)
    floor = np.float32(0.1 / max(given.n_classes, 10))
    log_shares = np.log(shares + floor, dtype=np.float32)

    def soft_labels(scores: Array) -> Array:
        return given.impose(balanced(scores, shares))

    def self_train(score: Callable[[Array], Array], support: Array | int, start: Array, rounds: int) -> Array:
        scores = score(start)
        for _ in range(rounds - 1):
            scores = score(soft_labels(scores + support))
        return scores

    def ratios(probabilities: Array) -> Array:
        return np.log(probabilities + floor) - log_shares

    plain = NormalisedGraph.of(weights)
    first = plain.spread(targets, max_iter)
    guess = soft_labels(2 * log_scores(first.x) + 8 * ridge_scores(features, given, features))
    projection = ClassMoments.of(features, gram, guess).metric(gram)
    points = matmul(features, projection)
    graph = NormalisedGraph.of(0.5 * weights + edge_weights(search(points, seed), points))

    harmonic, second = graph.harmonic(targets, max_iter), graph.spread(targets, max_iter)
    spread, ridge = log_scores(second.x), REGRESSION_SCALE * ridge_scores(points, given, points)
    met = given.impose(harmonic.x) + np.float32(1e-6)
    evidence[0] = ratios(balanced(np.log(met), shares))
    evidence[2] = ridge - REGRESSION_SCALE * given.shares.astype(np.float32)

    clusters = soft_labels(2 * spread)
    cut = self_train(lambda soft: 3 * ratios(graph.smooth(soft, 16)), 0.5 * spread, clusters, 5)
    clusters = soft_labels(cut + 0.5 * spread)
    if len(points) > FAR_ROWS * len(given.rows):
        # The learned metric leans towards the first guess, so these long walks use the label-free graph.
        cut = self_train(lambda soft: 6 * ratios(plain.smooth(soft, 40)), 0, clusters, 12)
    evidence[1] = cut / 3
    chance = float(shares @ shares)
    cohesion = (np.vdot(clusters, graph.smooth(clusters, 2)) / len(points) - chance) / max(1 - chance, 1e-6)

    better, inner = soft_labels(2 * (spread + ridge)), cross(points, points)
    quadratic = self_train(
        lambda soft: 0.3 * quadratic_scores(points, inner, soft), spread + ridge, better, 3
    )
    evidence[3] = ratios(balanced(quadratic, shares))
    # In noisy data the learned metric hardens the first guess's mistakes, so that guess has a say too.
    linear = self_train(lambda soft: linear_scores(features, gram, soft), 0, (guess + better) / 2, 25)
    evidence[4] = ratios(balanced(0.5 * linear, shares))
    evidence[5] = REGRESSION_SCALE * linear_ridge_scores(features, given)

    solutions = first, harmonic, second
    n_iter, converged = max(one.n_iter for one in solutions), all(one.converged for one in solutions)
    return Opinions(evidence, projection, float(np.clip(cohesion, 0, 1)), n_iter, converged)


def weigh_experts(evidence: Array, held: Given, cohesion: float) -> Blend:
    """The blend that best explains held-out labels. It trusts the graph at first if its clusters cohere."""
    trust = np.clip((cohesion - 0.6) / 0.3, 0, 1)
    clustered, diffuse = np.array([[0.4, 0.7, 0.1, 0.2, 0.1, 0.2], [0.05, 0.1, 0.3, 0.5, 0.8, 0.05]])
    some, usual = slice(BLEND_SCORES // held.n_classes), trust * clustered + (1 - trust) * diffuse
    return fit_blend(evidence[:, some], held.labels[some], held.shares, usual, 0.5)


def hedged(probabilities: Array, evidence: Array, given: Given, shares: Array, error: float) -> Array:
    """Give the regressions a say in the order of each row's classes, the more so the higher the `error`.

    Where even the best blend gets many labels wrong, clusters and self-training mostly harden mistakes. The
    regressions are not calibrated, so each row keeps its probabilities and only hands them out anew.
    """
    say = 0.7 * np.clip((error - 0.35) / 0.3, 0, 1)
    offsets = REGRESSION_SCALE * given.shares + np.log(shares / given.shares)
    for part in slices(len(probabilities) if say else 0, 2048):
        own, theirs = probabilities[part], softmax(evidence[REGRESSIONS, part].mean(axis=0) + offsets)
        np.put_along_axis(own, ((1 - say) * own + say * theirs).argsort(axis=1), np.sort(own, axis=1), axis=1)
    return probabilities
