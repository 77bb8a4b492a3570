"""The user's own graph, stored once as symmetric weights without loops, and cut into patches."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Results, Stage
from largescale.errors import InputError, ResourceError
from largescale.graph.entries import Entries
from largescale.linalg.jit import kernel
from largescale.store.copies import CopiedRows, store_batch
from largescale.store.stores import Column, Store

#: A task takes about this many edges, and so many bytes for each while it sorts them.
TASK_EDGES, EDGE_BYTES = 1 << 20, 120
#: Patches are filled to this share of their rows, which leaves a tile room for its halo.
FILL = 0.75
#: Passes over the graph that move rows to their neighbours' patches. Later ones gain little.
PASSES = 6


@dataclass(frozen=True)
class GivenGraph:
    #: The rows of the weight matrix, as `store_batch` leaves them.
    parts: list[Any]

    @cached_property
    def rows(self) -> CopiedRows:
        return CopiedRows(self.parts, None)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    @property
    def degree(self) -> float:
        return self.rows.nnz / self.n_rows

    def read(self, start: int, stop: int) -> Block:
        """Some rows of the weight matrix, as a CSR array that the caller may change."""
        rows = self.rows.read(start, stop)
        kind = sparse.get_index_dtype(maxval=max(rows.nnz, self.n_rows))
        return sparse.csr_array(
            (rows.data.copy(), rows.indices.astype(kind), rows.indptr.astype(kind)), rows.shape
        )

    def needs(self, patch_rows: int) -> Needs:
        """What `edges` needs."""
        reading = min(self.rows.nnz, TASK_EDGES) * 50
        return Needs(driver=4 * self.n_rows + reading * (self.n_rows > patch_rows), stored=4 * self.n_rows)

    def edges(self, job: Job, patch_rows: int) -> "WeightedEdges":
        n_patches = 1 if self.n_rows <= patch_rows else math.ceil(self.n_rows / (FILL * patch_rows))

        def build(stage: Stage) -> Column:
            home = stage.column("home", (self.n_rows,), np.int32, 1 << 18)
            home.write(0, self._homes(n_patches))
            return home

        return WeightedEdges(self, job.stage("patches", (self, n_patches), build), n_patches, patch_rows)

    def _homes(self, n_patches: int) -> Array:
        """A patch for each row, such that most edges stay inside one, by restreamed greedy partitioning."""
        if n_patches == 1:
            return np.zeros(self.n_rows, np.int32)
        home, room = (
            np.full(self.n_rows, -1, np.int32),
            min(math.ceil(1.1 * self.n_rows / n_patches), self.n_rows),
        )
        starts = self.rows.starts.tolist()
        for _ in range(PASSES):
            sizes = np.zeros(n_patches, np.int64)
            for start, stop in pairwise(starts):
                rows = self.rows.read(start, stop)
                _place(start, rows.indptr.astype(np.int64), rows.indices.astype(np.int32), home, sizes, room)
        return home


@kernel
def _place(first: int, starts: Array, targets: Array, home: Array, sizes: Array, room: int) -> None:
    """Put each row in the patch p with the largest (its neighbours in p)·(room − size of p)."""
    votes = np.zeros(len(sizes), np.int64)
    for row in range(len(starts) - 1):
        neighbours = targets[starts[row] : starts[row + 1]]
        for other in neighbours:
            if home[other] >= 0:
                votes[home[other]] += 1
        best, most = -1, 0
        for other in neighbours:
            patch = home[other]
            if patch >= 0:
                score = votes[patch] * (room - sizes[patch])
                if score > most:
                    best, most = patch, score
                votes[patch] = 0
        if best < 0:  # No neighbour is in a patch that has room.
            best = int(np.argmin(sizes))
        home[first + row] = best
        sizes[best] += 1


@dataclass(frozen=True)
class WeightedEdges:
    """The user's graph as `Edges`. An edge's value is its weight."""

    graph: GivenGraph
    home: Column
    n_patches: int
    patch_rows: int

    @property
    def degree(self) -> float:
        return self.graph.degree

    def read(self, start: int, stop: int) -> tuple[Array, Block]:
        return self.home.read(start, stop), self.graph.read(start, stop)


def stored_graph(job: Job, entries: Entries) -> GivenGraph:
    """Read, check and symmetrise a graph, unless the job's store already has it."""
    if (needed := entries.memory + min(entries.n_rows**2, TASK_EDGES) * EDGE_BYTES) > job.budget:
        raise ResourceError(
            f"Reading {entries.name} needs {(needed - job.budget) / 1e6:,.0f} MB more memory than the limit "
            "leaves. Raise memory_limit (--memory)."
        )
    return job.stage("given", entries.signature, lambda stage: _build(stage, entries))


def _build(stage: Stage, entries: Entries) -> GivenGraph:
    listed, title = stage.results(), "Reading the graph"
    n_pieces, bounds, largest = stage.checkpoint(lambda _: _copy(entries, listed))
    by_block = Regroup(stage, n_pieces, len(bounds) - 1)
    memory = largest * EDGE_BYTES
    stage.map(title, _send_both_ways, n_pieces, listed, bounds, by_block, memory=memory)
    by_block.deliver(stage)
    arguments = by_block, bounds, entries.is_matrix, stage.store, stage.path
    stored = stage.map(title, _store_block, len(bounds) - 1, *arguments, memory=memory)
    return GivenGraph([part for parts in stored for part in parts])


def _copy(entries: Entries, listed: Results) -> tuple[int, Array, int]:
    """Check the entries and put them in pieces.

    Returns the number of pieces, the bounds of blocks of rows with about as many edges each, and the most
    edges that a task will hold.
    """
    # Every row counts once, so that a block of rows without edges is bounded too.
    load, n_pieces, largest = np.ones(entries.n_rows, np.int64), 0, 0
    for batch in entries.batches():
        sources, targets, weights = batch
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(
                f"{entries.name} has a negative, empty or non-finite weight. Weights are similarities and "
                "must be at least 0: a negative one would reward neighbours for disagreeing."
            )
        kept = np.flatnonzero((sources != targets) & (weights > 0))
        for part in np.array_split(kept, 2 * len(kept) // TASK_EDGES + 1):
            piece = (
                sources[part].astype(np.int32),
                targets[part].astype(np.int32),
                weights[part].astype(float),
            )
            listed.put(n_pieces, piece)
            np.add.at(load, np.concatenate(piece[:2]), 1)
            n_pieces, largest = n_pieces + 1, max(largest, 2 * len(part))
    if not n_pieces:
        raise InputError(f"{entries.name} lists no edges.")
    total = np.cumsum(load, out=load)
    cuts = np.searchsorted(total, np.arange(TASK_EDGES, total[-1], TASK_EDGES))
    bounds = np.unique(np.r_[0, cuts, entries.n_rows])
    return n_pieces, bounds, max(largest, int(np.diff(total[bounds[1:] - 1], prepend=0).max()))


def _send_both_ways(number: int, listed: Results, bounds: Array, by_block: Regroup) -> None:
    sources, targets, weights = listed[number]
    rows, columns = np.concatenate([sources, targets]), np.concatenate([targets, sources])
    by_block.send(number, np.searchsorted(bounds, rows, side="right") - 1, rows, columns, np.tile(weights, 2))


def _store_block(
    number: int, by_block: Regroup, bounds: Array, is_matrix: bool, store: Store, path: str
) -> list[Any]:
    """A matrix S becomes (S + Sᵀ)/2. An edge that is listed several times gets its largest weight."""
    rows, columns, weights = by_block.receive(number)
    start, stop, m = (int(bounds[i]) for i in (number, number + 1, -1))
    cells = (rows.astype(np.int64) - start) * m + columns
    order = np.argsort(cells, kind="stable")
    first = np.flatnonzero(np.diff(cells[order], prepend=-1))
    weights = (
        np.add.reduceat(weights[order] / 2, first)
        if is_matrix
        else np.maximum.reduceat(weights[order], first)
    )
    starts = np.searchsorted(rows[order[first]], np.arange(start, stop + 1))
    block = sparse.csr_array((weights, columns[order[first]], starts), (stop - start, m))
    return store_batch(store, f"{path}/{number}", block)
