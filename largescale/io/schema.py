"""How a table's columns become features. It is fitted once, stored with the model, and reused to predict."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from largescale.blocks import Array, Block, dense, slices, stack
from largescale.io.formats.matrix import batch_rows
from largescale.io.formats.table import category_code
from largescale.io.rows import BlankRows, Rows


@dataclass(frozen=True)
class Schema:
    """The features are the numeric columns, then the flags of their gaps, then an indicator per category."""

    #: The columns that are used. Everything below counts places in this list.
    names: list[str]
    #: False if the names are made up or only number the columns.
    named: bool = True
    #: How many columns there were, and which of them are used: for when either side has no names.
    order: tuple[int, list[int]] | None = None
    #: What an empty cell is taken for, in each numeric column. None if the input could have no such cells.
    medians: Array | None = None
    #: For each categorical column, the texts that have an indicator. Any other text sets none.
    categories: dict[int, list[str]] = field(default_factory=dict)
    #: The numeric columns with an indicator of their empty cells.
    flagged: list[int] = field(default_factory=list)
    #: Beside indicators, each numeric column is (x − centre) / spread, so that one scale suits all.
    centres: Array | None = None
    spreads: Array | None = None
    #: For some new rows only: their other spellings of each column's categories, and the place of each.
    spellings: dict[int, dict[str, int]] = field(default_factory=dict)

    @property
    def makes_indicators(self) -> bool:
        return bool(self.categories or self.flagged)

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j in range(len(self.names)) if j not in self.categories]

    @property
    def feature_names(self) -> list[str]:
        return [
            *(self.names[j] for j in self.numeric),
            *(f"{self.names[j]} is empty" for j in self.flagged),
            *(f"{self.names[j]}={text}" for j, texts in self.categories.items() for text in texts),
        ]

    @property
    def width(self) -> int:
        return len(self.numeric) + len(self.flagged) + sum(map(len, self.categories.values()))

    @cached_property
    def _lookups(self) -> list[tuple[Array, Array]]:
        """For each categorical column, its codes in order, with NaN last, and the place of each."""
        lookups = []
        for j, texts in self.categories.items():
            places = {text: place for place, text in enumerate(texts)} | self.spellings.get(j, {})
            codes = np.array(list(map(category_code, places)))
            lookups.append((np.sort(codes), np.array(list(places.values()))[np.argsort(codes)]))
        return lookups

    def encode(self, block: Array) -> Array:
        """The features of some rows of the used columns, as a `Table` reads them."""
        numbers = block[:, self.numeric] if self.categories else block
        if numbers.dtype.kind == "f" and self.medians is not None:
            numbers = np.where(np.isnan(numbers), self.medians.astype(numbers.dtype), numbers)
        if not self.makes_indicators:
            return numbers
        features, start = np.zeros((len(block), self.width), np.float32), len(self.numeric)
        with np.errstate(over="ignore"):  # What overflows is refused with the other infinite values.
            features[:, :start] = (numbers - self.centres) / self.spreads
        features[:, start : start + len(self.flagged)] = np.isnan(block[:, self.flagged])
        start += len(self.flagged)
        for j, (codes, places) in zip(self.categories, self._lookups, strict=True):
            cells = block[:, j]
            nearest = np.minimum(np.searchsorted(codes, cells), len(codes) - 1)
            rows = np.flatnonzero((codes[nearest] == cells) | (np.isnan(cells) & np.isnan(codes[nearest])))
            features[rows, start + places[nearest[rows]]] = 1
            start += len(self.categories[j])
        return features


class FeatureRows(Rows):
    """Some columns of other rows, encoded as they are read if there is a schema."""

    def __init__(self, rows: Rows, places: list[int], schema: Schema | None) -> None:
        self.rows, self.places, self.schema = rows, np.array(places), schema
        self.in_memory, self.is_copy, self.chunk_rows = rows.in_memory, rows.is_copy, rows.chunk_rows
        self.sparse, self.nnz = rows.sparse and schema is None, rows.nnz
        self.shape = (rows.shape[0], schema.width if schema else len(places))
        self.dtype: np.dtype[Any] = np.dtype(np.float32) if schema and schema.makes_indicators else rows.dtype
        row_bytes = 12 * rows.nnz // rows.shape[0] if rows.sparse else rows.shape[1] * rows.dtype.itemsize
        self._step = batch_rows(max(row_bytes, 4 * self.shape[1] * (not self.sparse)))
        self._step = max(self._step // self.chunk_rows, 1) * self.chunk_rows
        # One step of the rows as they are, their used columns and their features, beside the other steps.
        self.extra_bytes = min(self._step, rows.shape[0]) * (
            3 * row_bytes + 4 * self.shape[1] * (not self.sparse)
        )

    def read(self, start: int, stop: int) -> Block:
        first = start - start % self._step
        bounds = [
            (max(first + part.start, start), first + part.stop) for part in slices(stop - first, self._step)
        ]
        if self.sparse:
            return stack([self._features(*span) for span in bounds])
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for low, high in bounds:
            out[low - start : high - start] = self._features(low, high)
        return out

    def empty(self) -> BlankRows | None:
        """The rows in which every cell of a feature is empty. Filled in, they would pass for typical ones."""
        found = []
        for part in slices(self.shape[0], self._step):
            cells = dense(self.rows.read(part.start, part.stop)[:, self.places])
            found.append(part.start + np.flatnonzero(np.isnan(cells).all(axis=1)))
        if not len(rows := np.concatenate(found)):
            return None
        message = f"Rows with no feature filled in are unreached: {len(rows):,}, such as row {rows[0]:,}."
        return BlankRows(np.column_stack([rows, rows + 1]), message)

    def _features(self, start: int, stop: int) -> Block:
        block = self.rows.read(start, stop)[:, self.places]
        if self.schema:
            return self.schema.encode(dense(block))
        return block.sorted_indices() if self.sparse else block


def features_of(rows: Rows, places: list[int], schema: Schema | None, has_gaps: bool) -> Rows:
    """The features that the columns at `places` make. Rows that need no change are returned as they are."""
    encodes = schema is not None and (schema.makes_indicators or has_gaps)
    if not encodes and places == list(range(rows.shape[1])):
        return rows
    return FeatureRows(rows, places, schema if encodes else None)
