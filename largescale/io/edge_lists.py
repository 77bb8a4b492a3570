"""A table with a line for each edge: its two ends, and perhaps a weight."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io import row_ids
from largescale.io.formats import identify, reader
from largescale.io.formats.columns import INDEX_NAME, Columns, folded
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import listing
from largescale.io.label_tables import FRAME_INDEX, columns_in_memory
from largescale.io.row_values import with_decimal_point

#: What people call the two ends of an edge, and its weight.
ENDS = (
    *(("source", "target"), ("source row", "target row"), ("source id", "target id"), ("src", "dst")),
    *(("from", "to"), ("node1", "node2"), ("node 1", "node 2"), ("id1", "id2"), ("id 1", "id 2")),
    *(("u", "v"), ("i", "j"), ("row", "col")),
)
WEIGHT_NAME = re.compile(r"weights?|w|value|similarity|score|count|strength|connectivit(y|ies)|column2")
DISTANCE_NAME = re.compile(r"dist(ances?)?")
BATCH = 1 << 17


def refuse_distances(name: str, advice: str) -> InputError:
    return InputError(
        f"{name} holds distances, but weights must be larger for rows that are more alike. {advice}"
    )


class EdgeList:
    def __init__(
        self, name: str, columns: Columns, location: Location | None = None, stamp: Any = None
    ) -> None:
        self.name, self.columns, self.location = name, columns, location
        #: For files, something that changes when they do.
        self.stamp = stamp
        names = [n for n in columns if n != FRAME_INDEX and not INDEX_NAME.fullmatch(folded(n))]
        known = {folded(column): column for column in names}
        pair = next((pair for pair in ENDS if known.keys() >= set(pair)), None)
        others = [column for column in names if not WEIGHT_NAME.fullmatch(folded(column))]
        if pair is None and len(others) != 2:
            raise InputError(
                f"As an edge list, {name} needs the columns source, target and, if it has weights, weight. "
                f"It has: {listing(names)}."
            )
        self.ends = others if pair is None else [known[end] for end in pair]
        #: Whether the names say that the ends are row numbers.
        self.numbered = pair == ("source row", "target row")
        rest = [column for column in names if column not in self.ends]
        weights = [known["weight"]] if "weight" in known else [n for n in rest if n not in others]
        if len(weights) > 1:
            raise InputError(
                f"{name} has several columns that could be weights: {listing(weights)}. Call one weight."
            )
        self.weight = next(iter(weights), None)
        if not weights and any(DISTANCE_NAME.fullmatch(folded(column)) for column in rest):
            raise refuse_distances(name, "Add a column called weight, or drop the distances.")
        if rest and not weights:
            warnings.warn(f"{name} has no column called weight, so its edges count alike.", stacklevel=2)

    def batches(self) -> Iterator[tuple[Array, Array, Array]]:
        """The two ends as they are given, and the weights."""
        names = [*self.ends, *filter(None, [self.weight])]
        with self.location.reading() if self.location else nullcontext():
            runs = (row_ids.in_runs(self.columns[name](), BATCH) for name in names)
            for sources, targets, *weights in zip(*runs, strict=True):
                for end in (sources, targets):
                    self._check(end)
                yield sources, targets, self._numbers(weights[0]) if weights else np.ones(len(sources))

    def _check(self, end: Array) -> None:
        if end.dtype.kind in "Of" and ((end != end) | np.equal(end, None)).any():  # type: ignore[call-overload]
            raise InputError(f"An edge in {self.name} lacks one of its ends.")
        if row_ids.rounded(end).any():
            raise InputError(
                f"The ids in {self.name} have been held as floating-point numbers, which lose the last "
                "digits. Save them as text or as 64-bit integers."
            )

    def _numbers(self, cells: Array) -> Array:
        try:
            if cells.dtype.kind in "OUT":
                cells = np.array(
                    [with_decimal_point(c) if type(c) is str else c for c in cells.tolist()], object
                )
            return cells.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The weights in {self.name} must be numbers: {error}.") from error

    def nodes(self) -> list[Array]:
        """Every id at an end of an edge, once, in the order of first mention."""
        seen, found = np.empty(0, np.uint64), []
        for sources, targets, _ in self.batches():
            ends = np.column_stack(
                [sources, targets] if sources.dtype == targets.dtype else [sources.astype(object), targets]
            ).ravel()
            codes, first = np.unique(row_ids.id_codes(ends), return_index=True)
            places = np.searchsorted(seen, codes)
            new = seen[places.clip(max=len(seen) - 1)] != codes if len(seen) else np.ones(len(codes), bool)
            if new.any():
                seen = np.insert(seen, places[new], codes[new])
                ids = ends[np.sort(first[new])]
                found.append(
                    ids if ids.dtype.kind in "iu" else np.array(list(map(row_ids.id_text, ids)), "T")
                )
        if not found:
            raise InputError(f"{self.name} lists no edges.")
        return found


def array_edges(name: str, array: Array) -> EdgeList:
    """An array with a line for each edge or, as PyTorch Geometric has it, a column."""
    table = array if array.shape[1] in (2, 3) and array.shape != (2, 3) else array.T
    names = ("source", "target", "weight")
    return EdgeList(name, {n: partial(iter, [values]) for n, values in zip(names, table.T, strict=False)})


def edge_list(source: Any) -> EdgeList | None:
    """The edges in a table or in a text or Parquet file. None for anything else."""
    if not isinstance(source, str | os.PathLike):
        columns = columns_in_memory(source) if hasattr(source, "columns") else None
        return None if columns is None else EdgeList("The edge list", columns)
    location = Location.of(source)
    with location.reading():
        kind, where = identify(location)
        if kind not in ("delimited", "parquet"):
            return None
        names = [name for pair in ENDS for name in pair if len(name) > 1]
        columns = (
            reader("label_text").edge_columns(where, names)
            if kind == "delimited"
            else reader(kind).open_columns(where)
        )
        return EdgeList(location.name, columns, location, location.stamps())
