"""The nearest-neighbour lists of all rows: partition, search every patch, merge the lists by id."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from largescale.blocks import Array, Block
from largescale.engine.dataset import Dataset, joined
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Results, Stage
from largescale.errors import InputError
from largescale.neighbours.lists import Neighbours
from largescale.neighbours.metrics import LEAF_METRICS, Metric
from largescale.neighbours.partition import Partition
from largescale.store.stores import Column

#: Rows whose true neighbours are found by exact search, to measure recall and to set the patches' overlap.
TRIAL_ROWS = 128
#: Where the user asks for a recall, a larger search can afford to measure it better.
ROWS_PER_TRIAL, MOST_TRIAL_ROWS = 1024, 512
#: It then also takes enough rows to have this many neighbours between them.
LEAST_TRIAL_PAIRS = 640
#: The shares of true neighbours that a model aims for, in one patch and across several.
RECALL_ALONE, RECALL_ACROSS = 0.995, 0.94
#: A row is in at most so many patches: for a model, and where the user asks for a recall. Few need them all.
MOST_COPIES, MOST_COPIES_ASKED = 4, 10
SAMPLE_PER_PATCH = 600
#: A patch holds this many values, which is the most rows for embeddings of 384 columns.
PATCH_VALUES = 384 * 2**18


@dataclass(frozen=True)
class Search:
    n_neighbors: int
    metric: Metric
    engine: str = "auto"
    patch_rows: int | None = None
    seed: int = 0
    recall: float | None = None
    #: Whether the copies of a dense row count once, so that a crowd of them fills no list. A copy then lists
    #: the first of its kind, and that one's neighbours.
    distinct: bool = False

    def misses(self, n_patches: int) -> float:
        """The share of true neighbours that may be missed."""
        return 1 - (self.recall or (RECALL_ALONE if n_patches == 1 else RECALL_ACROSS))

    @property
    def most_copies(self) -> int:
        return MOST_COPIES if self.recall is None else MOST_COPIES_ASKED

    def patch_size(self, data: Dataset) -> int:
        if self.patch_rows is not None:
            return self.patch_rows
        return int(np.clip(PATCH_VALUES / data.width, 2**14, 2**17 if data.sparse else 2**18))

    def check(self, data: Dataset) -> None:
        m, k = data.shape[0], self.n_neighbors
        if not all(isinstance(number, Integral) for number in (k, self.patch_size(data))):
            raise InputError("n_neighbors and patch_rows must each be a whole number.")
        if not 0 < k < m:
            raise InputError(
                f"The number of neighbours must be at least 1 and below the {m:,} rows, not {k}."
            )
        if m > self.patch_size(data) < 10 * (k + 1):
            raise InputError(f"patch_rows must be at least {10 * (k + 1)} for {k} neighbours.")
        if self.recall is not None and not 0.5 <= self.recall <= 1:
            raise InputError(f"The recall to aim for must be from 0.5 to 1, not {self.recall}.")
        self.metric.check(self.engine, data.sparse)

    def patch_bytes(self, data: Dataset, rows: int | None = None) -> float:
        """The peak of searching one patch: its rows, their projections and their lists."""
        leaves = self.metric.name in LEAF_METRICS and self.engine != "pynndescent"
        converted = 4 * data.width * (self.metric.name == "cosine" or not leaves)
        searched = 16 * data.width if data.sparse else 4.4 * data.width + 40 if leaves else 2000
        rows = rows or min(self.patch_size(data), data.shape[0])
        working = min(rows, 4096) * (12 * data.width + 200 * self.n_neighbors + 4000)
        return (
            rows * (data.row_bytes + max(data.row_bytes, converted + searched) + 28 * self.n_neighbors)
            + working
        )

    def sample_rows(self, data: Dataset) -> int:
        wanted = SAMPLE_PER_PATCH * data.shape[0] / self.patch_size(data)
        return int(min(max(wanted, 16384), max(self.patch_size(data), 16384) * 2))

    def needs(self, data: Dataset) -> Needs:
        m, lists = data.shape[0], 8 * self.n_neighbors + 4
        copies = 1 if m <= self.patch_size(data) else MOST_COPIES - 1
        task = max(self.patch_bytes(data), self.block_bytes(data))
        return Needs(task=task, stored=m * (copies * lists + max(copies * data.row_bytes, lists)))

    def block_bytes(self, data: Dataset) -> float:
        """The peak of sending a block to its patches, or of merging its lists."""
        copies = 1 if data.shape[0] <= self.patch_size(data) else self.most_copies
        sending = copies * (data.row_bytes + 50) + 4 * min(data.shape[1], 144) + 80
        sending += 4 * data.width * (self.metric.name != "euclidean")
        merging = (1 + 2 * copies) * 8 * self.n_neighbors
        return max(data.pass_bytes(sending), min(data.block_rows, data.shape[0]) * merging)


@dataclass(frozen=True)
class NeighbourLists:
    indices: Column
    distances: Column
    #: Each row's home patch.
    home: Column
    n_patches: int
    patch_rows: int
    metric: Metric
    recall: float
    #: The median of the positive distances, taken block by block.
    typical: float


def neighbour_lists(job: Job, data: Dataset, search: Search) -> NeighbourLists:
    search.check(data)
    search = replace(search, patch_rows=search.patch_size(data))
    return job.stage("graph", (data.known.fingerprint, search), lambda stage: _build(stage, data, search))


def _build(stage: Stage, data: Dataset, search: Search) -> NeighbourLists:
    m, k, patch_rows = data.shape[0], search.n_neighbors, search.patch_size(data)
    # It takes more rows to set an overlap than to measure recall, and more still to see rarer misses.
    n_trials = TRIAL_ROWS // 2 if m <= patch_rows else TRIAL_ROWS * (3 if search.misses(2) < 0.01 else 1)
    if search.recall is not None:
        n_trials = max(n_trials, min(max(m // ROWS_PER_TRIAL, LEAST_TRIAL_PAIRS // k), MOST_TRIAL_ROWS))
    trial = data.sample(n_trials, search.seed)
    truth = stage.checkpoint(lambda part: _true_neighbours(part, data, search, trial))
    partition, n_patches = None, 1
    if m > patch_rows:
        partition = stage.checkpoint(lambda part: _partition(part, data, search, trial, truth))
        n_patches = partition.n_patches

    home = data.column(stage, "home", np.int32)
    rows = Regroup(stage, data.n_blocks, n_patches)
    arguments: tuple[Any, ...] = stage.share(partition), search.metric, home, rows
    sizes = data.map(
        stage,
        "Sorting rows for the search",
        _scatter,
        data.block_rows,
        *arguments,
        extra=search.block_bytes(data) - data.read_bytes,
    ).total()
    rows.deliver(stage)

    lists = Regroup(stage, n_patches, data.n_blocks)
    arguments = rows, lists, search, data.block_rows
    stage.map(
        "Finding neighbours", _search, n_patches, *arguments, memory=search.patch_bytes(data, sizes.max())
    )
    rows.discard()
    lists.deliver(stage)

    indices, distances = (
        data.column(stage, "indices", np.int32, k),
        data.column(stage, "distances", np.float32, k),
    )
    arguments = lists, indices, distances, trial
    merged = list(
        stage.map(
            "Merging the neighbours found", _merge, data.n_blocks, *arguments, memory=search.block_bytes(data)
        )
    )
    medians = [median for median, _ in merged if median > 0]
    recall = _recall(np.concatenate([found for _, found in merged]), truth.distances, search.distinct)
    typical = float(np.median(medians)) if medians else 1.0
    return NeighbourLists(indices, distances, home, n_patches, patch_rows, search.metric, recall, typical)


def _recall(found: Array, true: Array, distinct: bool) -> float:
    """Counted by distance, so that any of several equally near rows will do."""
    furthest = true[:, -1:]
    hits = (found <= furthest + 1e-4 * np.abs(furthest)).sum(axis=1)
    wanted = (
        (np.diff(true, axis=1, prepend=0) > 0).sum(axis=1) if distinct else np.full(len(true), true.shape[1])
    )
    return float(np.minimum(hits, wanted).sum() / wanted.sum()) if wanted.any() else 1.0


def _true_neighbours(stage: Stage, data: Dataset, search: Search, trial: Array) -> Neighbours:
    k = search.n_neighbors + 1
    queries = stage.call("Sampling rows", joined, data.take(stage, "Sampling rows", trial))
    truth = Neighbours.empty(len(trial), k)
    per_row = 16 * data.width if data.sparse or search.metric.name != "euclidean" else 0
    for found in data.map(
        stage, "Checking the search", _exact, queries, search.metric, k, per_row=per_row, extra=2e7
    ):
        truth.offer(np.arange(len(trial)), *found)
    return truth.without(trial)


def _exact(start: int, block: Block, queries: Block, metric: Metric, k: int) -> Neighbours:
    found = metric.exact(queries, block, k)
    return Neighbours(np.where(found.indices < 0, -1, found.indices + start), found.distances)


def _partition(stage: Stage, data: Dataset, search: Search, trial: Array, truth: Neighbours) -> Partition:
    sample = data.sample(search.sample_rows(data), search.seed + 1)
    known = truth.indices.ravel() >= 0
    groups = sample, np.repeat(trial, search.n_neighbors)[known], truth.indices.ravel()[known]
    wanted = np.unique(np.concatenate(groups))
    places = [np.searchsorted(wanted, group) for group in groups]
    arguments = data.take(stage, "Sampling rows", wanted), places, search, data.shape[0]
    return stage.call(
        "Planning the neighbour search", _plan, *arguments, memory=search.patch_bytes(data)
    ).get()


def _plan(taken: Results, places: list[Array], search: Search, n_rows: int) -> Partition:
    rows = search.metric.points(joined(taken))
    sample, *pairs = (rows[group] for group in places)
    assert search.patch_rows is not None
    sizes = n_rows, search.patch_rows, search.n_neighbors + 2
    return Partition.fit(
        sample, tuple(pairs), 1 - search.misses(2) / 2, *sizes, search.seed, search.most_copies
    )


def _scatter(
    start: int,
    block: Block,
    block_rows: int,
    partition: Partition | None,
    metric: Metric,
    home: Column,
    rows: Regroup,
) -> Array:
    """Returns how many rows went to each patch."""
    ids = np.arange(start, start + block.shape[0], dtype=np.int32)
    homes, positions, patches = np.zeros_like(ids), None, np.zeros_like(ids)
    if partition is not None:
        homes, positions, patches = partition.assign(metric.points(block), ids)
    home.write(start, homes)
    rows.send(start // block_rows, patches, ids, homes.astype(np.int32), block, rows=positions)
    return np.bincount(patches, minlength=rows.n_keys)


def _search(patch: int, rows: Regroup, lists: Regroup, search: Search, block_rows: int) -> None:
    ids, homes, points = rows.receive(patch)
    # Patches that overlap find some of what each other misses, which pays for the pairs that share none.
    k, recall = search.n_neighbors, 1 - search.misses(rows.n_keys) * (1 if rows.n_keys == 1 else 0.8)
    find = search.metric.search_distinct if search.distinct else search.metric.search
    # A recall that the user asked for is reached at any cost.
    arguments = k, search.engine, search.seed + patch, recall, homes != patch, search.recall is None
    found = find(points, *arguments) if len(ids) > k else None
    del points
    indices, distances = found or Neighbours.empty(len(ids), k)
    lists.send(patch, ids // block_rows, ids, np.where(indices < 0, np.int32(-1), ids[indices]), distances)


def _merge(
    number: int, lists: Regroup, indices: Column, distances: Column, trial: Array
) -> tuple[float, Array]:
    start, stop = indices.span(number)
    ids, *offered = lists.receive(number)
    merged = Neighbours(*offered)
    if lists.n_senders > 1:
        merged = Neighbours.empty(stop - start, indices.shape[1])
        merged.offer(ids - start, *offered)
    if (short := merged.indices[:, -1] < 0).any():
        raise InputError(
            f"Row {start + short.argmax()} has too few neighbours at a finite distance in its patches. "
            "Rescale extreme values, or raise patch_rows (--patch-rows)."
        )
    indices.write(start, merged.indices)
    distances.write(start, merged.distances)
    some = merged.distances[:: 1 + (stop - start) // 4096]
    median = float(np.median(some[some > 0])) if (some > 0).any() else 0.0
    return median, merged.distances[trial[(trial >= start) & (trial < stop)] - start]
