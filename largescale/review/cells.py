"""Neighbour lists among a sample of rows, from the stored lists of all rows.

In a large graph no sampled row is in another's list. So every row joins the cell of a sampled row that is
few edges away, and two sampled rows are near when many edges run between their cells.
"""

import numpy as np
from scipy import sparse

from largescale.blocks import Array, sample_rows, slices
from largescale.graph.propagation import N_NEIGHBORS
from largescale.neighbours.lists import Neighbours
from largescale.review.run import nearest_of
from largescale.store.stores import Column

MOST_PASSES = 10
#: Growing stops when no more than this share of the rows is left outside the cells.
LEFT_OVER = 0.02
#: The rows whose edges are counted, for each cell.
ROWS_PER_CELL = 4


def _grow(indices: Column, centres: Array) -> Array:
    """Each row's cell, or -1. A pass adds the rows that are one edge, in either direction, from a cell."""
    cells = np.full(indices.shape[0], -1, np.int32)
    cells[centres] = np.arange(len(centres))
    left = len(cells) - len(centres)
    for _ in range(MOST_PASSES):
        for number in range(indices.n_chunks):
            own, lists = cells[slice(*indices.span(number))], indices[number][:, :N_NEIGHBORS]
            theirs = cells[lists]
            pushed = (own >= 0)[:, None] & (theirs < 0) & (lists >= 0)
            pushers = np.broadcast_to(own[:, None], lists.shape)[pushed]
            nearest = np.take_along_axis(theirs, (theirs >= 0).argmax(axis=1)[:, None], axis=1)[:, 0]
            cells[lists[pushed]] = pushers
            np.copyto(own, nearest, where=(own < 0) & (nearest >= 0))
        before, left = left, int(np.count_nonzero(cells < 0))
        if left == before or left <= LEFT_OVER * len(cells):
            break
    return cells


def cell_lists(indices: Column, centres: Array, seed: int) -> Neighbours:
    """For each of `centres`, the others whose cells share most edges with its own. Holds 4 bytes a row."""
    cells, n = _grow(indices, centres), len(centres)
    counted = np.union1d(centres, sample_rows(len(cells), ROWS_PER_CELL * n, seed + 1))
    lists = nearest_of(indices)
    edges = sparse.csr_array((n, n), dtype=np.float32)
    for part in slices(len(counted), 1 << 16):
        targets = cells[lists[counted[part]]]
        sources = np.broadcast_to(cells[counted[part], None], targets.shape)
        across = (sources != targets) & (sources >= 0) & (targets >= 0)
        edges += sparse.csr_array(
            (np.ones(across.sum(), np.float32), (sources[across], targets[across])), (n, n)
        )
    del cells
    edges = (edges + edges.T).tocsr()
    found = Neighbours.empty(n, N_NEIGHBORS)
    for part in slices(n, 8192):
        shared = edges[part].tocoo()
        lengths = 1 / np.sqrt(shared.data)
        found.offer(part.start + shared.row.astype(np.int64), shared.col[:, None], lengths[:, None])
    return found
