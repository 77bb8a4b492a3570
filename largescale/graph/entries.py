"""The user's own graph, in whatever form, as batches of (source row, target row, weight)."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, slices
from largescale.errors import InputError
from largescale.io import row_ids
from largescale.io.edge_lists import EdgeList
from largescale.io.formats.columns import values_at
from largescale.io.formats.matrix import canonical, listing
from largescale.io.key_columns import OWN_INDEX, RowNames
from largescale.io.row_ids import ABSENT, REPEATED, IdIndex, Ids
from largescale.io.rows import Rows, RowStream
from largescale.store import records

#: A matrix is read about this many stored values at a time.
BATCH_VALUES = 1 << 19
#: What reading holds for each row: its count of edges and, to match by id, an index of the ids.
ROW_BYTES, INDEX_BYTES = 8, 28
Batch = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Entries:
    name: str
    n_rows: int
    batches: Callable[[], Iterator[Batch]]
    #: Changes whenever the entries may have.
    signature: Any
    #: Whether they are the cells of a matrix, as against the lines of an edge list.
    is_matrix: bool
    #: The bytes held while they are read.
    memory: float


def checked_matrix(graph: Any) -> Block:
    """A matrix in memory as a CSR array. The original is left alone."""
    try:
        matrix = canonical(
            "graph", graph if sparse.issparse(graph) else sparse.csr_array(np.asarray(graph, float))
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"graph is not a valid graph or matrix of weights: {error}") from error
    if matrix.dtype.kind not in "biuf" or matrix.ndim != 2:
        raise InputError(f"graph is not a valid graph or matrix of weights: it holds {matrix.dtype} values.")
    return matrix


def blocks_of(source: Any) -> Iterator[Block]:
    if isinstance(source, RowStream):
        return source.batches()
    n, width = source.shape
    size = max(int(BATCH_VALUES / (source.nnz / n + 1 if source.sparse else width)), 1)
    return (source.read(part.start, part.stop) for part in slices(n, size))


def _cells(name: str, source: Any, size: int, of: str) -> Iterator[Batch]:
    """The stored values of a matrix, which must be `size` square."""
    start = 0
    for block in blocks_of(source):
        cells = sparse.coo_array(block if sparse.issparse(block) else block.astype(float))
        if (start := start + block.shape[0]) > size or block.shape[1] != size:
            break
        yield cells.row + (start - block.shape[0]), cells.col, cells.data
    if (start, block.shape[1]) != (size, size):
        shape = getattr(source, "shape", (max(start, block.shape[1]), block.shape[1]))
        raise InputError(f"{name} has shape {tuple(shape)}, but there are {size:,} {of}.")


class _Unknown:
    """Counts the edges that lead to ids which are not in the data."""

    def __init__(self, name: str) -> None:
        self.name, self.n_edges, self.n_lost, self.ids = name, 0, 0, list[str]()

    def without(self, batch: Batch, text_of: Callable[[int, int], str]) -> Batch:
        """`text_of(end, edge)` gives the id at one end of one of the edges."""
        for end in (0, 1):
            if len(twice := np.flatnonzero(batch[end] == REPEATED)):
                raise InputError(
                    f"The id {text_of(end, twice[0])!r} in {self.name} is on several of the data's rows."
                )
            if len(self.ids) < 5:
                self.ids += [text_of(end, edge) for edge in np.flatnonzero(batch[end] == ABSENT)[:5]]
        kept = (batch[0] >= 0) & (batch[1] >= 0)
        self.n_edges, self.n_lost = self.n_edges + len(kept), self.n_lost + int((~kept).sum())
        return batch[0][kept], batch[1][kept], batch[2][kept]

    def report(self, serious: bool) -> None:
        message = (
            f"{self.n_lost:,} of the {self.n_edges:,} edges of {self.name} lead to ids that are not in the "
            f"data, such as {listing(list(dict.fromkeys(self.ids))[:5])}."
        )
        if serious:
            raise InputError(
                f"{message} Check that the graph is for this data, and the choice of --id-column."
            )
        if self.n_lost:
            warnings.warn(f"{message} They are set aside.", stacklevel=2)


def _renumbered(name: str, source: Any, own: Ids, ids: Ids) -> Iterator[Batch]:
    """The cells of a matrix whose rows have ids of their own."""
    index, unknown = IdIndex(ids), _Unknown(name)
    rows = np.concatenate([index.find(batch) for batch in own()])
    if np.bincount(rows[rows >= 0], minlength=1).max() > 1:
        raise InputError(f"{name} has one id on several rows, so it cannot be matched to the data.")
    for *ends, weights in _cells(name, source, len(rows), "ids"):

        def text_of(end: int, edge: int, ends: list[Array] = ends) -> str:
            return row_ids.id_text(next(v for v in values_at(own(), ends[end][edge : edge + 1]) if len(v))[0])

        yield unknown.without((rows[ends[0]], rows[ends[1]], weights), text_of)
    unknown.report(serious=bool((rows >= 0).sum() < min(len(rows), len(index.rows)) / 2))


def matrix_entries(name: str, source: Rows | RowStream, own: Ids | None, data: RowNames) -> Entries:
    """`own` gives the ids of the matrix's rows, if it has any."""
    content = getattr(source, "signature", None) or [
        records.fingerprint(block) for block in blocks_of(source)
    ]
    if (
        own is None
        or data.ids is None
        or (ids := (row_ids.digest(own), row_ids.digest(data.ids)))[0] == ids[1]
    ):
        batches = partial(_cells, name, source, data.n_rows, "rows")
        return Entries(name, data.n_rows, batches, (content, data.n_rows), True, ROW_BYTES * data.n_rows)
    batches = partial(_renumbered, name, source, own, data.ids)
    return Entries(name, data.n_rows, batches, (content, ids), True, (ROW_BYTES + INDEX_BYTES) * data.n_rows)


def _ids_for(edges: EdgeList, data: RowNames) -> Ids | None:
    """The data's ids if the ends of the edges are ids, or None if they are row numbers."""
    ends = np.concatenate([row_ids.sample_of(edges.columns[name]) for name in edges.ends])
    if edges.numbered or data.ids is None:
        return None
    if not row_ids.are_whole(ends):
        return data.ids
    if not row_ids.have_digits(row_ids.sample_of(data.ids)):
        return None
    if data.declared or data.name != OWN_INDEX:
        return data.ids
    found = row_ids.rows_of_ids(data.ids, ends) != ABSENT
    if found.all() and (row_ids.id_codes(ends) < data.n_rows).all():
        raise InputError(
            f"The numbers in {edges.name} could be row numbers or the data's index. For row numbers, call "
            "its columns source_row and target_row. For the index, give the index a name."
        )
    return data.ids if found.all() or (row_ids.id_codes(ends) >= data.n_rows).any() else None


def _by_number(edges: EdgeList, n_rows: int) -> Iterator[Batch]:
    for *ends, weights in edges.batches():
        rows = [row_ids.id_codes(end) for end in ends]
        for end, codes in zip(ends, rows, strict=True):
            if len(wrong := np.flatnonzero(codes >= n_rows)):
                raise InputError(
                    f"{edges.name} has an edge to {row_ids.id_text(end[wrong[0]])!r}, but the rows are "
                    f"numbered 0 to {n_rows - 1}. To match by id, name the data's ids with --id-column."
                )
        yield rows[0], rows[1], weights


def _by_id(edges: EdgeList, ids: Ids) -> Iterator[Batch]:
    index, unknown = IdIndex(ids), _Unknown(edges.name)
    for *ends, weights in edges.batches():
        batch = index.find(ends[0]), index.find(ends[1]), weights
        yield unknown.without(batch, lambda end, edge, ends=ends: row_ids.id_text(ends[end][edge]))  # type: ignore[misc]
    unknown.report(serious=unknown.n_lost > unknown.n_edges / 2)


def list_entries(edges: EdgeList, data: RowNames) -> Entries:
    n, content = data.n_rows, edges.stamp or [records.fingerprint(batch) for batch in edges.batches()]
    if (ids := _ids_for(edges, data)) is None:
        return Entries(edges.name, n, partial(_by_number, edges, n), (content, n), False, ROW_BYTES * n)
    signature = content, row_ids.digest(ids)
    return Entries(
        edges.name, n, partial(_by_id, edges, ids), signature, False, (ROW_BYTES + INDEX_BYTES) * n
    )
