"""Choosing α and the graph weight g by cross-validation on the labelled rows, with no pass over the others.

With G = ZᵀLZ, write the penalty as M = α·(I + ratio·G / tr G). For one ratio, a single eigendecomposition
gives LSR's hat matrix H at every α, and the scores that a fold f gets from the other folds' labels are

    Y_f − (I − H_ff)⁻¹·(Y − HY)_f.

LSR stands in for the retargeted losses. Linearising those instead chose no better, and needs a solve for each
candidate. A few labels tell candidates apart only roughly, so each gets a posterior weight, and the choice is
their weighted geometric mean. It moves smoothly with the data, where the best candidate would jump.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import expit, softmax

from largescale.blocks import Array, Block, dense, one_hot, sample_rows
from largescale.retargeted.w_step import ridged_cholesky

#: The candidates for α, over the labelled rows' variance; the usual one; and the prior's width, in decades.
ALPHAS, USUAL_ALPHA, PRIOR_DECADES = np.logspace(-5, 1, 13), 0.1, 1.5
#: The candidates for the ratio tr(gG) / α, from no effect to where the graph alone regularises.
RATIOS = np.logspace(1, 6, 6)
#: A rule that is linear in the rows cannot follow the graph, so it gains little from it. Kernel features can.
USUAL_RATIOS = {"linear": 30.0, "rbf": 1e4, "graph": 30.0}
#: Each held-out mistake divides a candidate's weight by e to this power.
MISTAKE_COST = 3.0
#: A mistake is counted softly, as a logistic function of this many times the margin over the median margin.
MARGIN_SHARPNESS = 2.0
#: The best α is the noise over the size of the weights, whatever the number of labels, so a sample will do.
MOST_ROWS, MOST_CLASSES, MOST_FOLDS = 640, 64, 10


class Penalties(NamedTuple):
    alpha: float
    graph_weight: float


def validation_sample(codes: Array) -> Array:
    """Ascending positions of the labels to validate on: the largest classes, each in proportion."""
    largest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_CLASSES]
    pool = np.flatnonzero(np.isin(codes, largest))
    pool = pool[sample_rows(len(pool), 10 * MOST_ROWS, 0)]
    by_class = pool[np.argsort(codes[pool], kind="stable")]
    return np.sort(by_class[np.linspace(0, len(pool) - 1, min(len(pool), MOST_ROWS)).astype(int)])


@dataclass(frozen=True)
class CrossValidation:
    #: The features of some labelled rows are rows − shift.
    rows: Block
    shift: Array
    codes: Array
    fit_intercept: bool

    def alpha(self) -> float:
        """For a model without a graph."""
        return self._alpha(self._mistakes(self._alphas))

    def penalties(self, term: Array, alpha: float | None, weight: float | None, kernel: str) -> Penalties:
        """Choose whichever of α and g is None. `term` is G, or its diagonal if G is too large to form."""
        trace = float(term.sum() if term.ndim == 1 else term.trace())
        if trace <= 0 or weight == 0:
            return Penalties(self.alpha() if alpha is None else alpha, weight or 0.0)
        if term.ndim == 1:
            alpha = self.alpha() if alpha is None else alpha
            ratio = USUAL_RATIOS[kernel]
        elif weight is not None:
            mistakes = [self._mistakes(each[None], weight / each * term)[0] for each in self._alphas]
            return Penalties(self._alpha(np.array(mistakes)), weight)
        else:
            alphas = self._alphas if alpha is None else np.array([max(alpha, self._alphas[0])])
            table = np.array([self._mistakes(alphas, each / trace * term) for each in RATIOS])
            log_prior = _log_prior(RATIOS, USUAL_RATIOS[kernel])[:, None] + self._alpha_prior(alphas)
            ratio = _geometric_mean(RATIOS, softmax(log_prior - MISTAKE_COST * table).sum(axis=1))
            alpha = self._alpha(self._mistakes(alphas, ratio / trace * term)) if alpha is None else alpha
        return Penalties(alpha, ratio * max(alpha, self._alphas[0]) / trace if weight is None else weight)

    def held_out_scores(self, alphas: Array, term: Array | None = None) -> Array:
        """(alphas, rows, classes): LSR's scores under α·(I + term), each row's from the other folds."""
        squares, vectors = self._spectrum(term)
        targets = one_hot(self._classes, self._classes.max() + 1)
        # H = vectors·diag(shrinkage)·vectorsᵀ. An intercept is one more vector, which is not shrunk.
        shrinkage = squares / (squares + alphas[:, None])
        if self.fit_intercept:
            vectors = np.column_stack([vectors, np.full(len(vectors), len(vectors) ** -0.5)])
            shrinkage = np.column_stack([shrinkage, np.ones(len(alphas))])
        residuals = targets - vectors @ (shrinkage[:, :, None] * (vectors.T @ targets))
        for fold in self.folds:
            hat = (vectors[fold] * shrinkage[:, None]) @ vectors[fold].T
            residuals[:, fold] = np.linalg.solve(np.eye(len(fold)) - hat, residuals[:, fold])
        return targets - residuals

    @cached_property
    def folds(self) -> list[Array]:
        """Each takes evenly from all classes. Leaving one label out would tilt the fit against its class."""
        count = int(np.clip(np.median(np.bincount(self._classes)), 2, MOST_FOLDS))
        by_class = np.argsort(self._classes, kind="stable")
        return [by_class[first::count] for first in range(count)]

    def _mistakes(self, alphas: Array, term: Array | None = None) -> Array:
        """For each α, a soft count of the held-out rows that are labelled wrongly, at any scale of scores."""
        # Nothing can be learned about a class's only label by leaving it out.
        tested = np.flatnonzero(np.bincount(self._classes)[self._classes] > 1)
        if not len(tested) or not self._classes.any():
            return np.zeros(len(alphas))
        scores = self.held_out_scores(alphas, term)[:, tested]
        own = slice(None), np.arange(len(tested)), self._classes[tested]
        right, scores[own] = scores[own], -np.inf
        margins = right - scores.max(axis=2)
        typical = np.maximum(np.median(np.abs(margins), axis=1, keepdims=True), 1e-12)
        return expit(-MARGIN_SHARPNESS * margins / typical).sum(axis=1)

    def _spectrum(self, term: Array | None) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of X·(I + term)⁻¹·Xᵀ, without its null space."""
        n, d = self.rows.shape
        if term is None and d >= n:
            squares, vectors = np.linalg.eigh(self._gram)
        else:
            rows = dense(self.rows) - self._centre
            if term is not None:
                rows = scipy.linalg.solve_triangular(ridged_cholesky(term, 1.0), rows.T, lower=True).T
            squares, vectors = np.linalg.eigh(rows @ rows.T if d >= n else rows.T @ rows)
            vectors = vectors if d >= n else rows @ (vectors / np.sqrt(np.maximum(squares, 1e-300)))
        kept = squares > 1e-11 * max(squares[-1], 1e-3 * self._variance)
        return squares[kept], vectors[:, kept]

    @cached_property
    def _classes(self) -> Array:
        return np.unique(self.codes, return_inverse=True)[1]

    @cached_property
    def _centre(self) -> Array:
        mean = np.asarray(self.rows.astype(np.float64).mean(axis=0))
        return mean if self.fit_intercept else self.shift.astype(np.float64)

    @cached_property
    def _gram(self) -> Array:
        """XXᵀ. Sparse rows stay sparse."""
        if isinstance(self.rows, np.ndarray):
            return (rows := self.rows - self._centre) @ rows.T
        rows = self.rows.astype(np.float64)
        along = rows @ self._centre
        return dense(rows @ rows.T) - along - along[:, None] + self._centre @ self._centre

    @cached_property
    def _variance(self) -> float:
        """The rows' mean square distance from their mean, or 1 if they are all the same."""
        variance = float(self._gram.diagonal().mean() - self._gram.mean())
        return (
            variance if variance > 1e-12 * (self._gram.max() + self._centre @ self._centre * 1e-12) else 1.0
        )

    @cached_property
    def _alphas(self) -> Array:
        return self._variance * ALPHAS

    def _alpha_prior(self, alphas: Array) -> Array:
        return _log_prior(alphas, self._variance * USUAL_ALPHA)

    def _alpha(self, mistakes: Array) -> float:
        return _geometric_mean(
            self._alphas, softmax(self._alpha_prior(self._alphas) - MISTAKE_COST * mistakes)
        )


def _log_prior(candidates: Array, usual: float) -> Array:
    return -((np.log10(candidates / usual) / PRIOR_DECADES) ** 2) / 2


def _geometric_mean(candidates: Array, weights: Array) -> float:
    return float(np.exp(weights @ np.log(candidates)))
