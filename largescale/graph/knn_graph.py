"""The neighbour graph as users hold it."""

import os
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from largescale.blocks import Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.ids import StoredIds, store_ids
from largescale.engine.job import Job
from largescale.engine.plan import Plan
from largescale.engine.running import portable, running, seed_of
from largescale.errors import GraphWarning, InputError
from largescale.graph.edges import LearnedLists
from largescale.graph.weights import Heat
from largescale.io.data import Data, open_data
from largescale.neighbours.lists import list_matrix
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import NeighbourLists, Search, neighbour_lists
from largescale.store import runs
from largescale.store.lazy import LazyArray
from largescale.store.stores import Column

LOW_RECALL = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each row's nearest other rows, and the weights that a model gave to the edges."""

    lists: NeighbourLists | None
    lazy: bool = True
    ids: StoredIds | None = None
    #: At most one of these three says what the weights are; by default they are heat weights.
    heat: Heat | None = None
    learned: LearnedLists | None = None
    matrix: Block | None = None
    #: How many of each row's neighbours have heat weights, if not all.
    degree: int | None = None
    #: Whether the learned weights are averaged with their transpose.
    symmetric: bool = True

    @property
    def _lists(self) -> NeighbourLists:
        if self.lists is None:
            raise AttributeError(
                "This graph was given as a matrix, so it has no neighbour lists. Use to_scipy()."
            )
        return self.lists

    def _array(self, column: Column) -> Any:
        return LazyArray(column) if self.lazy else np.asarray(LazyArray(column))

    @cached_property
    def indices(self) -> Any:
        """(m, k) row numbers, nearest first, without the row itself."""
        return self._array(self._lists.indices)

    @cached_property
    def distances(self) -> Any:
        return self._array(self._lists.distances)

    @property
    def n_rows(self) -> int:
        return self._lists.indices.shape[0] if self.matrix is None else self.matrix.shape[0]

    @property
    def n_neighbors(self) -> int:
        return self._lists.indices.shape[1]

    @property
    def metric(self) -> str:
        return self._lists.metric.name

    @property
    def recall(self) -> float:
        """The share of true neighbours found, measured on a sample of rows by exact search."""
        return self._lists.recall

    def to_scipy(self, mode: str = "weight") -> Block:
        """The (m, m) CSR array S of edge weights or, with mode "distance", each row's distances."""
        if mode not in ("weight", "distance"):
            raise InputError(f"mode must be 'weight' or 'distance', not {mode!r}.")
        if mode == "weight" and self.matrix is not None:
            return self.matrix.copy()
        if mode == "weight" and self.learned is not None:
            indices, weights = (
                np.asarray(LazyArray(c)) for c in (self.learned.indices, self.learned.weights)
            )
            rebuilding = list_matrix(indices, weights, self.n_rows)
            rebuilding.eliminate_zeros()
            return ((rebuilding + rebuilding.T) / 2 if self.symmetric else rebuilding.T).tocsr()
        indices, distances = np.array(self.indices), np.array(self.distances)
        if mode == "distance":
            return list_matrix(indices, distances, self.n_rows)
        heat = self.heat or Heat.adapted(self._lists.typical)
        directed = list_matrix(indices[:, : self.degree], heat(distances[:, : self.degree]), self.n_rows)
        return directed.maximum(directed.T).tocsr()

    def save(self, path: runs.Location) -> None:
        """Store the neighbour lists, for `largescale.load` and for `graph=`."""
        with runs.destination(path, "graph") as destination:
            destination.publish(Graph(self._lists, ids=self.ids))

    def __repr__(self) -> str:
        if self.lists is None:
            return f"Graph(n_rows={self.n_rows})"
        lists = f"n_neighbors={self.n_neighbors}, metric={self.metric!r}, recall={self.recall:.3f}"
        return f"Graph(n_rows={self.n_rows}, {lists})"

    def __deepcopy__(self, memo: Any) -> "Graph":
        # It never changes, so the clones of an estimator share it.
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(portable(replace(self)))


def given_lists(graph: Any, n_rows: int) -> NeighbourLists:
    """The neighbour lists of a Graph, or of the saved graph or run at a path."""
    if isinstance(graph, str | os.PathLike):
        kind, saved = runs.read(graph)
        graph = saved if kind == "graph" else saved.fitted.training and saved.fitted.training.graph
    if not isinstance(graph, Graph) or graph.lists is None:
        raise InputError(
            "graph must be a Graph from knn_graph, or the path of a saved graph or of a run with one."
        )
    if graph.n_rows != n_rows:
        raise InputError(f"The graph has {graph.n_rows:,} rows, but the data has {n_rows:,}.")
    return graph.lists


def warn_of_low_recall(lists: NeighbourLists) -> None:
    if lists.recall < LOW_RECALL:
        message = (
            f"The search found about {lists.recall:.0%} of the true neighbours. The rows have little "
            "low-dimensional structure; a larger patch_rows (--patch-rows) may find more."
        )
        warnings.warn(message, GraphWarning, stacklevel=3)


def _planned(job: Job, given: Data, search: Search) -> tuple[Dataset, Plan]:
    data = intake.readable(job, given.source)
    search.check(data)
    plan = intake.plan(job, data, search.needs(data))
    job.announce(plan)
    return data, plan


def plan_graph(given: Data, search: Search, memory_limit: Any, work_dir: Any, n_jobs: int | None) -> Plan:
    with running(memory_limit, work_dir, n_jobs, False, given) as job:
        job.dry = True
        return _planned(job, given, search)[1]


def knn_graph(
    X: Any,
    n_neighbors: int = 15,
    metric: str = "euclidean",
    *,
    metric_params: dict[str, Any] | None = None,
    engine: str = "auto",
    recall: float = 0.98,
    patch_rows: int | None = None,
    memory_limit: str | int | None = None,
    work_dir: runs.Location | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Graph:
    """Find each row's `n_neighbors` nearest other rows, approximately, and measure the recall.

    `recall` is the share of true neighbours to aim for.
    """
    given = open_data(X)
    search = Search(
        n_neighbors, Metric(metric, metric_params or {}), engine, patch_rows, seed_of(random_state), recall
    )
    with running(memory_limit, work_dir, n_jobs, verbose, given) as job:
        data, _ = _planned(job, given, search)
        lists = neighbour_lists(job, intake.surveyed(job, data), search)
        warn_of_low_recall(lists)
        return Graph(lists, not data.rows.in_memory, store_ids(job, given))
