"""The graph hierarchy: all the rows, merged into few enough groups to hold in memory. It ignores the labels.

Rows merge within each tile, the tiles' shares of PᵀWP are summed, and those groups merge again across tiles.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Results, Stage
from largescale.graph.coarsening import (
    Groups,
    coarsen,
    contracted,
    smoothed_membership,
    strongest_edges,
    without_faint_edges,
)
from largescale.graph.components import find_components
from largescale.graph.edges import ListEdges
from largescale.graph.embedding import SEARCH_WIDTH
from largescale.graph.tiles import Edges, Tile, cut_into_tiles, cutting_bytes, in_row_order, tile_rows
from largescale.graph.weights import list_weights
from largescale.linalg.kmeans import cell_sums
from largescale.linalg.projection import searchable
from largescale.linalg.threads import cross
from largescale.store.stores import Column

#: Tiles make this many times the groups that are wanted, which leaves the last merges free to cross tiles.
TILE_SURPLUS = 4
#: A row takes its scores from this many groups, found by this many sweeps over the real graph.
GROUPS_PER_ROW, SWEEPS = 8, 3
#: A group keeps this many edges. Groups of many rows touch hundreds of others, most of them barely.
GROUP_EDGES = 48
#: A row with this many copies keeps to its own group, so that they can be told from the rows around them.
CROWD = 16
#: The rows that are kept at hand, so that nothing after the fit has to read them all.
SAMPLE_ROWS = 16_000
#: What merging a tile holds for each of its edges.
EDGE_BYTES = 60


class SampledRows(NamedTuple):
    """A uniform sample of `n_random` rows in random order, then a row of each group that it missed."""

    rows: Array
    features: Array
    groups: Array
    shares: Array
    n_random: int


@dataclass(frozen=True)
class Hierarchy:
    top: Groups
    #: For each row, some groups and its share in each: its scores are Σ shares·scores[groups].
    #: Where no distinct rows were merged, each row has one.
    groups: Column
    shares: Column
    n_components: int
    sample: SampledRows


class Merged(NamedTuple):
    #: The top group of each of the tiles' groups.
    parents: Array
    weights: sparse.csr_array


def _row_bytes(width: int) -> int:
    """What merging a tile holds for each of its rows."""
    return 6 * width + 60


def hierarchy_needs(features: Dataset, patch_rows: int, degree: float, n_groups: int) -> Needs:
    m, d = features.shape
    n_groups = min(n_groups, m)
    # Only the rows at home in a tile bring their edges.
    tile = (
        tile_rows(m, patch_rows) * _row_bytes(min(d, SEARCH_WIDTH)) + min(m, patch_rows) * EDGE_BYTES * degree
    )
    top = min(TILE_SURPLUS * n_groups, m) * (8 * d + 60 * (degree if m <= n_groups else GROUP_EDGES))
    task = max(tile, top, cutting_bytes(m, patch_rows, degree), features.pass_bytes(8 * d + 200))
    return Needs(
        task=task, driver=n_groups * (4 * d + 30 * degree), stored=m * (6 * GROUPS_PER_ROW + 8 * degree)
    )


def build_hierarchy(
    job: Job, features: Dataset, searched: Dataset, edges: Edges, name: object, n_groups: int
) -> Hierarchy:
    """Merge the rows into at most `n_groups` along `edges`, which `name` identifies. Copies always merge.

    The groups' means are those of `features`. Neighbour lists are weighed in `searched`, the same rows in
    a few columns. Both are dense.
    """
    n_groups = min(n_groups, features.shape[0])
    inputs = features.known.fingerprint, searched.known.fingerprint, name, n_groups
    return job.stage("hierarchy", inputs, lambda stage: _build(stage, features, searched, edges, n_groups))


def _build(stage: Stage, features: Dataset, searched: Dataset, edges: Edges, n_groups: int) -> Hierarchy:
    m, d = features.shape
    tiles, title = cut_into_tiles(stage, features, edges), "Grouping similar rows"
    n_components = find_components(stage, tiles, None, np.empty(0, np.int64)).n_components
    needs = hierarchy_needs(features, edges.patch_rows, edges.degree, n_groups)
    per_row, per_edge = _row_bytes(searched.shape[1]), EDGE_BYTES

    points = tiles.gather_columns(stage, title, searched.rows)
    lists = tiles.gather_columns(stage, title, edges.lists.indices) if isinstance(edges, ListEdges) else None
    merged, returned = stage.results(), tiles.homeward(stage)
    share = n_groups / m * (1 if tiles.count == 1 else TILE_SURPLUS)
    arguments: tuple[Any, ...] = points, lists, share, merged, returned, tiles.block_rows
    means = tiles.map(stage, title, _merge_tile, *arguments, per_row=per_row, per_edge=per_edge)
    for gathered in (points, lists):
        if gathered is not None:
            gathered.discard()
    returned.deliver(stage)
    firsts, n_distinct = stage.call(title, _count_groups, means).get()
    fine = stage.scratch_column((m,), np.int32, tiles.block_rows)
    stage.map(title, _number_groups, returned.n_keys, returned, firsts, fine, memory=60 * tiles.block_rows)
    returned.discard()

    groups = tiles.gather_columns(stage, title, fine)
    parts = tiles.map(stage, title, _contract_tile, groups, merged, firsts, per_row=50, per_edge=per_edge)
    top = stage.call(title, _merge_across, parts, means, n_groups, memory=needs.task)

    title, returned = "Linking rows to their groups", tiles.homeward(stage)
    kept = GROUPS_PER_ROW if n_groups < n_distinct else 1
    arguments = groups, merged, top, kept, returned, tiles.block_rows
    tiles.map(stage, title, _link_tile, *arguments, per_row=200, per_edge=per_edge)
    merged.discard()
    returned.deliver(stage)
    columns = (
        features.column(stage, "groups", np.min_scalar_type(n_groups), kept),
        features.column(stage, "shares", np.float16, kept),
    )
    sampled = stage.share(features.sample(SAMPLE_ROWS, 0))
    sums = features.map(stage, title, _store_links, returned, *columns, sampled, per_row=8 * d + 200)
    level, sample = stage.call(title, _top_level, top, sums, sampled, memory=needs.task).get()
    return Hierarchy(level, *columns, n_components, sample)


def _originals(tile: Tile, at_home: Array) -> Array:
    """For each row of a tile of neighbour lists, the first row at home of which it is a copy, or itself."""
    targets, originals = tile.lists(tile.targets), np.arange(len(tile.ids), dtype=np.int32)
    copied = (tile.lists(tile.values) == 0) & at_home[targets]
    originals[tile.home] = np.minimum(tile.home, np.where(copied, targets, len(tile.ids)).min(axis=1))
    while ((further := originals[originals]) != originals).any():
        originals = further
    return originals


def _weigh(tile: Tile, points: Array, listed: Array | None) -> tuple[Block, Array]:
    """The tile's share E of W = Σ(E + Eᵀ), in which a row stands for its copies; and each row's original."""
    if listed is None:
        return tile.matrix(tile.values.astype(np.float32) / 2), np.arange(len(tile.ids), dtype=np.int32)
    targets, at_home = tile.lists(tile.targets), np.zeros(len(tile.ids), bool)
    at_home[tile.home] = True
    originals = _originals(tile, at_home)
    weights = list_weights(
        tile.ids, listed[:, : targets.shape[1]], tile.home, targets, tile.lists(tile.values), points
    )
    weights[originals[tile.home] != tile.home] = 0
    return tile._replace(targets=originals[tile.targets]).matrix(weights.ravel()), originals


def _merge_tile(
    number: int,
    tile: Tile,
    points: Regroup,
    lists: Regroup | None,
    share: float,
    out: Results,
    returned: Regroup,
    block_rows: int,
) -> tuple[Array, int]:
    """Merge the rows at home into `share` as many groups. Returns their means, and how many rows differ."""
    rows = searchable(points.receive(number)[0]).astype(np.float32, copy=False)
    edges, originals = _weigh(tile, rows, None if lists is None else lists.receive(number)[0])
    out.put(number, (edges, originals))
    distinct = tile.home[originals[tile.home] == tile.home]
    weights = (edges + edges.T).tocsr()
    if len(distinct) < len(tile.ids):
        # Edges that leave the tile count as loops, so a row that belongs elsewhere is the last to merge.
        degrees, weights, rows = weights.sum(axis=1)[distinct], weights[distinct][:, distinct], rows[distinct]
        weights += sparse.diags_array(np.maximum(degrees - weights.sum(axis=1), 0))
    groups, n = coarsen(weights, max(round(share * len(tile.home)), 1), rows)
    ids, own = tile.ids[tile.home], groups[np.searchsorted(distinct, originals[tile.home])]
    returned.send(number, ids // block_rows, ids, np.full(len(ids), number, np.int32), own)
    return cell_sums(rows, groups, n) / np.bincount(groups)[:, None].astype(np.float32), len(distinct)


def _count_groups(means: Results) -> tuple[Array, int]:
    """The number of each tile's first group, and how many distinct rows there are."""
    counts, distinct = zip(*((len(own), n) for own, n in means), strict=True)
    return np.cumsum([0, *counts]), sum(distinct)


def _number_groups(number: int, returned: Regroup, firsts: Array, fine: Column) -> None:
    tiles, groups = in_row_order(returned, number)
    fine.write(fine.span(number)[0], firsts[tiles] + groups)


def _contract_tile(number: int, _: Tile, groups: Regroup, merged: Results, firsts: Array) -> Block:
    return contracted(merged[number][0], groups.receive(number)[0], int(firsts[-1]))


def _merge_across(parts: Results, means: Results, n_groups: int) -> Merged:
    entries = [part.tocoo() for part in parts]
    values, rows, columns = (
        np.concatenate([getattr(e, name) for e in entries]) for name in ("data", "row", "col")
    )
    weights = sparse.csr_array((values, (rows, columns)), entries[0].shape)
    del entries, values, rows, columns
    weights = (weights + weights.T).tocsr()
    parents, n = coarsen(weights, n_groups, np.concatenate([own for own, _ in means]))
    return Merged(parents, strongest_edges(contracted(weights, parents, n), GROUP_EDGES))


def _link_tile(
    number: int,
    tile: Tile,
    groups: Regroup,
    merged: Results,
    top: Merged,
    kept: int,
    returned: Regroup,
    block_rows: int,
) -> None:
    (edges, originals), own = merged[number], top.parents[groups.receive(number)[0]]
    first, ids = originals[tile.home], tile.ids[tile.home]
    moving = tile.home[(first == tile.home) & (kept > 1) & (np.bincount(first)[first] < CROWD)]
    # Group by group, a row's neighbours are mostly in the cache.
    moving = moving[np.argsort(own[moving], kind="stable")]
    lists, shares = smoothed_membership(
        without_faint_edges((edges + edges.T).tocsr()), own, moving, kept, SWEEPS
    )
    returned.send(number, ids // block_rows, ids, own[first], first == tile.home, lists[first], shares[first])


class BlockSums(NamedTuple):
    #: The groups that a block's rows are in, and what it adds to each.
    met: Array
    sizes: Array
    masses: Array
    totals: Array
    #: Σxxᵀ
    gram: Array
    #: The block's sampled rows and its first of each group: their numbers, own groups, features and links.
    examples: tuple[Array, ...]


def _store_links(
    start: int, block: Array, returned: Regroup, groups: Column, shares: Column, sampled: Array
) -> BlockSums:
    own, distinct, lists, weights = in_row_order(returned, start // groups.chunk_rows)
    groups.write(start, lists)
    shares.write(start, weights)
    met, firsts, places, sizes = np.unique(own, return_index=True, return_inverse=True, return_counts=True)
    rows = searchable(block if distinct.all() else block[distinct]).astype(np.float32, copy=False)
    masses = np.bincount(places[distinct], minlength=len(met))
    some = np.union1d(firsts, sampled[(sampled >= start) & (sampled < start + len(block))] - start)
    examples = (
        start + some,
        own[some],
        block[some].astype(np.float16),
        lists[some],
        weights[some].astype(np.float16),
    )
    return BlockSums(
        met, sizes, masses, cell_sums(rows, places[distinct], len(met)), cross(rows, rows), examples
    )


def _top_level(top: Merged, sums: Results, sampled: Array) -> tuple[Groups, SampledRows]:
    n, d = top.weights.shape[0], len(sums[0].gram)
    sizes, masses, totals, gram = (
        np.zeros(n, np.int64),
        np.zeros(n, np.int64),
        np.zeros((n, d)),
        np.zeros((d, d)),
    )
    examples = []
    for block in sums:
        wanted = np.isin(block.examples[0], sampled) | (sizes[block.examples[1]] == 0)
        examples.append([values[wanted] for values in block.examples])
        sizes[block.met] += block.sizes
        masses[block.met] += block.masses
        totals[block.met] += block.totals
        gram += block.gram
    means = totals / masses[:, None]
    within = (gram - cross(means, totals)) / masses.sum() if masses.max() > 1 else np.zeros_like(gram)

    rows, own, *values = map(np.concatenate, zip(*examples, strict=True))
    drawn = np.isin(rows, sampled)
    order = np.r_[
        np.random.default_rng(0).permutation(np.flatnonzero(drawn)), np.flatnonzero(~np.isin(own, own[drawn]))
    ]
    features, groups, shares = (column[order] for column in values)
    sample = SampledRows(rows[order], features, groups, shares, len(sampled))
    return Groups(top.weights, means.astype(np.float32), sizes, masses, within), sample
