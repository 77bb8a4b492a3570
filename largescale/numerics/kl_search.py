"""Choosing where the descent starts, and each query's α and γ.

The objective has many local minima: a large dictionary can draw an occluder as well as what it hides. Two
starts are tried. The mean atom, under a penalty that begins high, admits broad changes such as lighting before
any detail. The best single atom serves classes whose rows differ too much for the mean to resemble any.
"""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.numerics.kl_descent import improve
from largescale.numerics.kl_dictionary import Dictionary
from largescale.numerics.kl_match import agreement_with, match
from largescale.numerics.kl_weights import weigh

#: One (least α, γ over the median square residual) for each round.
Schedule = list[tuple[float, float]]
FROM_MEAN: Schedule = [(least, 1.0) for least in np.geomspace(1, 0.01, 9)] + [(0, 1.0)]
FROM_ATOM: Schedule = [(0, 0.7)] * 3 + [(0, 1.0)]
#: The γ that the descent keeps, over the median square residual.
WIDTH = 0.8
#: What the automatic α gains for each unit of noise that is left in a query.
SHRINKAGE = 0.2


@dataclass(frozen=True)
class Tuning:
    #: None chooses one for each query.
    alpha: float | None = None
    gamma: float | None = None
    #: The least automatic γ, over the dictionary's noise per feature.
    floor: float = 0.5
    tol: float = 1e-2
    max_iter: int = 8


@dataclass(frozen=True)
class Start:
    code: Array
    alpha: Array
    gamma: Array


def search(dictionary: Dictionary, tuning: Tuning, queries: Array, lengths: Array) -> Start:
    """A start for each unit query, which had the given length."""
    rotation = dictionary.rotation
    # Damage changes a query's length but not the level of its sound features, so start at the usual level.
    level = np.minimum(dictionary.length / np.where(lengths > 0, lengths, np.inf), 4).astype(queries.dtype)
    code = _follow(dictionary, tuning, queries, level[:, None] * rotation.mean(axis=0), FROM_MEAN)

    agreement, coefficients = match(dictionary, queries)
    # An atom that explains little, or far less than all atoms together, was chosen by noise or by lighting.
    needed = np.maximum(0.25, 0.7 * agreement_with(dictionary, queries, code))
    tried = np.flatnonzero(agreement.max(axis=1) > needed)
    if len(tried):
        best = agreement[tried].argmax(axis=1)
        atom = coefficients[tried, best, None] * rotation[best]
        rival = _follow(dictionary, tuning, queries[tried], atom, FROM_ATOM)
        # The lower objective is no guide here, for the fit that draws the occluder too often has it.
        better = _concentration(dictionary, rival) > 1.4 * _concentration(dictionary, code[tried])
        code[tried[better]] = rival[better]

    _, alphas, gammas = _settings(dictionary, tuning, queries, code, WIDTH)
    return Start(code, alphas, gammas if tuning.gamma is None else np.full(len(queries), tuning.gamma))


def _follow(dictionary: Dictionary, tuning: Tuning, queries: Array, code: Array, schedule: Schedule) -> Array:
    for least, width in schedule:
        residuals, alphas, gammas = _settings(dictionary, tuning, queries, code, width)
        weights, _ = weigh(residuals, gammas, dictionary.prior)
        code = improve(dictionary.whole, code, residuals, weights, np.maximum(alphas, least))
    return code


def _settings(
    dictionary: Dictionary, tuning: Tuning, queries: Array, code: Array, width: float
) -> tuple[Array, Array, Array]:
    """The residuals, and the α and γ that they call for.

    As γ follows the median, half of the prior's mass keeps a sizeable weight, and weights cannot collapse.
    """
    residuals = queries - code @ dictionary.whole.vectors
    median = dictionary.median_square(residuals)
    signal, d = dictionary.signal(code), np.count_nonzero(dictionary.prior)
    gammas = np.maximum(width * median, tuning.floor * dictionary.noise * signal / d)
    if tuning.alpha is not None:
        return residuals, np.full(len(queries), tuning.alpha), gammas
    return residuals, dictionary.alpha + SHRINKAGE * d * median / np.maximum(signal, d * median), gammas


def _concentration(dictionary: Dictionary, code: Array) -> Array:
    """The share of ‖β‖² that its heaviest class holds."""
    energy = np.add.reduceat(np.square(dictionary.coefficients(code)), dictionary.bounds[:-1], axis=1)
    return energy.max(axis=1) / np.maximum(square_norms(code), np.finfo(code.dtype).tiny)
