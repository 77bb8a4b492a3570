"""How well each atom alone explains a damaged query, once the query's brightness is allowed for."""

import numpy as np

from largescale.blocks import Array
from largescale.numerics.jit import kernel
from largescale.numerics.kl_dictionary import Dictionary

#: Damage changes a query's length, so the search for its gain starts from each of these.
GAINS = np.array([0.6, 1.0, 1.6], np.float32)
#: Features agree when they differ by less than about this many times the dictionary's noise, in squares.
TOLERANCE = 3.0
#: The advantage of an atom that matches at its own brightness, give or take a fifth.
SAME_LEVEL_BONUS = 0.15


def best_atoms(dictionary: Dictionary, queries: Array, lengths: Array) -> tuple[Array, Array]:
    """For each query, the code of the atom that suits it best, and the soft share of features that agree."""
    probed = np.ascontiguousarray(queries[:, dictionary.probe], np.float32)
    agreement, coefficients = np.zeros((2, len(queries), len(dictionary.atoms)), np.float32)
    _match(probed, dictionary.probed_atoms, GAINS, _width(dictionary), agreement, coefficients)
    with np.errstate(all="ignore"):
        dimming = np.log(coefficients * lengths[:, None] / dictionary.lengths)
        bonus = np.nan_to_num(SAME_LEVEL_BONUS / (1 + np.square(dimming / 0.2)))
    best = (agreement * (1 + bonus)).argmax(axis=1)
    chosen = np.arange(len(queries)), best
    return coefficients[chosen][:, None] * dictionary.rotation[best], agreement[chosen]


def agreement_with(dictionary: Dictionary, queries: Array, code: Array) -> Array:
    """The same share for each query and its reconstruction from all atoms."""
    squares = np.square((queries - code @ dictionary.whole.vectors)[:, dictionary.probe])
    width = _width(dictionary) * dictionary.signal(code)[:, None]
    return (width / (squares + width)).mean(axis=1)


def _width(dictionary: Dictionary) -> np.float32:
    return np.float32(TOLERANCE * dictionary.feature_noise)


@kernel
def _match(
    queries: Array, atoms: Array, gains: Array, width: float, agreement: Array, coefficients: Array
) -> None:
    # The gain multiplies the query: were it on the atom, a black occluder would match every atom at zero.
    for k in range(len(atoms)):
        for i in range(len(queries)):
            for gain in gains:
                for _ in range(3):
                    gain = _refit_gain(queries[i], atoms[k], gain, width)
                share = _agreement(queries[i], atoms[k], gain, width)
                if share > agreement[i, k]:
                    agreement[i, k], coefficients[i, k] = share, 1 / gain


@kernel
def _refit_gain(query: Array, atom: Array, gain: float, width: float) -> float:
    top = bottom = np.float32(0)
    for j in range(len(query)):
        error = gain * query[j] - atom[j]
        closeness = width / (error * error + width)
        weighted = closeness * closeness * atom[j]
        top += weighted * atom[j]
        bottom += weighted * query[j]
    if top > 0 and bottom > 1e-6 * top:
        return top / bottom
    return gain


@kernel
def _agreement(query: Array, atom: Array, gain: float, width: float) -> float:
    total = np.float32(0)
    for j in range(len(query)):
        error = gain * query[j] - atom[j]
        total += width / (error * error + width)
    return total / len(query)
