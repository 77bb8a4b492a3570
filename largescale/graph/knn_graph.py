"""The neighbour graph as users hold it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.ids import StoredIds, store_ids
from largescale.engine.job import Job
from largescale.engine.origin import Origin
from largescale.engine.plan import Plan
from largescale.engine.running import running, seed_of
from largescale.errors import GraphWarning, InputError
from largescale.graph.edges import LearnedLists
from largescale.graph.given import GivenGraph
from largescale.graph.weights import Heat
from largescale.io import row_ids
from largescale.io.data import Data, open_data
from largescale.neighbours.lists import list_matrix
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import NeighbourLists, Search, neighbour_lists
from largescale.store import runs
from largescale.store.lazy import LazyArray
from largescale.store.pickling import portable
from largescale.store.stores import Column

#: A measured recall gets a warning under this, or this far under the one that was asked for.
LOW_RECALL, SHORTFALL = 0.8, 0.03


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each row's nearest other rows, and the weights that a model gave to the edges."""

    lists: NeighbourLists | None
    lazy: bool = True
    ids: StoredIds | None = None
    #: At most one of these four says what the weights are; by default they are heat weights.
    heat: Heat | None = None
    learned: LearnedLists | None = None
    given: GivenGraph | None = None
    #: The user's own graph, as format 1 held it.
    matrix: Block | None = None
    #: How many of each row's neighbours have heat weights, if not all.
    degree: int | None = None
    #: Whether the learned weights are averaged with their transpose.
    symmetric: bool = True
    #: Where the data was.
    origin: Origin | None = None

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
        if self.given is not None:
            return self.given.n_rows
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
        if mode == "weight" and self.given is not None:
            return self.given.read(0, self.n_rows)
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

    def to_anndata(self, adata: Any, key: str | None = None) -> None:
        """Put the graph where scanpy looks for its neighbours, matched to the cells by their ids.

        `key` is scanpy's `key_added`, to be passed to its tools as `neighbors_key`.
        """
        rows, prefix = self._rows_of(adata), "" if key is None else f"{key}_"
        matrices = {"connectivities": self.to_scipy()}
        params: dict[str, Any] = {"method": "gauss"}
        if self.lists is None:
            params["n_neighbors"] = round(matrices["connectivities"].nnz / self.n_rows) + 1
        else:
            matrices["distances"] = self.to_scipy("distance")
            # scanpy counts each cell among its own neighbours.
            params |= {"n_neighbors": self.n_neighbors + 1, "metric": self.metric}
        if self.lists is None and f"{prefix}distances" in adata.obsp:  # They are another graph's.
            del adata.obsp[f"{prefix}distances"]
        for name, matrix in matrices.items():
            adata.obsp[prefix + name] = sparse.csr_matrix(matrix if rows is None else matrix[rows][:, rows])
        keys = {f"{name}_key": prefix + name for name in ("connectivities", "distances")}
        adata.uns[key or "neighbors"] = {**keys, "params": params}

    def _rows_of(self, adata: Any) -> Array | None:
        """The graph's row for each cell, or None if they are in one order."""
        if self.ids is not None:
            named = self.ids.name in adata.obs
            names = np.asarray(adata.obs[self.ids.name] if named else adata.obs_names)
            if row_ids.digest(self.ids) == row_ids.digest(lambda: iter([names])):
                return None
            rows = row_ids.rows_of_ids(self.ids, names)
            same_kind = named or (self.ids.name == "obs_names" and (rows >= 0).all())
            if same_kind or not row_ids.are_counting(names):
                if len(lost := names[rows < 0]):
                    raise InputError(
                        f"{len(lost):,} cells, such as {lost[0]!r}, are not each on one row of the graph."
                    )
                return rows
        if adata.n_obs != self.n_rows:
            raise InputError(f"The graph has {self.n_rows:,} rows, but the AnnData has {adata.n_obs:,}.")
        return None

    def save(self, path: runs.Location) -> None:
        """Store the neighbour lists, or the user's own graph, for `largescale.load` and for `graph=`."""
        with runs.destination(path, "graph") as destination:
            destination.publish(
                Graph(self._lists, ids=self.ids, origin=self.origin) if self.given is None else self
            )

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


def warn_of_low_recall(lists: NeighbourLists, asked: float | None = None) -> None:
    if lists.recall < (LOW_RECALL if asked is None else asked - SHORTFALL):
        message = (
            f"The search found about {lists.recall:.0%} of the true neighbours. "
            "A larger patch_rows (--patch-rows) may find more."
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
        surveyed = intake.surveyed(job, data)
        origin, lists = Origin.of(given, surveyed), neighbour_lists(job, surveyed, search)
        warn_of_low_recall(lists, recall if lists.n_patches > 1 else None)
        return Graph(lists, not data.rows.in_memory, store_ids(job, given), origin=origin)
