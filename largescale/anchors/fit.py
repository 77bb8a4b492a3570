"""Label every anchor, after a rehearsal on held-out labels has weighed the experts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from largescale.anchors.assessment import Interval, accuracy_interval, assign_folds
from largescale.anchors.blend import combine, fit_blend
from largescale.anchors.embedding import SEARCH_WIDTH
from largescale.anchors.experts import EXPERTS, consult, log_scores, usual_weights
from largescale.anchors.given import Given
from largescale.anchors.graph import Graph, edge_weights, search
from largescale.anchors.predictor import Predictor
from largescale.anchors.ridge import ridge_scores
from largescale.anchors.shares import balanced, estimate_shares, softmax
from largescale.blocks import Array
from largescale.numerics.neighbour_lists import Neighbours
from largescale.numerics.threads import parallel_map

#: The rehearsal runs on the labelled rows and at most this many others.
REHEARSAL_ROWS = 10_000
#: The blend is fitted on at most this many held-out scores per expert.
BLEND_SCORES = 1_000_000
MAX_ITER = 300


@dataclass(frozen=True)
class AnchorFit:
    probabilities: Array
    predictor: Predictor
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


@dataclass(frozen=True)
class Problem:
    features: Array
    weights: sparse.csr_array
    given: Given
    #: Each labelled row's distance to the end of its neighbour list.
    radii: Array

    @classmethod
    def of(cls, features: Array, lists: Neighbours, given: Given) -> "Problem":
        lengths = lists.distances[given.rows]
        radii = np.where(np.isfinite(lengths), lengths, 0).max(axis=1)
        return cls(features, edge_weights(features[:, :SEARCH_WIDTH], lists), given, radii)

    @property
    def unlabelled(self) -> Array:
        return np.setdiff1d(np.arange(len(self.features)), self.given.rows)

    def thinned(self, rng: np.random.Generator, seed: int) -> "Problem":
        """The same labels among fewer unlabelled rows."""
        others, given = self.unlabelled, self.given
        if len(others) + len(given.rows) <= 1.25 * (REHEARSAL_ROWS + len(given.rows)):
            return self
        features = self.features[np.r_[given.rows, rng.choice(others, REHEARSAL_ROWS, replace=False)]]
        given = Given(np.arange(len(given.rows)), given.labels, given.n_classes)
        return Problem.of(features, search(features[:, :SEARCH_WIDTH], seed), given)

    def class_shares(self, max_iter: int) -> Array:
        """An estimate for the unlabelled rows."""
        others, given = self.unlabelled, self.given
        if len(others) < 2 * given.n_classes:
            return given.shares
        spread = Graph.of(self.weights).spread(given.targets(len(self.features)), max_iter).x[others]
        ridge = ridge_scores(self.features, given, self.features[others])
        return estimate_shares(given, log_scores(spread), ridge, self.radii)

    def overall(self, shares: Array) -> Array:
        """The shares among all rows, from those among the unlabelled ones."""
        return shares + (self.given.shares - shares) * len(self.given.rows) / len(self.features)


def _rehearse(problem: Problem, folds: Array, shares: Array, max_iter: int, seed: int) -> tuple[Array, Array]:
    """For each label in a fold, the experts' evidence without that fold, and the labels-only prediction."""
    features, given, shares = problem.features, problem.given, problem.overall(shares)
    rows, folds_of_rows = given.rows[folds >= 0], folds[folds >= 0]
    evidence = np.empty((len(EXPERTS), len(rows), given.n_classes), np.float32)
    plain = np.empty(len(rows), np.int64)

    def run(fold: int) -> None:
        kept, out = given.only(folds != fold), folds_of_rows == fold
        evidence[:, out] = consult(features, problem.weights, kept, shares, max_iter, seed).evidence[
            :, rows[out]
        ]
        plain[out] = ridge_scores(features, kept, features[rows[out]]).argmax(axis=1)

    # Large folds run one at a time, to bound the memory; their inner loops then take the threads.
    small = len(features) * max(given.n_classes, 32) <= 1_000_000
    list((parallel_map if small else map)(run, np.unique(folds_of_rows)))
    return evidence, plain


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
    rng, max_iter = np.random.default_rng(seed), MAX_ITER if max_iter is None else max_iter
    order = rng.permutation(len(labels))
    given = Given(np.asarray(labelled_rows, np.int64)[order], np.asarray(labels, np.int64)[order], n_classes)
    whole = Problem.of(np.require(features, np.float32, "CW"), Neighbours(indices, distances), given)
    rehearsal, folds = whole.thinned(rng, seed), assign_folds(given)
    shares = rehearsal.class_shares(max_iter) if class_prior is None else np.maximum(class_prior, 1e-9)
    shares, held = shares / shares.sum(), given.only(folds >= 0)
    evidence, plain = _rehearse(rehearsal, folds, shares, max_iter, seed)

    opinions = consult(whole.features, whole.weights, given, whole.overall(shares), max_iter, seed)
    some = slice(BLEND_SCORES // n_classes)
    blend = fit_blend(
        evidence[:, some], held.labels[some], held.shares, usual_weights(opinions.cohesion), 1.5
    )
    probabilities = blend.soften(
        balanced(combine(blend.weights, opinions.evidence), whole.overall(shares)), shares
    )
    projection, n_iter, converged = opinions.projection, opinions.n_iter, opinions.converged
    del opinions

    scores = combine(blend.weights, evidence)
    right = (scores + np.log(shares)).argmax(axis=1) == held.labels
    hunch = float(probabilities.max(axis=1).mean()) ** 2
    doubt, alternative = np.zeros(len(labels), np.float32), np.array(labels, np.int64)
    doubt[order[folds >= 0]], alternative[order[folds >= 0]] = _doubts(scores, held)
    choices = {
        "class shares": "given" if class_prior is not None else _describe(shares),
        "blend": dict(
            zip(EXPERTS, (blend.weights / (blend.weights.sum() or 1)).round(2).tolist(), strict=True)
        ),
        "labels used to check": len(held.labels),
    }
    return AnchorFit(
        probabilities,
        Predictor.build(whole.features, projection, probabilities, seed),
        accuracy_interval(right, held, shares, hunch),
        accuracy_interval(plain == held.labels, held, shares, 0.5),
        choices,
        doubt,
        alternative,
        n_iter,
        converged,
    )


def _doubts(scores: Array, held: Given) -> tuple[Array, Array]:
    """The chance that each held-out label is wrong if one in twenty is, and the class that is most probable."""
    probabilities = softmax(scores + np.log(held.shares))
    by_mistake = 0.05 / held.n_classes
    own = probabilities[np.arange(len(scores)), held.labels]
    return by_mistake / (by_mistake + 0.95 * own), probabilities.argmax(axis=1)


def _describe(shares: Array) -> str:
    ratio = shares.max() / shares.min()
    return "about even" if ratio < 1.25 else f"uneven: the largest is about {ratio:.1f} times the smallest"
