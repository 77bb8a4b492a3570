"""Choosing where the descent starts, and each query's α and γ.

The objective has many local minima: a large dictionary can draw an occluder as well as what it hides. Two
starts are tried. The mean atom, under a penalty that begins high, admits broad changes such as lighting
before any detail. The best single atom serves classes whose rows are too varied for the mean to fit.
"""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.kl.classifiers.descent import improve
from largescale.kl.classifiers.dictionary import Dictionary
from largescale.kl.classifiers.match import agreement_with, best_atoms
from largescale.kl.classifiers.tuning import Tuning
from largescale.kl.weights import weigh


@dataclass(frozen=True)
class SearchPath:
    """The rounds that follow a start, during which γ tracks the residuals."""

    least_alphas: tuple[float, ...]
    width: float
    relief: float = 1.0


@dataclass(frozen=True)
class Start:
    code: Array
    alpha: Array
    gamma: Array


def search(dictionary: Dictionary, tuning: Tuning, queries: Array, lengths: Array) -> Start:
    """A start for each unit query, which had the given length."""
    # Damage changes a query's length but not the level of its sound features, so start at the usual level.
    level = np.minimum(
        np.median(dictionary.lengths) / np.where(lengths > 0, lengths, np.inf), tuning.most_level
    )
    mean = level[:, None].astype(queries.dtype) * dictionary.rotation.mean(axis=0)
    start = _follow(dictionary, tuning, queries, mean, SearchPath(tuning.mean_alphas, tuning.mean_width))

    atoms, agreement = best_atoms(dictionary, tuning, queries, lengths)
    together = agreement_with(dictionary, tuning, queries, start.code)
    needed = np.maximum(tuning.least_agreement, tuning.least_relative_agreement * together)
    if len(tried := np.flatnonzero(agreement > needed)):
        path = SearchPath(tuning.atom_alphas, tuning.atom_width, tuning.atom_relief)
        rival = _follow(dictionary, tuning, queries[tried], atoms[tried], path)
        to_beat = tuning.winning_concentration * _concentration(dictionary, start.code[tried])
        better = _concentration(dictionary, rival.code) > to_beat
        won = tried[better]
        start.code[won], start.alpha[won] = rival.code[better], rival.alpha[better]
        start.gamma[won] = rival.gamma[better]
    if tuning.gamma is not None:
        start.gamma[:] = tuning.gamma
    return start


def _follow(dictionary: Dictionary, tuning: Tuning, queries: Array, code: Array, path: SearchPath) -> Start:
    relief = path.relief if tuning.alpha is None else 1.0
    for least in path.least_alphas:
        residuals, alphas, gammas = _settings(dictionary, tuning, queries, code, path.width)
        weights, _ = weigh(residuals, gammas, dictionary.prior)
        alphas = np.maximum(relief * alphas, least)
        code = improve(dictionary.whole, code, residuals, weights, alphas, tuning.steps)
    _, alphas, gammas = _settings(dictionary, tuning, queries, code, tuning.width)
    return Start(code, relief * alphas, gammas)


def _settings(
    dictionary: Dictionary, tuning: Tuning, queries: Array, code: Array, width: float
) -> tuple[Array, Array, Array]:
    """The residuals, and the α and γ that they call for.

    As γ follows the median, half of the prior's mass keeps a sizeable weight, and weights cannot collapse.
    """
    residuals = queries - code @ dictionary.whole.vectors
    median = dictionary.median_square(residuals)
    signal, d = dictionary.signal(code), np.count_nonzero(dictionary.prior)
    gammas = np.maximum(width * median, tuning.floor * dictionary.noise / d * signal)
    if tuning.alpha is not None:
        return residuals, np.full(len(queries), tuning.alpha), gammas
    return (
        residuals,
        dictionary.alpha + tuning.shrinkage * d * median / np.maximum(signal, d * median),
        gammas,
    )


def _concentration(dictionary: Dictionary, code: Array) -> Array:
    """The share of ‖β‖² that its heaviest class holds."""
    energy = np.add.reduceat(np.square(dictionary.coefficients(code)), dictionary.bounds[:-1], axis=1)
    return energy.max(axis=1) / np.maximum(square_norms(code), np.finfo(code.dtype).tiny)
