"""How well each atom alone explains a damaged query, once the query's brightness is allowed for."""

from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.kl.classifiers.dictionary import Dictionary
from largescale.kl.classifiers.tuning import Tuning
from largescale.linalg.jit import kernel


def best_atoms(dictionary: Dictionary, tuning: Tuning, queries: Array, lengths: Array) -> tuple[Array, Array]:
    """For each query, the code of the atom that suits it best, and the soft share of features that agree."""
    probed = np.ascontiguousarray(queries[:, dictionary.probe], np.float32)
    with np.errstate(all="ignore"):
        levels = np.clip(np.nan_to_num(lengths[:, None] / dictionary.lengths), 1e-12, 1e12).astype(np.float32)
    shares, gains = np.zeros((2, len(queries), len(dictionary.atoms), 2), np.float32)
    starts, width = np.array(tuning.gains, np.float32), _width(dictionary, tuning)
    _match(probed, dictionary.probed_atoms, levels, starts, tuning.gain_refits, width, shares, gains)
    advantages = np.array([tuning.same_level_advantage, 1], np.float32)
    best = (shares * advantages).reshape(len(queries), -1).argmax(axis=1)
    chosen = np.arange(len(queries)), *np.divmod(best, 2)
    return dictionary.rotation[chosen[1]] / gains[chosen][:, None], shares[chosen]


def agreement_with(dictionary: Dictionary, tuning: Tuning, queries: Array, code: Array) -> Array:
    """The same share for each query and its reconstruction from all atoms."""
    squares = np.square((queries - code @ dictionary.whole.vectors)[:, dictionary.probe])
    width = _width(dictionary, tuning) * dictionary.signal(code)[:, None]
    return (width / (squares + width)).mean(axis=1)


def _width(dictionary: Dictionary, tuning: Tuning) -> np.float32:
    return np.float32(tuning.match_tolerance * dictionary.feature_noise)


@kernel
def _match(
    queries: Array,
    atoms: Array,
    levels: Array,
    starts: Array,
    refits: int,
    width: float,
    shares: Array,
    gains: Array,
) -> None:
    """Fill in each pair's agreement and gain: first at the atom's own level, then at the best gain found."""
    # The gain multiplies the query: were it on the atom, a black occluder would match every atom at zero.
    for k in range(len(atoms)):
        for i in range(len(queries)):
            gains[i, k] = levels[i, k]
            shares[i, k, 0] = _agreement(queries[i], atoms[k], levels[i, k], width)
            for gain in starts:
                for _ in range(refits):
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
