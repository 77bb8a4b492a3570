"""The columns of a label table in CSV, TSV, plain text or an Excel workbook."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats import reader
from largescale.io.formats.columns import UNNAMED_KEY, Columns
from largescale.io.formats.formulas import unguarded
from largescale.io.formats.location import Location
from largescale.io.formats.numerals import is_number
from largescale.io.formats.text_table import TextTable

WORKBOOKS = (".xlsx", ".xlsm")


def _values(texts: Any, restored: Callable[[str], str]) -> Array:
    coded = pc.dictionary_encode(texts)
    distinct = [restored(text) if text.strip() else None for text in coded.dictionary.to_pylist()]
    return np.array(distinct, object)[coded.indices.to_numpy()]


def _column(table: Any, position: int) -> Iterator[Array]:
    # A workbook's cells have types, so its text needs no guard against being taken for a formula.
    restored = unguarded if isinstance(table, TextTable) else str
    return (_values(cells.column(position), restored) for cells in table.cells(keep_blank=table.width == 1))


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


def _columns(location: Location, table: Any, names: Sequence[str], read: Any) -> Columns:
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{location} has two columns called {twice[0]!r}.")
    return {name: partial(read, table, j) for j, name in enumerate(names) if name or not j}


def open_columns(location: Location, declared: Sequence[str], n_rows: int) -> Columns:
    table = (reader("workbook").Workbook if location.suffix in WORKBOOKS else TextTable)(location, declared)
    if table.names is None and table.width > 2:
        raise InputError(
            f"{location} has {table.width} columns and no header. Call them row (or the id) and label."
        )
    names = list(map(unguarded, table.names or [UNNAMED_KEY, "label"][-table.width :]))
    columns = _columns(location, table, names, _column)
    if len(names) > 1:
        return columns
    return {
        names[0]: lambda: _without_surplus(location, columns[names[0]](), n_rows, table.names is not None)
    }


def _numbers_or_text(table: TextTable, position: int) -> Iterator[Array]:
    for cells in table.cells():
        texts = cells.column(position)
        whole = pc.all(pc.match_substring_regex(texts, r"^(0|[1-9][0-9]{0,17})$")).as_py()
        yield texts.cast("int64").to_numpy() if whole else _values(texts, unguarded)


def edge_columns(location: Location, declared: Sequence[str]) -> Columns:
    """The columns of a text file that may have no header. Whole numbers come as such, for speed."""
    table = TextTable(location, declared)
    names = table.names or [f"column{j}" for j in range(table.width)]
    return _columns(location, table, names, _numbers_or_text)
