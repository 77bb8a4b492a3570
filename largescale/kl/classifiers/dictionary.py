"""The training rows that queries are written in: of unit length, grouped by class, and made orthogonal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from largescale.blocks import Array, Block, dense, row_lengths, slices, unit_length
from largescale.linalg.threads import map_rows

#: Medians and matches read at most this many features.
PROBE_SIZE = 2048
#: The penalty for a clean query, over the noise: with few atoms, and what is added as they come to be as
#: many as the features, and so able to draw anything.
SPARSE_ALPHA, CROWDED_ALPHA = 0.5, 2.5
#: The penalty within a class, over the global one. Its few atoms need large coefficients to reach new
#: conditions.
CLASS_RELIEF = 0.1
#: The least noise that a dictionary is credited with, since repeated rows would otherwise claim none.
LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Basis:
    """Some atoms, rotated so that their Gram matrix under the prior is diagonal: β = rotation @ code."""

    vectors: Array
    rotation: Array
    spectrum: Array
    prior: Array


@dataclass(frozen=True)
class Dictionary:
    #: Rows of unit length, class after class.
    atoms: Array
    #: Class k owns atoms[bounds[k]:bounds[k + 1]].
    bounds: Array
    #: d·u, which has mean 1.
    prior: Array
    #: The length of each atom's row, in the input's units.
    lengths: Array
    #: Half the typical square distance from an atom to its nearest: what no other row shares.
    noise: float
    #: The same per feature, as a median, so that the few features that differ most do not set it.
    feature_noise: float
    rotation: Array
    spectrum: Array
    #: The features that medians and matches read.
    probe: Array
    #: The penalties for a clean query, in the global fit and within a class.
    alpha: float
    class_alpha: float

    @property
    def classes(self) -> list[slice]:
        return [slice(start, stop) for start, stop in zip(self.bounds[:-1], self.bounds[1:], strict=True)]

    @cached_property
    def whole(self) -> Basis:
        return _basis(self.atoms, self.rotation, self.spectrum, self.prior)

    @cached_property
    def parts(self) -> list[Basis]:
        groups = [self.atoms[members] for members in self.classes]
        return [_basis(atoms, *_axes(atoms, self.prior), self.prior) for atoms in groups]

    @cached_property
    def probed_atoms(self) -> Array:
        return np.ascontiguousarray(self.atoms[:, self.probe], np.float32)

    def coefficients(self, code: Array) -> Array:
        return code @ self.rotation.T

    def signal(self, code: Array) -> Array:
        """The square length of each reconstruction, never quite zero."""
        return np.square(code, dtype=np.float64) @ self.spectrum + 1e-200

    def median_square(self, residuals: Array) -> Array:
        """Each row's median square residual, under the prior."""
        probed = np.square(residuals[:, self.probe])
        middle = probed.shape[1] // 2
        return np.partition(probed, middle, axis=1)[:, middle].astype(np.float64)

    def queries(self, rows: Block) -> tuple[Array, Array]:
        """The rows at unit length with masked features at zero, and the lengths that they had."""
        return unit_rows(dense(rows) * (self.prior > 0), self.prior, self.atoms.dtype)


def unit_rows(rows: Block, prior: Array, dtype: Any) -> tuple[Array, Array]:
    """Dense rows over their length in the unmasked features, and those lengths. Zero rows stay zero."""
    unit, lengths = np.empty(rows.shape, dtype), np.empty(rows.shape[0])
    for part in slices(len(unit), 64):
        values = dense(rows[part]).astype(np.float64)
        lengths[part] = row_lengths(values if prior.all() else values[:, prior > 0])
        # Only a masked feature can be this large.
        unit[part] = unit_length(values, lengths[part]).clip(-1e6, 1e6)
    return unit, lengths


def build_dictionary(
    rows: Block, codes: Array, prior: Array | None = None, dtype: Any = np.float32
) -> Dictionary:
    """`codes` number the classes from 0, and each class has a row. `prior` is u, at any scale."""
    prior = np.ones(rows.shape[1]) if prior is None else prior / prior.max()
    prior = (prior / prior.mean()).astype(dtype)
    prior[prior < 1e-12] = 0
    atoms, lengths = unit_rows(rows[np.argsort(codes, kind="stable")], prior, dtype)
    bounds = np.append(0, np.cumsum(np.bincount(codes)))
    noise, feature_noise = _noise(atoms, prior)
    alpha = noise * (SPARSE_ALPHA + CROWDED_ALPHA * min(1, len(atoms) / np.count_nonzero(prior)))
    return Dictionary(
        atoms,
        bounds,
        prior,
        lengths,
        noise,
        feature_noise,
        *_axes(atoms, prior),
        _probe(prior),
        alpha,
        CLASS_RELIEF * alpha,
    )


def _probe(prior: Array) -> Array:
    """Features drawn in proportion to the prior. Golden-ratio steps fall in with no image width."""
    kept = np.flatnonzero(prior)
    if len(kept) <= PROBE_SIZE and np.ptp(prior[kept]) == 0:
        return kept
    marks = np.sort(np.arange(1, PROBE_SIZE + 1) * (np.sqrt(5) - 1) / 2 % 1)
    mass = np.cumsum(prior, dtype=np.float64)
    return np.searchsorted(mass, marks * mass[-1])


def _noise(atoms: Array, prior: Array) -> tuple[float, float]:
    chosen = np.unique(np.linspace(0, len(atoms) - 1, 128).astype(int))
    closeness = (atoms[chosen] * prior) @ atoms.T
    closeness[np.arange(len(chosen)), chosen] = -np.inf
    squares = np.square(atoms[chosen] - atoms[closeness.argmax(axis=1)])[:, prior > 0] / 2
    noise = max(float(np.median(squares.sum(axis=1))), LEAST_NOISE)
    # Where most features are constant, as in the background of digits, their median says nothing.
    return noise, max(float(np.median(squares)), 0.2 * noise / squares.shape[1])


def _axes(atoms: Array, prior: Array) -> tuple[Array, Array]:
    """Eigenvectors and eigenvalues of the Gram matrix under the prior, without its null space."""
    n, d = atoms.shape
    root = np.sqrt(prior, dtype=np.float64)
    if n <= d:
        gram = np.zeros((n, n))
        for part in slices(d, 1024):
            columns = atoms[:, part] * root[part]
            gram += columns @ columns.T
        spectrum, rotation = np.linalg.eigh(gram)
    else:
        rotation, singular, _ = np.linalg.svd(atoms * root, full_matrices=False)
        spectrum = singular**2
    kept = spectrum >= 1e-13 * spectrum.max()
    return np.ascontiguousarray(rotation[:, kept], atoms.dtype), spectrum[kept].astype(atoms.dtype)


def _basis(atoms: Array, rotation: Array, spectrum: Array, prior: Array) -> Basis:
    vectors = map_rows(lambda axes: axes @ atoms, rotation.T, 256)
    vectors[:, prior == 0] = 0
    return Basis(vectors, rotation, spectrum, prior)
