"""The graphs that can be cut into tiles, and the weights of their edges."""

from dataclasses import dataclass

from largescale.blocks import Array, Block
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
class LearnedLists:
    """For each row, the rows that rebuild it and their weights. Unused slots hold -1 and 0."""

    indices: Column
    weights: Column
