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
from scipy.special import expit, logsumexp, softmax

from largescale.blocks import Array, Block, dense, one_hot, sample_rows
from largescale.retargeted.w_step import ridged_cholesky

#: The candidates for α, over the labelled rows' variance; the usual one; and the prior's width, in decades.
ALPHAS, USUAL_ALPHA, PRIOR_DECADES = np.logspace(-5, 1, 13), 0.1, 1.5
#: The candidates for the ratio tr(gG) / α, from no effect to where the graph alone regularises.
RATIOS = np.logspace(0, 6, 7)
#: The prior's centre. A rule that is linear in the rows cannot follow the graph, one in rbf features can, and
#: the graph's own features do so already.
USUAL_RATIOS = {"linear": 30.0, "rbf": 1e4, "graph": 0.1}
#: Each held-out mistake divides a candidate's weight by e to this power.
MISTAKE_COST = 3.0
#: A mistake is counted softly, as a logistic function of this many times the margin over the median margin.
MARGIN_SHARPNESS = 2.0
#: The best α is the noise over the size of the weights, whatever the number of labels, so a sample will do.
MOST_ROWS, MOST_CLASSES, MOST_FOLDS = 640, 64, 10


class Penalties(NamedTuple):
    alpha: float
    graph_weight: float


class Spectrum(NamedTuple):
    """Eigenvalues and eigenvectors, without the null space."""

    squares: Array
    vectors: Array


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

    def alpha(self, term: Array | None = None) -> float:
        """The α of the penalty α·(I + term)."""
        return _posterior_mean(*self._weigh(term))

    def penalties(self, term: Array, alpha: float | None, weight: float | None, kernel: str) -> Penalties:
        """Choose whichever of α and g is None. `term` is G, or its diagonal if G is too large to form."""
        trace, formed = float(term.sum() if term.ndim == 1 else term.trace()), term.ndim == 2
        if weight is not None and weight * trace > 0 and formed:
            alphas = self._variance(self.spectrum(None)) * ALPHAS
            log_weights = [self._weigh(weight / each * term, each)[1][0] for each in alphas]
            return Penalties(_posterior_mean(alphas, np.array(log_weights)), weight)
        if weight is not None or trace <= 0:
            return Penalties(self.alpha() if alpha is None else alpha, weight or 0.0)
        # Without a ridge, the graph is weighed against the least one.
        given = self._variance(self.spectrum(None)) * ALPHAS[0] if alpha == 0 else alpha
        ratio = USUAL_RATIOS[kernel]
        if formed:
            evidence = [logsumexp(self._weigh(each / trace * term, given)[1]) for each in RATIOS]
            ratio = _posterior_mean(RATIOS, _log_prior(RATIOS, ratio) + evidence)
        ridge = given or self.alpha(ratio / trace * term if formed else None)
        return Penalties(ridge if alpha is None else alpha, ratio * ridge / trace)

    def _weigh(self, term: Array | None, alpha: float | None = None) -> tuple[Array, Array]:
        """The candidates for α in α·(I + term), or the one given, and the logarithms of their weights."""
        spectrum = self.spectrum(term)
        # A heavy graph term shrinks the scores too, which leaves less for α to do.
        variance = self._variance(spectrum)
        alphas = variance * ALPHAS if alpha is None else np.array([alpha])
        return alphas, _log_prior(alphas, variance * USUAL_ALPHA) - MISTAKE_COST * self._mistakes(
            spectrum, alphas
        )

    def held_out_scores(self, spectrum: Spectrum, alphas: Array) -> Array:
        """(alphas, rows, classes): LSR's scores, each row's from the labels of the other folds."""
        squares, vectors = spectrum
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

    def _mistakes(self, spectrum: Spectrum, alphas: Array) -> Array:
        """For each α, a soft count of the held-out rows that are labelled wrongly, at any scale of scores."""
        # Nothing can be learned about a class's only label by leaving it out.
        tested = np.flatnonzero(np.bincount(self._classes)[self._classes] > 1)
        if not len(tested) or not self._classes.any():
            return np.zeros(len(alphas))
        scores = self.held_out_scores(spectrum, alphas)[:, tested]
        own = slice(None), np.arange(len(tested)), self._classes[tested]
        right, scores[own] = scores[own], -np.inf
        margins = right - scores.max(axis=2)
        typical = np.maximum(np.median(np.abs(margins), axis=1, keepdims=True), 1e-12)
        return expit(-MARGIN_SHARPNESS * margins / typical).sum(axis=1)

    def spectrum(self, term: Array | None) -> Spectrum:
        """That of X·(I + term)⁻¹·Xᵀ."""
        n, d = self.rows.shape
        if term is None and d >= n:
            squares, vectors = np.linalg.eigh(self._gram())
        else:
            rows = dense(self.rows) - self._centre
            if term is not None:
                rows = scipy.linalg.solve_triangular(ridged_cholesky(term, 1.0), rows.T, lower=True).T
            squares, vectors = np.linalg.eigh(rows @ rows.T if d >= n else rows.T @ rows)
            vectors = vectors if d >= n else rows @ (vectors / np.sqrt(np.maximum(squares, 1e-300)))
        # Centring leaves rounding errors in proportion to the centre.
        kept = squares > max(1e-11 * squares[-1], 1e-14 * self._centre @ self._centre)
        return Spectrum(squares[kept], vectors[:, kept])

    def _variance(self, spectrum: Spectrum) -> float:
        return float(spectrum.squares.sum()) / len(self.codes) or 1.0

    @cached_property
    def _classes(self) -> Array:
        return np.unique(self.codes, return_inverse=True)[1]

    @cached_property
    def _centre(self) -> Array:
        mean = np.asarray(self.rows.astype(np.float64).mean(axis=0))
        return mean if self.fit_intercept else self.shift.astype(np.float64)

    def _gram(self) -> Array:
        """XXᵀ. Sparse rows stay sparse."""
        if isinstance(self.rows, np.ndarray):
            return (rows := self.rows - self._centre) @ rows.T
        rows = self.rows.astype(np.float64)
        along = rows @ self._centre
        return dense(rows @ rows.T) - along - along[:, None] + self._centre @ self._centre


def _log_prior(candidates: Array, usual: float) -> Array:
    return -((np.log10(candidates / usual) / PRIOR_DECADES) ** 2) / 2


def _posterior_mean(candidates: Array, log_weights: Array) -> float:
    return float(np.exp(softmax(log_weights) @ np.log(candidates)))
