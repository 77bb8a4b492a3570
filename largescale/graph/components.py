"""The connected components of a tiled graph, which tell the rows that no label can reach."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Results, Stage
from largescale.graph.tiles import Tile, Tiles


@dataclass(frozen=True)
class Components:
    #: For each block: each row's part, which is a component within one tile.
    parts: Results
    #: For each part, whether its component holds a label.
    reached: Array
    n_components: int

    def of_block(self, number: int) -> Array:
        return self.reached[self.parts[number]]


def _components(matrix: Block) -> tuple[int, Array]:
    from scipy.sparse.csgraph import connected_components

    return connected_components(matrix, directed=False)


def find_components(
    stage: Stage, tiles: Tiles, weigh: Callable[[Array], Array] | None, labelled: Array
) -> Components:
    """Follow the edges, in both directions, that `weigh` gives a weight; with None, all of them."""
    title, found = "Finding connected rows", tiles.homeward(stage)
    counts = list(tiles.map(stage, title, _parts, weigh, found, tiles.block_rows, per_row=60, per_edge=32))
    found.deliver(stage)
    firsts = np.r_[0, np.cumsum(counts)]
    parts = stage.results()
    arguments = found, firsts, stage.share(labelled), parts, tiles.block_rows
    joins, seeds = zip(
        *stage.map(title, _join, found.n_keys, *arguments, memory=300 * tiles.block_rows), strict=True
    )
    found.discard()
    ends = np.divmod(np.concatenate(joins), firsts[-1])
    n, component = _components(sparse.coo_array((np.ones(len(ends[0])), ends), (firsts[-1],) * 2))
    return Components(parts, np.isin(component, component[np.concatenate(seeds)]), n)


def _parts(
    number: int, tile: Tile, weigh: Callable[[Array], Array] | None, found: Regroup, block_rows: int
) -> int:
    count, parts = _components(
        tile.matrix(np.ones(len(tile.values)) if weigh is None else weigh(tile.values))
    )
    found.send(number, tile.ids // block_rows, tile.ids, np.full(len(parts), number, np.int32), parts)
    return count


def _join(
    number: int, found: Regroup, firsts: Array, labelled: Array, out: Results, block_rows: int
) -> tuple[Array, Array]:
    """Pairs that join the parts which share a row of this block, and the parts of its labelled rows."""
    ids, tiles, parts = found.receive(number)
    rows, parts = ids - number * block_rows, firsts[tiles] + parts
    chosen = np.empty(rows.max() + 1, np.int64)
    chosen[rows] = parts
    out.put(number, chosen.astype(np.min_scalar_type(firsts[-1])))
    own = labelled[labelled // block_rows == number] - number * block_rows
    other = chosen[rows] != parts
    pairs = np.unique(chosen[rows][other] * firsts[-1] + parts[other])
    return _spanning(pairs, firsts[-1]), np.unique(chosen[own])


def _spanning(pairs: Array, n_parts: int) -> Array:
    """At most one pair for each part, joining the same parts. The driver holds those of every block."""
    met, ends = np.unique(np.concatenate(np.divmod(pairs, n_parts)), return_inverse=True)
    component = _components(sparse.coo_array((np.ones(len(pairs)), np.split(ends, 2)), (len(met),) * 2))[1]
    return met[np.unique(component, return_index=True)[1]][component] * n_parts + met
