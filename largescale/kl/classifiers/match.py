"""How well each atom alone explains a damaged query, once the query's brightness is allowed for."""

from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.kl.classifiers.dictionary import Dictionary
from largescale.linalg.jit import kernel

#: Damage changes a query's length, so the search for its gain starts from each of these.
GAINS = np.array([0.6, 1.0, 1.6], np.float32)
#: Features agree when they differ by less than about this many times the dictionary's noise, in squares.
TOLERANCE = 2.0
#: A free gain can match a flat occluder to any flat part of an atom, so an atom that matches at its own
#: brightness has its agreement multiplied by this.
SAME_LEVEL_ADVANTAGE = 1.2


def best_atoms(dictionary: Dictionary, queries: Array, lengths: Array) -> tuple[Array, Array]:
    """For each query, the code of the atom that suits it best, and the soft share of features that agree."""
    probed = np.ascontiguousarray(queries[:, dictionary.probe], np.float32)
    with np.errstate(all="ignore"):
        levels = np.clip(np.nan_to_num(lengths[:, None] / dictionary.lengths), 1e-12, 1e12).astype(np.float32)
    shares, gains = np.zeros((2, len(queries), len(dictionary.atoms), 2), np.float32)
    _match(probed, dictionary.probed_atoms, levels, GAINS, _width(dictionary), shares, gains)
    best = (shares * np.array([SAME_LEVEL_ADVANTAGE, 1], np.float32)).reshape(len(queries), -1).argmax(axis=1)
    chosen = np.arange(len(queries)), *np.divmod(best, 2)
    return dictionary.rotation[chosen[1]] / gains[chosen][:, None], shares[chosen]


def agreement_with(dictionary: Dictionary, queries: Array, code: Array) -> Array:
    """The same share for each query and its reconstruction from all atoms."""
    squares = np.square((queries - code @ dictionary.whole.vectors)[:, dictionary.probe])
    width = _width(dictionary) * dictionary.signal(code)[:, None]
    return (width / (squares + width)).mean(axis=1)


def _width(dictionary: Dictionary) -> np.float32:
    return np.float32(TOLERANCE * dictionary.feature_noise)


@kernel
def _match(
    queries: Array, atoms: Array, levels: Array, starts: Array, width: float, shares: Array, gains: Array
) -> None:
    """Fill in each pair's agreement and gain: first at the atom's own level, then at the best gain found."""
    # The gain multiplies the query: were it on the atom, a black occluder would match every atom at zero.
    for k in range(len(atoms)):
        for i in range(len(queries)):
            gains[i, k] = levels[i, k]
            shares[i, k, 0] = _agreement(queries[i], atoms[k], levels[i, k], width)
            for gain in starts:
                for _ in range(3):
                    gain = _refit_gain(queries[i], atoms[k], gain, width)
                share = _agreement(queries[i], atoms[k], gain, width)
                if share > shares[i, k, 1]:
                    shares[i, k, 1], gains[i, k, 1] = share, gain


@kernel
def _refit_gain(query: Array, atom: Array, gain: float, width: float) -> Any:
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
def _agreement(query: Array, atom: Array, gain: float, width: float) -> Any:
    total = np.float32(0)
    for j in range(len(query)):
        error = gain * query[j] - atom[j]
        total += width / (error * error + width)
    return total / len(query)
