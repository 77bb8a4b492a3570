"""Features in CSV and TSV."""

import itertools
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array, Block
from largescale.errors import InputError
from largescale.io.formats.arrow import HEAD_CELLS, Decoder
from largescale.io.formats.choice import Kind
from largescale.io.formats.columns import Columns, with_gaps
from largescale.io.formats.location import Location
from largescale.io.formats.table import CellCounts, Table
from largescale.io.formats.text_cells import kind_of_text
from largescale.io.formats.text_table import TextRows, TextTable, is_blank

#: How many chunks are searched for a value of a column that starts empty. If none is, it holds numbers.
SEARCHED_CHUNKS = 16


def _block(decoder: Decoder, cells: TextRows, first_row: int, tally: CellCounts) -> Block:
    positions, kinds, n = decoder.selection.positions, decoder.selection.kinds, len(cells)
    if decoder.selection.is_vector:
        return decoder.vectors(cells.column(positions[0]), first_row)
    block = np.empty((len(positions), n))
    # All the numbers are parsed by one call, so a wide table costs no more than a long one.
    if numeric := [place for place, kind in enumerate(kinds) if kind == Kind.NUMBER]:
        values = decoder.numbers(
            cells.columns([positions[place] for place in numeric]),
            lambda i: (f"Row {first_row + i % n} of {decoder.table}", decoder.names[numeric[i // n]]),
        )
        block[numeric] = values.reshape(-1, n)
    for place in (place for place, kind in enumerate(kinds) if kind == Kind.TEXT):
        block[place] = decoder.column(place, cells.column(positions[place]), first_row, tally)
    tally.count_gaps(block := np.ascontiguousarray(block.T))
    return block


def _blocks(
    text: TextTable, decoder: Decoder, span: slice | None, is_last: bool, tally: CellCounts
) -> Iterator[Block]:
    first_row, decoder, cells = 0, deepcopy(decoder), None
    for cells in text.cells(span=span):
        yield _block(decoder, cells, first_row, tally)
        first_row += len(cells)
    if is_last and cells:
        first, *others = map(str.strip, cells.flat[len(cells) - 1 :: len(cells)].to_pylist())
        is_note = not re.fullmatch(r"[\w.:/@+-]*", first) and len(others) > 1 and not any(others)
        if is_note or first.casefold() in ("total", "sum"):
            raise InputError(
                f"The last row of {text.location} is called {first!r}. Delete it: it is not a sample."
            )


class DelimitedTable(Table):
    typed_text = True
    #: Where a span begins is a guess, and so are its row numbers.
    shards_may_mislead = True

    def __init__(self, location: Location, declared: Sequence[str]) -> None:
        self.watch(location.stamp)
        self.text = text = TextTable(location, declared, expect_header=True)
        if not text.head:
            raise InputError(f"{location} is empty: it has no rows of data.")
        if set(text.head[0]) == {"-"}:
            raise InputError(f"The first row of {location} holds only dashes. Delete it: it is not a sample.")
        self._options = (text.lines_above,)
        self.name, self.named = location.name, text.names is not None
        self.names = text.names or [f"column{j}" for j in range(text.width)]
        heads = list(itertools.zip_longest(*text.head, [""] * text.width, fillvalue=""))[: text.width]
        kinds = [kind_of_text(cells[:-1], untyped=True) for cells in heads]
        self.kinds = [kind or Kind.NUMBER for kind in kinds]
        # A row of separators alone is a spacer, unless every column has gaps, so that they may coincide.
        text.keep_empty_rows = text.width > 1 and all("" in cells[:-1] and any(cells) for cells in heads)
        self._search({j for j, name in enumerate(self.names) if not kinds[j] and name not in ("", *declared)})

    def _search(self, empty: set[int]) -> None:
        """Settle the kinds of the columns that start empty."""
        for cells in itertools.islice(self.text.cells(), SEARCHED_CHUNKS) if empty else ():
            for j in list(empty):
                if kind := kind_of_text(cells.column(j).unique()[:HEAD_CELLS].to_pylist(), untyped=True):
                    self.kinds[j] = Kind.TEXT if kind == Kind.FREE_TEXT else kind
                    empty.remove(j)
            if not empty:
                return

    def read(self, tally: CellCounts) -> Iterator[Block]:
        return _blocks(self.text, Decoder(self), None, True, tally)

    def shards(self) -> list[Any]:
        if not (spans := self.text.spans()):
            return []
        # Every task starts out knowing the decimal mark and the length of the vectors.
        _block(decoder := Decoder(self), next(self.text.cells()), 0, CellCounts())
        return [partial(_blocks, self.text, decoder, span, span == spans[-1]) for span in spans]

    def _column(self, position: int) -> Iterator[Array]:
        for column in self.text.column(position):
            yield with_gaps(*(array.to_numpy(zero_copy_only=False) for array in (column, is_blank(column))))

    def named_columns(self) -> Columns:
        return {name: partial(self._column, j) for j, name in enumerate(self.names)}


def open_file(location: Location, key: str | None, declared: Sequence[str]) -> Table:
    return DelimitedTable(location, declared)
