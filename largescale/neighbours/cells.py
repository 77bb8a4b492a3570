"""Cutting points into leaves by k-means, and finding the leaves that are nearest to a query."""

from typing import NamedTuple

import numpy as np

from largescale.blocks import Array, slices, square_norms
from largescale.linalg.kmeans import cell_sums, kmeans, nearest_centre
from largescale.linalg.projection import Points
from largescale.linalg.threads import map_rows, parallel_sum
from largescale.neighbours.leaf_scan import Leaves

#: The mean size of a leaf. Smaller ones hold fewer needless points, but there are more to choose among.
LEAF_ROWS = 192
#: k-means sees this many points of each leaf.
SAMPLE_PER_LEAF = 24
#: A leaf's points lie at |q − centre|² + spread on average, and its nearest ones at about half the spread.
SPREAD_WEIGHT = 0.5
#: Codes get a square distance wrong by about a hundredth of the centres' square spread. They can tell leaves
#: apart if those lie this far from each other, in the same units.
CODED_GAP = 0.1


class Directory:
    """The leaves' centres as one leaf, to be searched for probes."""

    def __init__(self, centres: Array, handicaps: Array | None, coded: bool) -> None:
        n, middle = len(centres), np.median(centres, axis=0)[None]
        self.leaves = Leaves(centres, np.arange(n), np.array([0, n]), middle, coded)
        if handicaps is not None:
            self.leaves.handicap(handicaps)

    def nearest(self, points: Array, n: int) -> tuple[Array, Array]:
        """Each point's n nearest leaves, unordered, and their square distances."""
        return self.leaves.shortlist(points, np.zeros((len(points), 1), int), n)


class Cells(NamedTuple):
    #: Row numbers, leaf after leaf.
    order: Array
    bounds: Array
    centres: Array
    #: Added to the square distance from each leaf's centre when choosing probes.
    handicaps: Array
    coded_directory: bool


def _far_apart(some: Array) -> bool:
    """Whether points that are as many as the leaves lie far enough apart for a coded directory."""
    gaps = Directory(some, None, False).nearest(some[:64], 2)[1].max(axis=1)
    return bool(np.quantile(gaps, 0.25) > CODED_GAP * np.median(square_norms(some - np.median(some, axis=0))))


def cut_into_leaves(points: Points, may_code: bool, rng: np.random.Generator) -> Cells:
    n_leaves = -(-len(points) // LEAF_ROWS)
    sample = points[rng.choice(len(points), min(len(points), SAMPLE_PER_LEAF * n_leaves), replace=False)]
    coded = may_code and _far_apart(sample[:n_leaves])

    def nearest(some: Array, centres: Array) -> Array:
        directory = Directory(centres, None, coded)
        return map_rows(lambda part: directory.nearest(part, 1)[0][:, 0], some, 1024)

    centres = kmeans(sample, n_leaves, rng, nearest=nearest if coded else nearest_centre)
    # Leaves that are near each other get near numbers, so that a batch of queries shares its probes.
    districts = nearest_centre(centres, kmeans(centres, int(n_leaves**0.5), rng))
    centres = centres[np.argsort(districts, kind="stable")]
    directory = Directory(centres, None, coded)
    cells, squares = np.empty(len(points), np.min_scalar_type(len(centres))), np.empty(len(points))

    def sums(part: slice) -> Array:
        some = points[part]
        cells[part], squares[part] = (found[:, 0] for found in directory.nearest(some, 1))
        return cell_sums(some, cells[part], len(centres))

    totals, sizes = parallel_sum(sums, slices(len(points), 2048)), np.bincount(cells, minlength=len(centres))
    means = (totals / np.maximum(sizes, 1)[:, None]).astype(np.float32)
    # Points have about unit spread. Only a wild one moves a mean further, and its leaf would then be lost.
    means = np.where(np.abs(means - centres).max(axis=1, keepdims=True) > 4, centres, means)
    tame = np.minimum(squares, 2 * np.quantile(squares, 0.9))
    spreads = np.bincount(cells, tame, len(centres)) / np.maximum(sizes, 1) - square_norms(means - centres)
    # A crowd of duplicates cannot be split by position, so it is cut into several leaves with one centre.
    pieces = -(-sizes // (4 * LEAF_ROWS))
    sizes = np.concatenate(
        [(size + np.arange(n)) // max(n, 1) for size, n in zip(sizes, pieces, strict=True)]
    )
    order = np.argsort(cells, kind="stable").astype(np.int32)
    handicaps = np.repeat(SPREAD_WEIGHT * spreads.clip(0), pieces).astype(np.float32)
    return Cells(order, np.r_[0, np.cumsum(sizes)], np.repeat(means, pieces, axis=0), handicaps, coded)
