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
from largescale.kl.weights import weigh


@dataclass(frozen=True)
class Path:
    """The rounds that follow a start, during which γ tracks the residuals."""

    #: The least α of each round.
    least_alphas: tuple[float, ...]
    #: γ over the median square residual.
    width: float
    #: Multiplies the automatic α.
    relief: float = 1.0


FROM_MEAN = Path((*np.geomspace(1, 0.01, 9), 0.0), width=1.0)
#: β on one atom has a far larger norm than β spread over many, and the full α would drive it away.
FROM_ATOM = Path((0.0,) * 3, width=0.7, relief=0.25)
#: The share of features in which an atom must agree with a query to be tried as a start.
LEAST_AGREEMENT = 0.235
#: The γ that the descent keeps, over the median square residual.
WIDTH = 0.6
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

    @property
    def rounds(self) -> int:
        return 0 if self.gamma == np.inf else self.max_iter


@dataclass(frozen=True)
class Start:
    code: Array
    alpha: Array
    gamma: Array


def search(dictionary: Dictionary, tuning: Tuning, queries: Array, lengths: Array) -> Start:
    """A start for each unit query, which had the given length."""
    # Damage changes a query's length but not the level of its sound features, so start at the usual level.
    level = np.minimum(np.median(dictionary.lengths) / np.where(lengths > 0, lengths, np.inf), 4)
    mean = level[:, None].astype(queries.dtype) * dictionary.rotation.mean(axis=0)
    start = _follow(dictionary, tuning, queries, mean, FROM_MEAN)

    atoms, agreement = best_atoms(dictionary, queries, lengths)
    # An atom that explains little, or far less than all atoms together, was chosen by noise or by lighting.
    needed = np.maximum(LEAST_AGREEMENT, 0.7 * agreement_with(dictionary, queries, start.code))
    if len(tried := np.flatnonzero(agreement > needed)):
        rival = _follow(dictionary, tuning, queries[tried], atoms[tried], FROM_ATOM)
        # The lower objective is no guide here, for the fit that draws the occluder too often has it.
        better = _concentration(dictionary, rival.code) > 1.4 * _concentration(dictionary, start.code[tried])
        won = tried[better]
        start.code[won], start.alpha[won] = rival.code[better], rival.alpha[better]
        start.gamma[won] = rival.gamma[better]
    if tuning.gamma is not None:
        start.gamma[:] = tuning.gamma
    return start


def _follow(dictionary: Dictionary, tuning: Tuning, queries: Array, code: Array, path: Path) -> Start:
    relief = path.relief if tuning.alpha is None else 1.0
    for least in path.least_alphas:
        residuals, alphas, gammas = _settings(dictionary, tuning, queries, code, path.width)
        weights, _ = weigh(residuals, gammas, dictionary.prior)
        code = improve(dictionary.whole, code, residuals, weights, np.maximum(relief * alphas, least))
    _, alphas, gammas = _settings(dictionary, tuning, queries, code, WIDTH)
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
    return residuals, dictionary.alpha + SHRINKAGE * d * median / np.maximum(signal, d * median), gammas


def _concentration(dictionary: Dictionary, code: Array) -> Array:
    """The share of ‖β‖² that its heaviest class holds."""
    energy = np.add.reduceat(np.square(dictionary.coefficients(code)), dictionary.bounds[:-1], axis=1)
    return energy.max(axis=1) / np.maximum(square_norms(code), np.finfo(code.dtype).tiny)
