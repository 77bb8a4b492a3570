"""Approximate euclidean neighbours by matrix products over k-means leaves.

A query is compared with the points of its nearest few leaves, along the leading principal axes when rows
are wide. Its shortlist is then ranked by true distances. The index chooses how many axes, leaves and
shortlisted points it needs by trying them on some of its own rows.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from largescale.blocks import Array, slices
from largescale.linalg.kmeans import cell_sums, kmeans, nearest_centre
from largescale.linalg.pca import principal_axes
from largescale.linalg.projection import Points, ScaledRows, projected, searchable
from largescale.linalg.scaling import Scaling, power_of_two_scaling
from largescale.linalg.threads import parallel_map, parallel_sum
from largescale.neighbours.leaf_scan import Leaves
from largescale.neighbours.lists import Neighbours, ranked
from largescale.neighbours.refinement import links_of, second_neighbours

LEAF_ROWS = 192
#: Rows are searched this many at a time.
BATCH = 1024
#: Up to this many rows, every leaf is searched in every dimension, so the search is exact.
EXACT_ROWS = 4096
#: No query is compared with more points than this, whatever recall that costs.
MOST_COMPARISONS = 32768
PROJECTED_WIDTHS = (95, 191, 383)
TRIAL_QUERIES = 256
TRIAL_SHORTLIST = 14
#: Shortlists are this much longer than k, for what rounding in the products may reorder.
SPARE = 2
#: The percentage of the usual probes that a guest gets.
GUEST_EFFORT = 40
#: A round of refinement leaves about one miss in this many.
REFINEMENT_GAIN = 4


class Cells(NamedTuple):
    #: Row numbers, leaf after leaf.
    order: Array
    bounds: Array
    centres: Array


def _cut_into_leaves(points: Points, rng: np.random.Generator) -> Cells:
    n_leaves = -(-len(points) // LEAF_ROWS)
    sample = points[rng.choice(len(points), min(len(points), 24 * n_leaves), replace=False)]
    centres = kmeans(sample, n_leaves, rng)
    # Leaves that are near each other get near numbers, so that a batch of queries shares its probes.
    centres = centres[
        np.argsort(nearest_centre(centres, kmeans(centres, int(n_leaves**0.5), rng)), kind="stable")
    ]
    cells = np.empty(len(points), np.min_scalar_type(len(centres)))

    def sums(part: slice) -> Array:
        cells[part] = nearest_centre(some := points[part], centres)
        return cell_sums(some, cells[part], len(centres))

    totals, sizes = parallel_sum(sums, slices(len(points), 2048)), np.bincount(cells, minlength=len(centres))
    means = (totals / np.maximum(sizes, 1)[:, None]).astype(np.float32)
    # Points have about unit spread. Only a wild one moves a mean further, and its leaf would then be lost.
    centres = np.where(np.abs(means - centres).max(axis=1, keepdims=True) > 4, centres, means)
    # A crowd of duplicates cannot be split by position, so it is cut into several leaves with one centre.
    pieces = -(-sizes // (4 * LEAF_ROWS))
    sizes = np.concatenate(
        [(size + np.arange(n)) // max(n, 1) for size, n in zip(sizes, pieces, strict=True)]
    )
    order = np.argsort(cells, kind="stable").astype(np.int32)
    return Cells(order, np.r_[0, np.cumsum(sizes)], np.repeat(centres, pieces, axis=0))


@dataclass(frozen=True)
class LeafIndex:
    rows: Array
    scaling: Scaling
    axes: Array | None
    order: Array
    bounds: Array
    centres: Array
    n_probes: int
    #: Shortlisted points per neighbour wanted.
    surplus: float
    #: Whether `self_query` goes on to the neighbours of neighbours.
    refined: bool = False

    @classmethod
    def build(
        cls, rows: Array, k: int, seed: int, recall: float = 0.98, guests: Array | None = None
    ) -> "LeafIndex":
        """Index `rows` to find about `recall` of the k nearest. With a recall of 1 the search is exact.

        `guests` marks rows that belong elsewhere, and so have no say in the effort.
        """
        rows, rng = searchable(rows), np.random.default_rng(seed)
        n, d = rows.shape
        sample = rows[rng.choice(n, min(n, 4096), replace=False)]
        scaling = power_of_two_scaling(sample)
        exact = n <= max(EXACT_ROWS, 4 * TRIAL_SHORTLIST * k) or recall >= 1
        residents = np.arange(n) if guests is None or guests.all() else np.flatnonzero(~guests)
        for width in [*(width for width in PROJECTED_WIDTHS if 2 * width <= d and not exact), None]:
            axes = None if width is None else principal_axes(scaling(sample), width, seed)[0]
            points = _points_of(rows, scaling, axes)
            cells = _cut_into_leaves(points, rng)
            index = cls(rows, scaling, axes, *cells, len(cells.centres), 1.0)
            leaves = index._lay_out(points)
            if not exact:
                index = index._tuned(
                    leaves,
                    points,
                    k,
                    recall,
                    rng.choice(residents, TRIAL_QUERIES, len(residents) < TRIAL_QUERIES),
                )
            if axes is None or index.surplus <= TRIAL_SHORTLIST / 2:
                index.__dict__.update(_points=points, _leaves=leaves)
                break
            del points, leaves
        return index

    @cached_property
    def _points(self) -> Points:
        return _points_of(self.rows, self.scaling, self.axes)

    @cached_property
    def _leaves(self) -> Leaves:
        return self._lay_out(self._points)

    def _lay_out(self, points: Points) -> Leaves:
        return Leaves(points, self.order, self.bounds, self.centres)

    @cached_property
    def _directory(self) -> Leaves:
        """The leaves' centres as one leaf, to be searched for probes."""
        n, middle = len(self.centres), np.median(self.centres, axis=0)[None]
        return Leaves(self.centres, np.arange(n), np.array([0, n]), middle)

    def _probes(self, points: Array) -> Array:
        """Each point's nearest leaves, the nearest of all first."""
        leaves, squares = self._directory.shortlist(points, np.zeros((len(points), 1), int), self.n_probes)
        nearest = np.arange(len(points)), squares.argmin(axis=1)
        leaves[nearest], leaves[:, 0] = leaves[:, 0].copy(), leaves[nearest]
        return leaves

    def _tuned(self, leaves: Leaves, points: Points, k: int, recall: float, trial: Array) -> "LeafIndex":
        """Set the effort from where some rows' true neighbours stand in the leaves and the shortlist."""
        keep = (k + 1) * (1 if self.axes is None else TRIAL_SHORTLIST)

        def standings(rows: Array) -> Array:
            probes = np.argsort(
                (self.centres**2).sum(axis=1) - 2 * points[rows] @ self.centres.T, axis=1, kind="stable"
            )
            positions, squares = leaves.shortlist(points[rows], probes, keep)
            positions = np.take_along_axis(positions, squares.argsort(axis=1), axis=1)
            true = ranked(self.rows[rows], self.rows, self.order[positions], k + 1, self.scaling.scale)
            query, place = np.nonzero(
                (self.order[positions][:, :, None] == true.indices[:, None, 1:]).any(axis=2)
            )
            leaf = np.searchsorted(self.bounds, positions[query, place], side="right") - 1
            return np.array([place, probes.argsort(axis=1)[query, leaf]])

        places, leaf_ranks = np.hstack(parallel_map(standings, np.split(trial, 4)))
        lost_in_projection = 0 if self.axes is None else (1 - recall) * 0.3
        n_probes = int(np.quantile(leaf_ranks, recall + lost_in_projection)) + 1
        fewer = int(np.quantile(leaf_ranks, max(1 - REFINEMENT_GAIN * (1 - recall), 0))) + 1
        # Refinement costs about as much as ten probes, and needs rows whose neighbours keep to a few leaves.
        refined = recall > 0.985 and fewer + 10 < n_probes and fewer < len(self.centres) / 3
        n_probes = fewer if refined else n_probes
        return replace(
            self,
            refined=refined,
            n_probes=min(max(n_probes, 3), MOST_COMPARISONS // LEAF_ROWS, len(self.centres)),
            surplus=float(np.quantile(places, 1 - lost_in_projection) + 1) / (k + 1),
        )

    def _search(self, rows: Array, points: Array, k: int, own: Array | None = None) -> Neighbours:
        keep = int((k + 1) * self.surplus) + SPARE
        positions, _ = self._leaves.shortlist(points, self._probes(points), keep)
        if len(short := np.flatnonzero(positions[:, min(k, len(self.rows) - 1)] < 0)):
            everywhere = np.tile(np.arange(len(self.centres)), (len(short), 1))
            positions[short] = self._leaves.shortlist(points[short], everywhere, keep)[0]
        candidates = np.where(positions < 0, -1, self.order[positions])
        if own is not None:
            candidates[candidates == own[:, None]] = -1
        return ranked(rows, self.rows, candidates, k, self.scaling.scale)

    def query(self, rows: Array, k: int) -> Neighbours:
        """The k nearest indexed rows of each of `rows`."""
        found = Neighbours.empty(len(rows), k)

        def search(part: slice) -> None:
            queries = searchable(rows[part])
            points = projected(queries, self.scaling, self.axes)
            found.indices[part], found.distances[part] = self._search(queries, points, k)

        self._leaves  # noqa: B018  (built once, before the threads need it)
        parallel_map(search, slices(len(rows), 8192))
        return found

    def self_query(self, k: int, guests: Array | None = None) -> Neighbours:
        """The k nearest other rows of each indexed row.

        Only the nearest few of a guest's can be true neighbours, so it is searched with less effort.
        """
        found, hasty = Neighbours.empty(len(self.rows), k), copy(self)
        if self.n_probes < len(self.centres):
            hasty.__dict__.update(
                n_probes=-(-self.n_probes * GUEST_EFFORT // 100), surplus=max(self.surplus / 2, 1)
            )
        is_guest = np.zeros(len(self.rows), bool) if guests is None else guests[self.order]
        groups = (self, self.order[~is_guest]), (hasty, self.order[is_guest])

        def search(batch: tuple[LeafIndex, Array]) -> None:
            index, own = batch
            found.indices[own], found.distances[own] = index._search(
                self.rows[own], self._points[own], k, own
            )

        parallel_map(
            search, [(index, own[part]) for index, own in groups for part in slices(len(own), BATCH)]
        )
        found.offer_reverse()
        if self.refined:
            self._refine(found, groups[0][1])
        return found

    def _refine(self, found: Neighbours, rows: Array) -> None:
        links, leaf_of = links_of(found.indices), np.empty(len(self.rows), np.int32)
        leaf_of[self.order] = np.repeat(np.arange(len(self.centres)), np.diff(self.bounds))

        def refine(part: slice) -> None:
            own = rows[part]
            candidates = second_neighbours(links, leaf_of, own, self._probes(self._points[own]))
            found.offer(
                own,
                *ranked(self.rows[own], self.rows, candidates, found.indices.shape[1], self.scaling.scale),
            )

        parallel_map(refine, slices(len(rows), 2048))
        found.offer_reverse()


def _points_of(rows: Array, scaling: Scaling, axes: Array | None) -> Points:
    return ScaledRows(rows, scaling) if axes is None else projected(rows, scaling, axes)
