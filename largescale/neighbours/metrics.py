"""Neighbours under a named metric, by whichever engine serves it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, row_lengths, slices, square_norms, unit_length
from largescale.errors import InputError
from largescale.linalg.projection import searchable
from largescale.linalg.scaling import power_of_two_scaling
from largescale.linalg.threads import map_rows, parallel_map
from largescale.neighbours.copies import distinct_rows
from largescale.neighbours.leaves import EXACT_ROWS, LeafIndex
from largescale.neighbours.lists import (
    PRODUCT_ROUNDINGS,
    Neighbours,
    in_doubt,
    offer_exactly,
    ranked,
    sparse_search,
)

#: Metrics that order neighbours as euclidean distance does, on the rows or on their directions.
LEAF_METRICS = ("euclidean", "l2", "sqeuclidean", "cosine")
ENGINES = ("auto", "leaves", "pynndescent")


def directions(rows: Block) -> Block:
    """Rows of unit length. One more column puts all-zero rows at a right angle to every other."""
    if sparse.issparse(rows):
        blank = row_lengths(rows)[:, None] == 0
        return sparse.hstack([unit_length(rows), sparse.csr_array(blank * 1.0)], format="csr")

    def unit(part: Array) -> Array:
        lengths = row_lengths(wide := part.astype(np.float64))
        dtype = np.float64 if part.shape[1] <= 8 else np.float32
        return np.concatenate([unit_length(wide, lengths), lengths[:, None] == 0], axis=1, dtype=dtype)

    return map_rows(unit, rows, 256)


def _exact_euclidean(queries: Array, rows: Array, k: int) -> Neighbours:
    scaling, dtype = power_of_two_scaling(queries), np.float64 if rows.shape[1] <= 64 else np.float32
    doubled, everyone = -2 * scaling(queries, dtype), np.arange(len(queries))
    query_norms = square_norms(doubled)[:, None] / 4

    def shortlist(part: slice) -> Neighbours:
        found = Neighbours.empty(len(queries), k + 4)
        for piece in slices(part.stop - part.start, 512):
            first, points = part.start + piece.start, scaling(rows[part][piece], dtype)
            squares = doubled @ points.T
            squares += square_norms(points)
            squares += query_norms
            found.offer(
                everyone, np.broadcast_to(np.arange(first, first + len(points)), squares.shape), squares
            )
        return found

    with np.errstate(over="ignore", invalid="ignore"):
        best, *others = parallel_map(shortlist, slices(len(rows), 8192))
    for other in others:
        best.offer(everyone, *other)
    found = ranked(queries, rows, best.indices, k, scaling.scale)
    errors = PRODUCT_ROUNDINGS * np.finfo(dtype).eps * query_norms[:, 0]
    doubtful = in_doubt(found, scaling.scale, best.distances[:, -1] - errors)
    for part in slices(len(rows), 512) if len(doubtful) else ():
        offer_exactly(found, doubtful, queries, rows, np.arange(part.start, part.stop), scaling.scale)
    return found


@dataclass(frozen=True)
class Metric:
    name: str
    params: dict[str, Any] = field(default_factory=dict)

    def check(self, engine: str, is_sparse: bool) -> None:
        if engine not in ENGINES:
            raise InputError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}.")
        if self.name == "precomputed":
            raise InputError(
                "metric='precomputed' is not offered. Give the features, and your own graph as graph=."
            )
        if self.name in LEAF_METRICS and self.params:
            raise InputError(
                f"The {self.name} metric takes no metric_params, such as {next(iter(self.params))!r}."
            )
        if self.name not in LEAF_METRICS:
            from largescale.neighbours.nn_descent import check_metric

            check_metric(self.name, self.params, is_sparse)
            if engine == "leaves":
                raise InputError(
                    f"The leaves engine serves euclidean and cosine distance, not {self.name!r}."
                )

    def points(self, rows: Block) -> Block:
        """Rows whose euclidean distances follow this metric, as nearly as is cheap."""
        rows = rows if sparse.issparse(rows) else searchable(rows)
        return directions(rows) if self.name in ("cosine", "correlation") else rows

    def _from_euclidean(self, found: Neighbours) -> Neighbours:
        if self.name in ("euclidean", "l2"):
            return found
        return Neighbours(found.indices, found.distances**2 / (2 if self.name == "cosine" else 1))

    def exact(self, queries: Block, rows: Block, k: int) -> Neighbours:
        """The true k nearest of `rows` for a few queries."""
        if self.name not in LEAF_METRICS:
            from largescale.neighbours.nn_descent import exact_search

            return exact_search(queries, rows, k, self.name, self.params)
        search = sparse_search if sparse.issparse(rows) else _exact_euclidean
        return self._from_euclidean(search(self.points(queries), self.points(rows), k))

    def search(
        self,
        rows: Block,
        k: int,
        engine: str,
        seed: int,
        recall: float,
        guests: Array | None = None,
        capped: bool = True,
    ) -> Neighbours:
        """Each row's k nearest other rows. There must be more than k rows.

        `guests` marks the rows whose home is another patch. If `capped`, rows with little structure may get
        less than the recall.
        """
        own = np.arange(rows.shape[0])
        if self.name not in LEAF_METRICS:
            if engine == "auto" and len(own) <= EXACT_ROWS:
                return self.exact(rows, rows, k + 1).without(own)
            return self._descend(rows, k, seed)
        points = self.points(rows)
        if engine == "pynndescent":
            found = Metric("euclidean")._descend(points, k, seed)
        elif sparse.issparse(points):
            found = sparse_search(points, points, k + 1).without(own)
        else:
            found = LeafIndex.build(
                points, k, seed, recall, guests, for_graph=True, capped=capped
            ).self_query(k, guests)
        return self._from_euclidean(found)

    def search_distinct(
        self, rows: Array, k: int, engine: str, seed: int, recall: float, guests: Array, capped: bool = True
    ) -> Neighbours:
        """The same among the distinct rows. A copy lists the first of its kind, then its neighbours."""
        firsts, kinds = distinct_rows(rows)
        if not k < len(firsts) < len(rows):
            return self.search(rows, k, engine, seed, recall, guests, capped)
        found = self.search(rows[firsts], k, engine, seed, recall, guests[firsts], capped)
        indices, distances = (
            np.where(found.indices < 0, -1, firsts[found.indices])[kinds],
            found.distances[kinds],
        )
        copies = np.flatnonzero(firsts[kinds] != np.arange(len(rows)))
        indices[copies, 1:], distances[copies, 1:] = indices[copies, :-1], distances[copies, :-1]
        indices[copies, 0], distances[copies, 0] = firsts[kinds[copies]], 0
        return Neighbours(indices.astype(np.int32), distances)

    def _descend(self, rows: Block, k: int, seed: int) -> Neighbours:
        from largescale.neighbours.nn_descent import descend

        found = descend(rows, k + 1, self.name, self.params, seed)
        if len(short := np.flatnonzero(found.indices[:, -1] < 0)):
            found.indices[short], found.distances[short] = self.exact(rows[short], rows, k + 1)
        return found.without(np.arange(rows.shape[0]))
