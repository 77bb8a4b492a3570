"""A sample of a run's rows on a graph that fits in memory: what suggestions and explanations work from."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from largescale.base.labelling import UNREACHED
from largescale.blocks import Array, sample_rows
from largescale.default.anchors import attach_labels, own_links, widened
from largescale.default.passes import TopLevel, linked_rows
from largescale.graph.propagation import N_NEIGHBORS, NormalisedGraph
from largescale.graph.weights import edge_weights
from largescale.neighbours.lists import Neighbours
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import NeighbourLists
from largescale.review.cells import cell_lists
from largescale.review.run import Run, nearest_of
from largescale.review.selection import FIRST_STEPS, LATER_STEPS, cover, need_of, places_of
from largescale.store.lazy import LazyArray

#: The rows that are sampled from a run that keeps no sample, and the most class probabilities held at once.
POOL_ROWS, POOL_SCORES = 100_000, 10_000_000
#: This share of a sheet is drawn at random. Such rows reveal the classes' sizes, and confident mistakes.
RANDOM_SHARE = 0.15
#: Islands of a few rows can be many, so those too small for a fair share of a sheet get at most this part.
ISLAND_SHARE = 0.1
#: An unreached row is needed this much, where a toss-up is needed 1. A few labels tell what a region is.
UNREACHED_NEED = 0.15
#: A row's need is multiplied by its chance of getting an answer, to this power.
ANSWERABLE_POWER = 6


@dataclass(frozen=True)
class Pool:
    rows: Array
    #: How many of the run's rows each stands for: 0 for one that was added to a uniform sample.
    stands_for: Array
    weights: sparse.csr_array
    #: (rows, nodes): where each row lies in the graph.
    links: sparse.csr_array
    #: The labelled rows, and the node of each.
    labelled: Array
    labelled_nodes: Array
    unreached: Array
    probabilities: Array | None = None

    @classmethod
    def of_graph(cls, lists: NeighbourLists, n: int, seed: int) -> "Pool":
        m, none = lists.indices.shape[0], np.empty(0, np.int64)
        rows = sample_rows(m, max(POOL_ROWS, 2 * n), seed)
        weights, stands_for = edge_weights(_among(lists, rows, seed)), np.full(len(rows), m / len(rows))
        return cls(
            rows,
            stands_for,
            weights,
            own_links(np.arange(len(rows)), len(rows)),
            none,
            none,
            np.ones(len(rows), bool),
        )

    @classmethod
    def of_run(cls, run: Run, n: int, seed: int, including: Array | None = None) -> "Pool":
        """With at least `n` unlabelled rows, if the run has them."""
        extra = np.empty(0, np.int64) if including is None else including
        if run.training.anchors is not None:
            return cls._of_top_level(run, run.training.anchors, n, seed, extra)
        size = max(min(POOL_ROWS, POOL_SCORES // len(run.classes)), 2 * n)
        given, uniform = run.some_labelled(size, seed), run.some_unlabelled(size, seed)
        rows = np.unique(np.concatenate([given, uniform, _some_unreached(run, size // 10, seed), extra]))
        if run.lists is not None and (len(rows) == run.n_rows or run.training.features is None):
            lists = _among(run.lists, rows, seed)
        else:
            lists = Metric("euclidean").search(
                run.points(rows, seed), min(N_NEIGHBORS, len(rows) - 1), "leaves", seed, 0.9
            )
        unreached, probabilities = LazyArray(run.labelling.source)[rows] == UNREACHED, run.probabilities(rows)
        stands_for = np.isin(rows, uniform) * (run.n_rows - len(run.labels.rows)) / max(len(uniform), 1)
        links = own_links(np.arange(len(rows)), len(rows))
        return cls(
            rows,
            stands_for,
            edge_weights(lists),
            links,
            given,
            np.searchsorted(rows, given),
            unreached,
            probabilities,
        )

    @classmethod
    def _of_top_level(cls, run: Run, level: TopLevel, n: int, seed: int, extra: Array) -> "Pool":
        """From the sample that the default model keeps, so the time does not grow with the run."""
        hierarchy, sample = level.hierarchy, level.hierarchy.sample
        rows, stored = sample.rows, [sample.features, sample.groups, sample.shares]
        stands_for = (np.arange(len(rows)) < sample.n_random) * run.n_rows / sample.n_random
        if len(rows) - np.isin(rows, run.labels.rows).sum() < n:
            extra = np.r_[extra, run.some_unlabelled(n, seed)]
        if len(extra := np.setdiff1d(extra, rows)):
            assert run.training.features is not None
            columns = run.training.features, hierarchy.groups, hierarchy.shares
            stored = [
                np.concatenate([held, LazyArray(column)[extra]])
                for held, column in zip(stored, columns, strict=True)
            ]
            rows, stands_for = np.r_[rows, extra], np.r_[stands_for, np.zeros(len(extra))]
        linked = linked_rows(stored[0], stored[1], stored[2], len(hierarchy.top.sizes))
        probabilities, novelty = level.hand_down.two_likeliest(linked)
        anchors, nodes = attach_labels(hierarchy.top, level.labelled)
        links = widened(linked.links, len(anchors))
        return cls(
            rows, stands_for, anchors.weights, links, run.labels.rows, nodes, novelty > 0.5, probabilities
        )

    def unreached_groups(self) -> list[Array]:
        """The connected groups of unreached rows, as positions: the largest first, each from its centre."""
        if not len(lost := np.flatnonzero(self.unreached & ~np.isin(self.rows, self.labelled))):
            return []
        nodes, node_of = np.unique(self.links.indices[self.links.indptr[lost]], return_inverse=True)
        edges = self.weights[nodes][:, nodes]
        groups = connected_components(edges > 0, directed=False)[1][node_of]
        sizes = np.bincount(groups, np.maximum(self.stands_for[lost], 1))
        order = np.lexsort((-edges.sum(axis=0)[node_of], groups, -sizes[groups]))
        return np.split(lost[order], np.flatnonzero(np.diff(groups[order])) + 1)

    def _answerable(self, graph: NormalisedGraph, skipped: Array) -> Array:
        """For each row, the share of the questions around it that got an answer."""
        answers = np.bincount(self.labelled_nodes, minlength=self.links.shape[1])
        asked = np.stack([answers, answers + self.links[np.flatnonzero(skipped)].sum(axis=0)], axis=1)
        around = self.links @ graph.smooth(asked.astype(np.float32), LATER_STEPS)
        # Where nothing was asked, an answer is to be expected.
        doubt = 0.1 * around[:, 1].mean()
        return (around[:, 0] + doubt) / (around[:, 1] + doubt)

    def choose(self, n: int, seed: int, skip: Array) -> tuple[Array, Array]:
        rng = np.random.default_rng([seed, len(self.labelled)])
        open_to = ~np.isin(self.rows, np.r_[self.labelled, skip])
        uniform = np.flatnonzero(open_to & (self.stands_for > 0))
        drawn = rng.permutation(uniform)[: 0 if self.probabilities is None else int(RANDOM_SHARE * n)]
        open_to[drawn] = False

        # A region whose rows were left blank has been asked about.
        skipped, least = np.isin(self.rows, skip), self.stands_for.sum() / (10 * n)
        groups = [
            group for group in self.unreached_groups() if open_to[group[0]] and not skipped[group].any()
        ]
        large = sum(self.stands_for[group].sum() >= least for group in groups)
        visits = np.array(
            [group[0] for group in groups[: max(large, int(np.ceil(ISLAND_SHARE * n)))]], np.int64
        )[: n - len(drawn)]
        open_to[visits] = False

        others = np.flatnonzero(open_to)
        graph, need = NormalisedGraph.of(self.weights), np.ones(len(self.rows))
        if self.probabilities is not None:
            need = np.where(self.unreached, UNREACHED_NEED, need_of(self.probabilities))
        if skipped.any():
            need *= self._answerable(graph, skipped) ** ANSWERABLE_POWER
        places = places_of(graph, FIRST_STEPS if self.probabilities is None else LATER_STEPS, rng)
        asked = self.links[np.r_[drawn, visits, np.flatnonzero(skipped)]]
        taken = sparse.vstack([own_links(self.labelled_nodes, self.links.shape[1]), asked], format="csr")
        chosen = np.r_[
            visits,
            others[cover(places, self.links[others], need[others], taken, n - len(drawn) - len(visits), rng)],
        ]
        lost = "stands for many rows" if self.probabilities is None else "unlike any labelled row"
        reasons = np.r_[np.where(self.unreached[chosen], lost, "close call"), np.full(len(drawn), "random")]
        return self.rows[np.r_[chosen, drawn]], reasons


def _among(lists: NeighbourLists, rows: Array, seed: int) -> Neighbours:
    if len(rows) < lists.indices.shape[0]:
        return cell_lists(lists.indices, rows, seed)
    return Neighbours(np.asarray(nearest_of(lists.indices)), np.asarray(nearest_of(lists.distances)))


def _some_unreached(run: Run, size: int, seed: int) -> Array:
    """A random `size` of the unreached rows, which a sample of all rows could miss."""
    source, found, seen = run.labelling.source, [np.empty(0, np.int64)], 0
    wanted = sample_rows(run.labelling.n_unreached, size, seed)
    for number in range(source.n_chunks if len(wanted) else 0):
        rows = source.span(number)[0] + np.flatnonzero(source[number] == UNREACHED)
        found.append(rows[wanted[(wanted >= seen) & (wanted < seen + len(rows))] - seen])
        seen += len(rows)
    return np.concatenate(found)


def choose_rows_of(source: Run | NeighbourLists, n: int, seed: int, skip: Array) -> tuple[Array, Array]:
    """Up to `n` rows to label, best first and none of `skip`; and why each is asked for."""
    wanted = n + len(skip)
    pool = (
        Pool.of_run(source, wanted, seed, skip)
        if isinstance(source, Run)
        else Pool.of_graph(source, wanted, seed)
    )
    return pool.choose(n, seed, skip)


def unreached_groups(run: Run, n: int, seed: int) -> list[tuple[int, Array]]:
    """The `n` largest groups of unreached rows: about how many each has, and some from its centre."""
    pool = Pool.of_run(run, n, seed)
    sizes = np.maximum(pool.stands_for, 1)
    return [
        (min(round(sizes[group].sum()), run.labelling.n_unreached), pool.rows[group])
        for group in pool.unreached_groups()[:n]
    ]


def weightiest_labels(run: Run, row: int, n: int) -> tuple[Array, Array]:
    """The `n` labelled rows that a walk from `row` is likeliest to meet first, and those chances.

    A model with no graph of the rows has none.
    """
    if run.training.anchors is None and run.lists is None:
        return np.empty(0, np.int64), np.empty(0)
    pool = Pool.of_run(run, 1, 0, np.array([row]))
    start = pool.links[np.flatnonzero(pool.rows == row)].toarray()[0]
    nodes, places, copies = np.unique(pool.labelled_nodes, return_inverse=True, return_counts=True)
    chances = (NormalisedGraph.of(pool.weights).first_meetings(start, nodes, 1000) / copies)[places].astype(
        np.float64
    )
    order = np.argsort(-chances, kind="stable")[: min(n, np.count_nonzero(chances > 1e-4))]
    return pool.labelled[order], chances[order] / max(chances.sum() + 1e-9, 1)
