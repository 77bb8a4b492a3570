"""The rows that suggestions are chosen among, as a graph that fits in memory, and the choice."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from largescale.base.labelling import UNREACHED
from largescale.blocks import Array, sample_rows
from largescale.graph.propagation import N_NEIGHBORS
from largescale.neighbours.lists import Neighbours, list_matrix
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import NeighbourLists
from largescale.review.cells import cell_lists
from largescale.review.run import Run, nearest_of
from largescale.review.selection import choose_rows
from largescale.store.lazy import LazyArray

POOL_ROWS = 100_000
#: The most class probabilities held at once.
POOL_SCORES = 10_000_000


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


@dataclass(frozen=True)
class Pool:
    #: Row numbers, ascending. The other fields count in positions among them.
    rows: Array
    lists: Neighbours
    labelled: Array
    #: Whether no label reaches each row.
    unreached: Array
    probabilities: Array | None = None

    @classmethod
    def of_graph(cls, lists: NeighbourLists, n: int, seed: int) -> "Pool":
        rows = sample_rows(lists.indices.shape[0], max(POOL_ROWS, 2 * n), seed)
        return cls(rows, _among(lists, rows, seed), np.empty(0, np.int64), np.ones(len(rows), bool))

    @classmethod
    def of_run(cls, run: Run, n: int, seed: int) -> "Pool":
        size = max(min(POOL_ROWS, POOL_SCORES // len(run.classes)), 2 * n)
        given = run.some_labelled(size, seed)
        drawn = given, run.some_unlabelled(size, seed), _some_unreached(run, size // 10, seed)
        rows = np.unique(np.concatenate(drawn))
        if run.lists is not None and (len(rows) == run.n_rows or run.training.features is None):
            lists = _among(run.lists, rows, seed)
        else:
            k = min(N_NEIGHBORS, len(rows) - 1)
            lists = Metric("euclidean").search(run.points(rows, seed), k, "leaves", seed, 0.9)
        unreached = LazyArray(run.labelling.source)[rows] == UNREACHED
        probabilities = run.probabilities(rows)
        # However sure the model is of such a row, it may belong to a class that has no label yet.
        probabilities[unreached] = 1 / len(run.classes)
        return cls(rows, lists, np.searchsorted(rows, given), unreached, probabilities)

    def choose(self, n: int, seed: int) -> Array:
        """Up to `n` row numbers, best first, with one from each large group that no label reaches."""
        if len(self.labelled) == len(self.rows):
            return self.rows[:0]
        chosen = choose_rows(*self.lists, n, self.labelled, self.probabilities, seed)
        owed, added = np.zeros(len(chosen), bool), []
        for members in self._unreached_groups(n):
            if (inside := np.isin(chosen, members)).any():
                owed[inside.argmax()] = True
            else:
                added.append(members[0])
        kept = owed | (np.cumsum(~owed) <= n - len(added) - owed.sum())
        return self.rows[np.concatenate([np.array(added, np.int64), chosen[kept]])]

    def _unreached_groups(self, n: int) -> list[Array]:
        """The largest connected groups of unreached rows, each with its most central row first."""
        if not len(lost := np.flatnonzero(self.unreached)):
            return []
        edges = list_matrix(self.lists.indices, (self.lists.indices >= 0).astype(np.float32), len(self.rows))
        edges = edges[lost][:, lost]
        edges.eliminate_zeros()
        groups = connected_components(edges, directed=False)[1]
        order = np.argsort(-edges.sum(axis=0), kind="stable")
        sizes = np.bincount(groups)
        # Islands of a few rows can be many, and must not use up the whole budget.
        count = min(n, max(np.count_nonzero(10 * n * sizes >= len(self.rows)), -(-n // 4)))
        return [lost[order[groups[order] == group]] for group in np.argsort(-sizes, kind="stable")[:count]]


def choose_rows_of(source: Run | NeighbourLists, n: int, seed: int, skip: Array) -> tuple[Array, Array]:
    """Up to `n` rows to label, best first and none of `skip`; and why each is asked for."""
    wanted = n + len(skip)
    pool = (
        Pool.of_run(source, wanted, seed) if isinstance(source, Run) else Pool.of_graph(source, wanted, seed)
    )
    rows = pool.choose(wanted, seed)
    rows = rows[~np.isin(rows, skip)][:n]
    lost = pool.unreached[np.searchsorted(pool.rows, rows)]
    return rows, np.where(lost, "unlike any labelled row", "close call")
