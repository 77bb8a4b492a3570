"""A graph cut into tiles, so that a task sees some rows, their edges and the rows that those point to.

A tile's *home* rows own its edges, and each row is at home in one tile. Its *halo* is the other rows that
the edges reach. Any sum over edges, such as the Laplacian, is then a sum over tiles.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.engine.dataset import Dataset
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Results, Stage
from largescale.linalg.renumber import renumbered

#: A tile, halo included, has at most this many times a patch's rows, unless one row has more edges.
TILE_GROWTH = 1.5


class Edges(Protocol):
    """A directed graph that can be read by range."""

    @property
    def n_patches(self) -> int: ...

    @property
    def patch_rows(self) -> int: ...

    @property
    def degree(self) -> float: ...

    def read(self, start: int, stop: int) -> tuple[Array, Block]:
        """The rows' home patches, and their edges as CSR rows."""


class Tile(NamedTuple):
    #: The row numbers of home and halo together, ascending. All else counts positions in this.
    ids: Array
    home: Array
    #: The edges of each home row, laid out as in a CSR matrix.
    starts: Array
    targets: Array
    values: Array

    def lists(self, values: Array) -> Array:
        """One value per edge as a table, when every row has as many."""
        return values.reshape(len(self.home), -1)

    def matrix(self, weights: Array) -> Block:
        """The square CSR matrix of the edges whose weight is not zero."""
        n, counts = len(self.ids), np.zeros(len(self.ids) + 1, self.starts.dtype)
        counts[self.home + 1] = np.diff(self.starts)
        matrix = sparse.csr_array(
            (weights, self.targets, counts.cumsum(dtype=counts.dtype)), (n, n), copy=True
        )
        matrix.eliminate_zeros()
        return matrix


def tile_rows(n_rows: int, patch_rows: int) -> int:
    return min(n_rows, int(TILE_GROWTH * patch_rows))


def cutting_bytes(n_rows: int, patch_rows: int, degree: float) -> float:
    return min(n_rows, patch_rows) * (degree * 36 + 40) + n_rows / 4


@dataclass(frozen=True)
class Tiles:
    #: For each patch, a piece with its tiles.
    layouts: Results
    #: For each tile, its patch and its place among that patch's tiles.
    places: list[tuple[int, int]]
    requests: Regroup
    block_rows: int
    #: The rows and the edges of the largest tile.
    most_rows: int
    most_edges: int

    @property
    def count(self) -> int:
        return len(self.places)

    def __getitem__(self, number: int) -> Tile:
        patch, place = self.places[number]
        return self.layouts.store.pick([f"{self.layouts.path}/{patch}"], place)[0]

    def map(
        self,
        stage: Stage,
        title: str,
        function: Callable[..., Any],
        *arguments: Any,
        per_row: float,
        per_edge: float = 0,
    ) -> Results:
        """Run `function(number, tile, *arguments)` on each tile. It uses so many bytes a row and an edge."""
        memory = self.most_rows * (per_row + 24) + self.most_edges * (per_edge + 20)
        return stage.map(title, _on_tile, self.count, self, function, *arguments, memory=memory)

    def gather(self, stage: Stage, title: str, data: Dataset) -> Regroup:
        """Bring each tile the rows of `data` that it holds. `data` must have the graph's blocks."""
        gathered = Regroup(stage, data.n_blocks, self.count)
        data.map(stage, title, self._answer_block, gathered, per_row=6 * data.row_bytes)
        gathered.deliver(stage)
        return gathered

    def gather_columns(self, stage: Stage, title: str, *columns: Any) -> Regroup:
        """The same for stored columns."""
        gathered = Regroup(stage, self.requests.n_keys, self.count)
        memory = 8 * self.block_rows * sum(c.dtype.itemsize * np.prod(c.shape[1:]) for c in columns)
        stage.map(title, self._answer_columns, self.requests.n_keys, gathered, columns, memory=memory)
        gathered.deliver(stage)
        return gathered

    def _answer_block(self, start: int, block: Block, gathered: Regroup) -> None:
        self._answer(start // self.block_rows, gathered, block)

    def _answer_columns(self, number: int, gathered: Regroup, columns: Any) -> None:
        start = number * self.block_rows
        stop = min(start + self.block_rows, columns[0].shape[0])
        self._answer(number, gathered, *(column.read(start, stop) for column in columns))

    def _answer(self, number: int, gathered: Regroup, *columns: Block) -> None:
        ids, tiles = self.requests.receive(number)
        gathered.send(
            number, tiles, *columns, rows=None if self.count == 1 else ids - number * self.block_rows
        )

    def homeward(self, stage: Stage) -> Regroup:
        """A way for tiles to send values back to the rows' blocks."""
        return Regroup(stage, self.count, self.requests.n_keys)


def in_row_order(returned: Regroup, number: int) -> list[Array]:
    """What a block's rows were sent by their home tiles, as (ids, *values), without the ids."""
    ids, *columns = returned.receive(number)
    order = np.argsort(ids, kind="stable")
    return [column[order] for column in columns]


def _on_tile(number: int, tiles: Tiles, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(number, tiles[number], *arguments)


def cut_into_tiles(stage: Stage, data: Dataset, edges: Edges) -> Tiles:
    m, title = data.shape[0], "Preparing the graph"
    most, memory = tile_rows(m, edges.patch_rows), cutting_bytes(m, edges.patch_rows, edges.degree)
    by_home = Regroup(stage, data.n_blocks, edges.n_patches)
    stage.map(title, _send_home, data.n_blocks, edges, data.block_rows, m, by_home, memory=memory)
    by_home.deliver(stage)
    layouts = stage.results()
    sizes = list(stage.map(title, _lay_out, edges.n_patches, by_home, layouts, most, memory=memory))
    places = [(patch, place) for patch, own in enumerate(sizes) for place in range(len(own))]
    by_home.discard()
    largest = np.max([size for own in sizes for size in own], axis=0).tolist()
    tiles = Tiles(layouts, places, Regroup(stage, len(places), data.n_blocks), data.block_rows, *largest)
    tiles.map(stage, title, _request, tiles.requests, data.block_rows, per_row=40)
    tiles.requests.deliver(stage)
    return tiles


def _send_home(number: int, edges: Edges, block_rows: int, n_rows: int, by_home: Regroup) -> None:
    ids = np.arange(number * block_rows, min((number + 1) * block_rows, n_rows), dtype=np.int32)
    homes, rows = edges.read(int(ids[0]), int(ids[-1]) + 1)
    by_home.send(number, homes, ids, rows)


def _tile(ids: Array, rows: Block) -> Tile:
    if len(ids) == rows.shape[1]:
        return Tile(ids, ids, rows.indptr, rows.indices, rows.data)
    held, positions = renumbered(np.concatenate([ids, rows.indices], dtype=np.int32), rows.shape[1])
    return Tile(held, positions[: len(ids)], rows.indptr, positions[len(ids) :], rows.data)


def _split(ids: Array, rows: Block, most: int) -> Iterator[Tile]:
    """Tiles for these rows. One that is too large is halved along the graph, to keep the halos small."""
    tile = _tile(ids, rows)
    if len(tile.ids) <= most or len(ids) == 1:
        yield tile
        return
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    rank = np.argsort(reverse_cuthill_mckee(tile.matrix(np.ones(len(tile.targets), np.int8))))
    for half in np.array_split(np.argsort(rank[tile.home]), 2):
        yield from _split(ids[np.sort(half)], rows[np.sort(half)], most)


def _lay_out(patch: int, by_home: Regroup, layouts: Results, most: int) -> list[tuple[int, int]]:
    ids, rows = by_home.receive(patch)
    tiles = list(_split(ids, rows, most)) if len(ids) else []
    layouts.store.put(f"{layouts.path}/{patch}", tiles)
    return [(len(tile.ids), len(tile.targets)) for tile in tiles]


def _request(number: int, tile: Tile, requests: Regroup, block_rows: int) -> None:
    requests.send(number, tile.ids // block_rows, tile.ids, np.full(len(tile.ids), number, np.int32))
