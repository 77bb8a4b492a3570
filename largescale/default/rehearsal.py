"""Running the experts without some of the labels, to see how they do on those."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array
from largescale.default.assessment import assign_folds, relative_error
from largescale.default.blend import combine
from largescale.default.experts import EXPERTS, consult, log_scores, weigh_experts
from largescale.default.given import Given
from largescale.default.ridge import ridge_scores
from largescale.default.shares import denoise_shares, refine_shares, softmax
from largescale.graph.embedding import SEARCH_WIDTH
from largescale.graph.propagation import NormalisedGraph, search
from largescale.graph.weights import edge_weights
from largescale.linalg.threads import parallel_map
from largescale.neighbours.lists import Neighbours

#: A rehearsal runs on the labelled rows and about this many others, or as many as have this many scores.
REHEARSAL_ROWS = 10_000
REHEARSAL_SCORES = 2_000_000
#: Each fold reports the scores of this many unlabelled rows, to estimate class shares from.
WITNESSES = 750


@dataclass(frozen=True)
class LabelledGraph:
    features: Array
    weights: sparse.csr_array
    given: Given

    @classmethod
    def of(cls, features: Array, lists: Neighbours, given: Given) -> "LabelledGraph":
        return cls(features, edge_weights(lists, features[:, :SEARCH_WIDTH]), given)

    @property
    def unlabelled(self) -> Array:
        return np.setdiff1d(np.arange(len(self.features)), self.given.rows)

    def thinned(self, rng: np.random.Generator, seed: int) -> "LabelledGraph":
        """The same labels among fewer unlabelled rows, when that saves much."""
        given, n_others = self.given, min(REHEARSAL_ROWS, REHEARSAL_SCORES // self.given.n_classes)
        if len(self.features) <= 1.5 * (n_others + len(given.rows)):
            return self
        features = self.features[np.r_[given.rows, rng.choice(self.unlabelled, n_others, replace=False)]]
        given = Given(np.arange(len(given.rows)), given.labels, given.n_classes)
        return LabelledGraph.of(features, search(features[:, :SEARCH_WIDTH], seed), given)

    def first_shares(self, max_iter: int) -> Array:
        """The classes' shares of the unlabelled rows, when the graph and kernel ridge divide them freely."""
        others, given = self.unlabelled, self.given
        spread = (
            NormalisedGraph.of(self.weights).spread(given.targets(len(self.features)), max_iter).x[others]
        )
        scores = 1.5 * log_scores(spread) + 6 * ridge_scores(self.features, given, self.features[others])
        sizes = softmax(scores).sum(axis=0, dtype=np.float64) + given.shares * given.n_classes
        return sizes / sizes.sum()

    def overall(self, shares: Array) -> Array:
        """The shares among all rows, from those among the unlabelled ones."""
        return shares + (self.given.shares - shares) * len(self.given.rows) / len(self.features)


@dataclass(frozen=True)
class Rehearsal:
    #: Which labels were held out, each once.
    checked: Array
    #: (experts, checked labels, classes)
    evidence: Array
    #: What kernel ridge on the other labels alone predicted for each.
    baseline: Array
    #: The classes' shares of the unlabelled rows.
    shares: Array


def rehearse(whole: LabelledGraph, class_prior: Array | None, max_iter: int, seed: int) -> Rehearsal:
    """Cross-validate everything that depends on labels, the learned metric and its graph included."""
    rng = np.random.default_rng(seed)
    problem = whole.thinned(rng, seed)
    features, given, others = problem.features, problem.given, rng.permutation(problem.unlabelled)
    folds = assign_folds(given)
    if class_prior is None:
        first = problem.first_shares(max_iter)
        shares = denoise_shares(first, given.counts)
    else:
        shares = np.maximum(class_prior, 1e-9) / np.sum(class_prior)
    checked, overall = folds >= 0, problem.overall(shares)
    held = given.only(checked)
    evidence = np.empty((len(EXPERTS), len(held.rows), given.n_classes), np.float32)
    baseline = np.empty(len(held.rows), np.int64)

    def run(fold: int) -> tuple[Array, float]:
        kept, out = given.only(folds != fold), folds[checked] == fold
        opinions = consult(features, problem.weights, kept, overall, max_iter, seed)
        evidence[:, out] = opinions.evidence[:, held.rows[out]]
        baseline[out] = ridge_scores(features, kept, features[held.rows[out]]).argmax(axis=1)
        return opinions.evidence[:, np.roll(others, -fold * WITNESSES)[:WITNESSES]], opinions.cohesion

    # Large folds run one at a time, to bound the memory; their inner loops then take the threads.
    small = len(features) * max(given.n_classes, 32) <= 1_000_000
    results = list((parallel_map if small else map)(run, np.unique(folds[checked])))
    if class_prior is None and results and len(others) >= 5 * given.n_classes:
        witnesses, cohesions = zip(*results, strict=True)
        weights = weigh_experts(evidence, held, float(np.mean(cohesions))).weights
        scores, witnessed = combine(weights, evidence), combine(weights, np.concatenate(witnesses, axis=1))
        refined = refine_shares(first, scores, held.labels, witnessed)
        shares = denoise_shares(refined, given.counts, relative_error(scores.argmax(axis=1), held))
    return Rehearsal(checked, evidence, baseline, shares)
