"""Fitting unit queries by all atoms or by each class's own, and how far that leaves them from each class."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.kl.classifiers.descent import Descent, descend, improve, ridge
from largescale.kl.classifiers.dictionary import Basis, Dictionary
from largescale.kl.classifiers.search import search
from largescale.kl.classifiers.tuning import Tuning


@dataclass(frozen=True)
class Fit:
    #: β, with one column for each atom.
    coefficients: Array
    descent: Descent
    alpha: Array
    gamma: Array
    #: (queries, classes). Only ratios within a row mean anything.
    distances: Array


def global_fit(dictionary: Dictionary, tuning: Tuning, queries: Array, lengths: Array) -> Fit:
    """One fit by all atoms. A class is near if its share of the fit is large and leaves little over."""
    if tuning.gamma == np.inf:
        alpha = np.full(len(queries), dictionary.alpha if tuning.alpha is None else tuning.alpha)
        gamma, descent = np.full(len(queries), np.inf), _unweighted(dictionary.whole, queries, alpha)
    else:
        start = search(dictionary, tuning, queries, lengths)
        alpha, gamma = start.alpha, start.gamma
        descent = descend(dictionary.whole, tuning, queries, start.code, alpha, gamma)
    coefficients = dictionary.coefficients(descent.code)
    distances = np.empty((len(queries), len(dictionary.classes)))
    for k, members in enumerate(dictionary.classes):
        residuals = coefficients[:, members] @ dictionary.atoms[members]
        residuals -= queries
        left = np.einsum("ij,ij->i", np.square(residuals, out=residuals), descent.weights)
        distances[:, k] = left / (square_norms(coefficients[:, members].astype(np.float64)) + 1e-200)
    return Fit(coefficients, descent, alpha, gamma, distances)


def class_fit(dictionary: Dictionary, tuning: Tuning, queries: Array, guide: Fit | None) -> Fit:
    """One fit by each class, of which the nearest is returned. Weighted fits start from the global `guide`.

    A class's distance is its whole objective, at a γ that all classes share. Without the KL term, a class
    could win by putting all weight on the few features that it happens to fit.
    """
    n = len(queries)
    alpha = np.full(n, dictionary.class_alpha if tuning.alpha is None else tuning.alpha)
    if guide is None:
        gamma = np.full(n, np.inf)
        descents = (_unweighted(part, queries, alpha) for part in dictionary.parts)
    else:
        starts, median = _class_starts(dictionary, queries, guide, alpha, tuning.steps)
        gamma = tuning.class_width * np.maximum(median, guide.gamma) if tuning.gamma is None else guide.gamma
        descents = (
            descend(part, tuning, queries, start, alpha, gamma)
            for part, start in zip(dictionary.parts, starts, strict=True)
        )

    distances = np.full((n, len(dictionary.classes)), np.inf)
    coefficients, weights = np.zeros((n, len(dictionary.atoms)), queries.dtype), np.empty_like(queries)
    objective, n_iter = np.empty((n, tuning.rounds + 1)), np.zeros(n, int)
    for k, descent in enumerate(descents):
        best = descent.objective[:, -1] < distances.min(axis=1)
        distances[:, k] = descent.objective[:, -1]
        coefficients[best] = 0
        coefficients[best, dictionary.classes[k]] = descent.code[best] @ dictionary.parts[k].rotation.T
        weights[best], objective[best] = descent.weights[best], descent.objective[best]
        n_iter[best] = descent.n_iter[best]
    nearest = Descent(coefficients @ dictionary.rotation, weights, objective, n_iter)
    return Fit(coefficients, nearest, alpha, gamma, distances)


def _class_starts(
    dictionary: Dictionary, queries: Array, guide: Fit, alpha: Array, steps: int
) -> tuple[list[Array], Array]:
    """Each class's code under the global weights, and the least median square residual that any leaves."""
    repaired = guide.descent.code @ dictionary.whole.vectors
    starts, least = [], np.full(len(queries), np.inf)
    for part in dictionary.parts:
        code = ridge(part, repaired, alpha)
        starts.append(improve(part, code, queries - code @ part.vectors, guide.descent.weights, alpha, steps))
        least = np.minimum(least, dictionary.median_square(queries - starts[-1] @ part.vectors))
    return starts, least


def _unweighted(basis: Basis, queries: Array, alpha: Array) -> Descent:
    code = ridge(basis, queries, alpha)
    objective = np.square(queries - code @ basis.vectors) @ basis.prior + alpha * square_norms(code)
    weights = np.broadcast_to(basis.prior, queries.shape)
    return Descent(code, weights, objective[:, None], np.zeros(len(queries), int))
