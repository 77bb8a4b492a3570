"""Approximate euclidean neighbours by matrix products over k-means leaves.

A query is compared with the points of its nearest few leaves: in 8-bit codes unless rows are narrow, and
along the leading principal axes if they are very wide. Its shortlist is then ranked by true distances. The
index chooses how many axes, leaves and shortlisted points it needs by trying them on some of its own rows.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from largescale.blocks import Array, slices, square_norms
from largescale.linalg.pca import principal_axes
from largescale.linalg.projection import Points, ScaledRows, projected, searchable
from largescale.linalg.scaling import Scaling, power_of_two_scaling
from largescale.linalg.threads import parallel_map
from largescale.neighbours.cells import LEAF_ROWS, Directory, cut_into_leaves
from largescale.neighbours.leaf_scan import Leaves
from largescale.neighbours.lists import PRODUCT_ROUNDINGS, Neighbours, in_doubt, offer_exactly, ranked

#: Rows are searched this many at a time.
BATCH = 1024
#: Up to this many rows, every leaf is searched in every dimension, so the search is exact.
EXACT_ROWS = 4096
#: A capped search compares no query with more points than this, whatever recall that costs.
MOST_COMPARISONS = 32768
#: The numbers of axes that are tried. Projecting pays only if it narrows the rows by this factor.
PROJECTED_WIDTHS, LEAST_NARROWING = (96, 192, 384), 6
#: Below this width, coding a query for each leaf costs more than the products save.
LEAST_CODED = 24
#: The effort is set from one row in this many, within these bounds.
ROWS_PER_TRIAL, TRIAL_QUERIES = 128, (256, 1024)
#: A search that must reach its recall tries more rows if they have fewer neighbours than this between them.
TRIAL_PAIRS = 2560
#: The trial's shortlist per neighbour, along axes and in codes alone. Needing half rules a form out.
TRIAL_SHORTLIST, CODED_SHORTLIST = 14, 4
#: Fewer neighbours than this get as long a trial shortlist, since a few more points on it cost little.
SHORT_LIST = 7
#: The parts of the allowed misses that may be left off the shortlist, along axes and in codes alone.
LOST_IN_PROJECTION, LOST_IN_CODES = 0.3, 0.05
#: Shortlists are this much longer than k, for what rounding in the products may reorder.
SPARE = 2
#: Where that may not do, a shortlist this many times as long is tried, and then every point of the leaves.
RETRY = 4
#: The percentage of the usual probes that a guest gets.
GUEST_EFFORT = 40
#: Offering each row to those that it lists usually divides the misses by at least this. A search that
#: must reach its recall checks that on up to so many missed pairs.
REVERSE_GAIN, REVERSE_TRIALS = 1.25, 128
#: It raises its effort if the recall would fall short by more than this.
SHORTFALL = 0.003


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
    #: Whether the leaves hold 8-bit codes.
    coded: bool = False
    #: Added to the square distance from each leaf's centre when choosing probes.
    handicaps: Array | None = None
    coded_directory: bool = False

    @classmethod
    def build(
        cls,
        rows: Array,
        k: int,
        seed: int,
        recall: float = 0.98,
        guests: Array | None = None,
        *,
        for_graph: bool = False,
        capped: bool = True,
    ) -> "LeafIndex":
        """Index `rows` to find about `recall` of the k nearest. With a recall of 1 the search is exact.

        `guests` marks rows that belong elsewhere, and so have no say in the effort. `for_graph` sets the
        effort for `self_query`, which needs less than `query` does.
        """
        rows, rng = searchable(rows), np.random.default_rng(seed)
        n, d = rows.shape
        sample = rows[rng.choice(n, min(n, 4096), replace=False)]
        scaling = power_of_two_scaling(sample)
        exact = n <= max(EXACT_ROWS, 4 * TRIAL_SHORTLIST * k) or recall >= 1
        residents = np.arange(n) if guests is None or guests.all() else np.flatnonzero(~guests)
        n_trials = int(np.clip(n // ROWS_PER_TRIAL, *TRIAL_QUERIES))
        n_trials = n_trials if capped else max(n_trials, TRIAL_PAIRS // k)
        trial = rng.choice(residents, n_trials, replace=len(residents) < n_trials)
        widths = [width for width in PROJECTED_WIDTHS if LEAST_NARROWING * width <= d and not exact]
        forms = [(width, True) for width in [*widths, None] if d >= LEAST_CODED and not exact]
        for width, coded in [*forms, (None, False)]:
            axes = None if width is None else principal_axes(scaling(sample), width, seed)[0]
            points = _points_of(rows, scaling, axes)
            cells = cut_into_leaves(points, coded, rng)
            index = cls(
                rows, scaling, axes, n_probes=len(cells.centres), surplus=1.0, coded=coded, **cells._asdict()
            )
            index.__dict__.update(_points=points)
            if not exact:
                index = index._tuned(k, recall, trial, for_graph, capped)
            if not coded or index.surplus * (k + 1) <= index._trial_shortlist(k) / 2:
                return index
            del points, index
        raise AssertionError("The last form is always taken.")

    def _trial_shortlist(self, k: int) -> int:
        surplus = TRIAL_SHORTLIST if self.axes is not None else CODED_SHORTLIST
        return surplus * (max(k, SHORT_LIST) + 1) if self.coded else k + 1

    @cached_property
    def _points(self) -> Points:
        return _points_of(self.rows, self.scaling, self.axes)

    @cached_property
    def _leaves(self) -> Leaves:
        return Leaves(self._points, self.order, self.bounds, self.centres, self.coded)

    @cached_property
    def _directory(self) -> Directory:
        return Directory(self.centres, self.handicaps, self.coded_directory)

    def _probes(self, points: Array) -> Array:
        """Each point's nearest leaves, the nearest of all first."""
        leaves, squares = self._directory.nearest(points, self.n_probes)
        nearest = np.arange(len(points)), squares.argmin(axis=1)
        leaves[nearest], leaves[:, 0] = leaves[:, 0].copy(), leaves[nearest]
        return leaves

    def _tuned(self, k: int, recall: float, trial: Array, for_graph: bool, capped: bool) -> "LeafIndex":
        """Set the effort from where some rows' true neighbours stand in the leaves and the shortlist."""
        keep, leaves, points = self._trial_shortlist(k), self._leaves, self._points

        def standings(rows: Array) -> Array:
            probes, squares = self._directory.nearest(points[rows], len(self.centres))
            probes = np.take_along_axis(probes, squares.argsort(axis=1), axis=1)
            positions, squares = leaves.shortlist(points[rows], probes, keep)
            positions = np.take_along_axis(positions, squares.argsort(axis=1), axis=1)
            true = ranked(self.rows[rows], self.rows, self.order[positions], k + 1, self.scaling.scale)
            query, place = np.nonzero(
                (self.order[positions][:, :, None] == true.indices[:, None, 1:]).any(axis=2)
            )
            leaf = np.searchsorted(self.bounds, positions[query, place], side="right") - 1
            ends = rows[query], self.order[positions[query, place]]
            return np.array([place, probes.argsort(axis=1)[query, leaf], *ends])

        parts = np.array_split(trial, max(4, len(trial) // 256))
        places, leaf_ranks, *pairs = np.hstack(parallel_map(standings, parts))

        def missing(misses: float) -> LeafIndex:
            lost = misses * (LOST_IN_PROJECTION if self.axes is not None else LOST_IN_CODES * self.coded)
            n_probes = min(max(int(np.quantile(leaf_ranks, 1 - misses + lost)) + 1, 3), len(self.centres))
            tuned = replace(
                self,
                n_probes=min(n_probes, MOST_COMPARISONS // LEAF_ROWS) if capped else n_probes,
                surplus=float(np.quantile(places, 1 - lost) + 1) / (k + 1),
            )
            tuned.__dict__.update(_points=points, _leaves=leaves, _directory=self._directory)
            return tuned

        tuned = missing((1 - recall) * (REVERSE_GAIN if for_graph else 1))
        if for_graph and not capped and len(missed := np.flatnonzero(leaf_ranks >= tuned.n_probes)):
            # A hub does not list the rows that list it, so it offers them nothing.
            rows, others = (ends[missed[:: -(-len(missed) // REVERSE_TRIALS)]] for ends in pairs)
            listed = tuned._search(self.rows[others], points[others], k, others).indices == rows[:, None]
            left = 1 - listed.any(axis=1).mean()
            if (1 - recall) * (REVERSE_GAIN * left - 1) > SHORTFALL:
                return missing((1 - recall) / left)
        return tuned

    def _search(self, rows: Array, points: Array, k: int, own: Array | None = None) -> Neighbours:
        keep, probes, scale = int((k + 1) * self.surplus) + SPARE, self._probes(points), self.scaling.scale

        def among_nearest(which: Array | slice, keep: int) -> tuple[Neighbours, Array]:
            """The lists of some queries, and the places of those that rounding leaves in doubt."""
            positions, squares = self._leaves.shortlist(some := points[which], probes[which], keep)
            if len(short := np.flatnonzero(positions[:, min(k, len(self.rows) - 1)] < 0)):
                everywhere = np.tile(np.arange(len(self.centres)), (len(short), 1))
                positions[short] = self._leaves.shortlist(some[short], everywhere, keep)[0]
            candidates = np.where(positions < 0, -1, self.order[positions])
            if own is not None:
                candidates[candidates == own[which, None]] = -1
            found = ranked(rows[which], self.rows, candidates, k, scale)
            # Codes that cannot tell rows apart have given way to float32 already.
            if self.coded or self.axes is not None:
                return found, short[:0]
            return found, in_doubt(found, scale, self._least_left_out(some, positions, squares))

        found, doubtful = among_nearest(slice(None), keep)
        if not len(doubtful):
            return found
        (found.indices[doubtful], found.distances[doubtful]), still = among_nearest(doubtful, RETRY * keep)
        for leaf in np.unique(visited := probes[doubtful := doubtful[still]]):
            members = self.order[self.bounds[leaf] : self.bounds[leaf + 1]]
            offer_exactly(
                found, doubtful[(visited == leaf).any(axis=1)], rows, self.rows, members, scale, own
            )
        return found

    def _least_left_out(self, points: Array, positions: Array, squares: Array) -> Array:
        """The least true square distance of a point that is not on a shortlist in float32."""
        eps, leaf = np.finfo(np.float32).eps, np.searchsorted(self.bounds, positions[:, 0], side="right") - 1
        products = PRODUCT_ROUNDINGS * eps * square_norms(points - self.centres[leaf])
        # The points themselves were rounded when they were scaled.
        cutoffs = np.sqrt((squares.max(axis=1) - products).clip(0)) - eps * np.sqrt(square_norms(points))
        return cutoffs.clip(0) ** 2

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
        return found


def _points_of(rows: Array, scaling: Scaling, axes: Array | None) -> Points:
    return ScaledRows(rows, scaling) if axes is None else projected(rows, scaling, axes)
