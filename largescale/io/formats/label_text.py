"""The columns of a label table in CSV, TSV or plain text."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow.compute as pc

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.columns import UNNAMED_KEY, Columns, find, is_reserved
from largescale.io.formats.formulas import unguarded
from largescale.io.formats.location import Location
from largescale.io.formats.text_table import TextTable, extent, is_number
from largescale.io.labels import MISSING_WORDS


def _header_row(head: list[list[str]], declared: Sequence[str]) -> int | None:
    """The row of column names, if any. Only titles lie above it, and its names do not recur below."""
    only_titles = True
    for i, row in enumerate(head[:20]):
        cells = {j: cell.strip() for j, cell in enumerate(row) if cell.strip()}
        if not cells:
            continue
        below = {
            j: [other[j].strip() for other in head[i + 1 :] if other[j:] and other[j].strip()] for j in cells
        }
        if i == 0 and any(name in cells.values() for name in declared):
            return i
        fresh = {j: cell for j, cell in cells.items() if cell not in below[j] and not is_number(cell)}
        known = sum(is_reserved(cell) or find(cell, declared) is not None for cell in fresh.values())
        alone = len(cells) == 1 and any(extent(other) > 1 for other in head[i + 1 :]) and 0 in cells
        if len(fresh) == len(cells) and not alone:
            over_numbers = list(fresh) == [0] and below[0] and all(map(is_number, below[0]))
            absent = any(cell.casefold() in MISSING_WORDS for cell in fresh.values())
            if known > 1 or (only_titles and (known or (over_numbers and not absent))):
                return i
        if is_number(row[0]):
            break
        only_titles &= len(cells) == 1 and len(fresh) == 1
    return None


def _column(table: TextTable, first: int, width: int, position: int) -> Iterator[Array]:
    for cells in table.cells(first, width, keep_blank=width == 1):
        coded = pc.dictionary_encode(cells.column(position).combine_chunks())
        texts = [unguarded(text) if text.strip() else None for text in coded.dictionary.to_pylist()]
        yield np.array(texts, object)[coded.indices.to_numpy()]


def _without_surplus(location: Location, lines: Iterator[Array], n_rows: int, named: bool) -> Iterator[Array]:
    """One label per line. A blank line is a row, so a line too many leaves the rows' places in doubt."""
    seen, last_filled, filled, first, recurs = 0, 0, 0, None, named
    for batch in lines:
        first = first if seen else batch[0]
        recurs = recurs or (first != "0" and (is_number(first or "") or first in batch[0 if seen else 1 :]))
        if len(positions := np.flatnonzero(np.not_equal(batch, None))):  # type: ignore[call-overload]
            last_filled, filled = seen + positions[-1] + 1, filled + len(positions)
        yield batch[: max(0, n_rows - seen)]
        seen += len(batch)
    if seen != n_rows and not (filled == last_filled == n_rows and recurs):
        advice = (
            "A blank line counts as an unlabelled row. A table with the columns row and label may be shorter."
        )
        if seen == n_rows + 1 and first and not named:
            advice = f"If {first!r} is a header, say so with --label-column {first}. {advice}"
        raise InputError(f"{location} has {seen:,} lines of labels for {n_rows:,} rows. {advice}")


def open_columns(location: Location, declared: Sequence[str], n_rows: int) -> Columns:
    table = TextTable(location)
    head, top = table.head, _header_row(table.head, declared)
    if top is not None:
        first, names = top + 1, [unguarded(cell.strip()) for cell in head[top][: extent(head[top])]]
    elif (width := max(map(extent, head), default=0)) > 2:
        raise InputError(
            f"{location} has {width} columns and no header. Call them row (or the id) and label."
        )
    elif width == 2:
        first = next(i for i, row in enumerate(head) if extent(row) == 2 or (row and is_number(row[0])))
        names = [UNNAMED_KEY, "label"]
    else:
        first, names = 0, ["label"]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{location} has two columns called {twice[0]!r}.")
    columns = {
        name: partial(_column, table, first, len(names), j) for j, name in enumerate(names) if name or not j
    }
    if len(names) > 1:
        return columns
    return {names[0]: lambda: _without_surplus(location, columns[names[0]](), n_rows, top is not None)}
