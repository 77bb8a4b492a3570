"""The graphs that can be cut into tiles, and the weights of their edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError
from largescale.io.rows import Rows
from largescale.neighbours.lists import list_matrix
from largescale.neighbours.search import NeighbourLists
from largescale.store.stores import Column


@dataclass(frozen=True)
class ListEdges:
    """The first `degree` of each row's neighbours. An edge's value is its distance."""

    lists: NeighbourLists
    degree: int
    #: A bound on a patch's rows, for when the rows to be gathered are wider than those that were searched.
    most_rows: int = 2**31

    @property
    def n_patches(self) -> int:
        return self.lists.n_patches

    @property
    def patch_rows(self) -> int:
        return min(self.lists.patch_rows, self.most_rows)

    def read(self, start: int, stop: int) -> tuple[Array, Block]:
        indices, distances = (
            c.read(start, stop)[:, : self.degree] for c in (self.lists.indices, self.lists.distances)
        )
        return self.lists.home.read(start, stop), list_matrix(indices, distances, self.lists.indices.shape[0])


@dataclass(frozen=True)
class MatrixEdges:
    """The user's own graph. An edge's value is its weight."""

    matrix: Rows
    home: Rows
    n_patches: int
    patch_rows: int

    @property
    def degree(self) -> float:
        return self.matrix.nnz / self.matrix.shape[0]

    def read(self, start: int, stop: int) -> tuple[Array, Block]:
        return self.home.read(start, stop)[:, 0], self.matrix.read(start, stop)


def checked_affinity(graph: Any, n_rows: int) -> Block:
    """The user's graph as a symmetric CSR array without loops. The original is left alone."""
    try:
        matrix = sparse.csr_array(graph, dtype=np.float64, copy=True)
        matrix.check_format(full_check=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"graph is not a valid graph or matrix of weights: {error}") from error
    if matrix.shape != (n_rows, n_rows):
        raise InputError(f"The graph has shape {matrix.shape}, but there are {n_rows:,} rows.")
    if not np.isfinite(matrix.data).all() or (matrix.data < 0).any():
        raise InputError(
            "The graph has a negative or non-finite weight. Weights are similarities and must be at least 0: "
            "a negative one would reward neighbours for disagreeing."
        )
    matrix = (matrix + matrix.T) / 2
    return (matrix - sparse.diags_array(matrix.diagonal())).tocsr()


def bands(matrix: Block, patch_rows: int) -> tuple[Array, int]:
    """Home patches for the rows of a matrix, such that most edges stay inside one; and their number."""
    if matrix.shape[0] <= patch_rows:
        return np.zeros((matrix.shape[0], 1), np.int32), 1
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    home = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True)) // max(patch_rows // 2, 1)
    return home[:, None].astype(np.int32), int(home.max()) + 1


@dataclass(frozen=True)
class LearnedLists:
    """For each row, the rows that rebuild it and their weights. Unused slots hold -1 and 0."""

    indices: Column
    weights: Column
