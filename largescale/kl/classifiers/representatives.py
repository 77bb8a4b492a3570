"""Summarising large classes by the means of k-means cells, so that the dictionary has a bounded size."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, Block, dense, slices
from largescale.kl.classifiers.dictionary import unit_rows
from largescale.linalg.kmeans import cell_sums, kmeans, nearest_centre


@dataclass(frozen=True)
class ClassCells:
    """Centres of unit rows, class after class."""

    centres: Array
    codes: Array
    #: False for masked features.
    mask: Array


def shuffled_classes(codes: Array, rng: np.random.Generator) -> list[Array]:
    """The positions of each class's rows, in random order."""
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return [rng.permutation(members) for members in groups]


def class_quota(counts: Array, most: int) -> int:
    """The largest cap on a class's atoms that keeps their total within `most`, and at least 1."""
    counts = np.sort(counts)
    caps = (most - (np.cumsum(counts) - counts)) // np.arange(len(counts), 0, -1)
    over = counts > caps
    return max(int(caps[over][0]), 1) if over.any() else int(counts[-1])


def find_cells(sample: Block, codes: Array, quota: int, mask: Array, seed: int) -> ClassCells:
    """At most `quota` cells for each class that has rows in the sample."""
    rng, classes = np.random.default_rng(seed), np.unique(codes)
    centres = [kmeans(_directions(sample[codes == k], mask), quota, rng, rounds=6) for k in classes]
    return ClassCells(np.concatenate(centres), classes.repeat([len(group) for group in centres]), mask)


def sums_by_class_cell(
    cells: ClassCells, rows: Block, positions: Array, codes: Array
) -> tuple[Array, Array, Array]:
    """The cells that the rows at `positions` fall in, each within its own class, with sums and counts."""
    sums, counts = np.zeros(cells.centres.shape, np.float32), np.zeros(len(cells.centres), int)
    for k in np.unique(codes):
        own = slice(*np.searchsorted(cells.codes, (k, k + 1)))
        members = positions[codes == k]
        for part in slices(len(members), max(2**20 // rows.shape[1], 1)):
            points = dense(rows[members[part]]).astype(np.float32)
            nearest = nearest_centre(_directions(points, cells.mask), cells.centres[own])
            sums[own] += cell_sums(points, nearest, own.stop - own.start)
            counts[own] += np.bincount(nearest, minlength=own.stop - own.start)
    used = np.flatnonzero(counts)
    return used, sums[used], counts[used]


def _directions(rows: Block, mask: Array) -> Array:
    unit, _ = unit_rows(rows, mask, np.float32)
    unit *= mask
    return unit
