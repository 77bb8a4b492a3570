"""A table as an Excel workbook. Every cell states its type, so no text becomes a formula, date or number."""

import math
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
from xlsxwriter import Workbook

from largescale.errors import InputError

#: Excel's limits: the rows under a header, and the columns.
MOST_ROWS, MOST_COLUMNS = 1_048_575, 16_384
#: Excel keeps 15 digits of a number, so longer whole numbers, such as ids, are written as text.
EXACT_BELOW = 10**15
#: In characters. A column is as wide as its first cells, within these bounds.
NARROWEST, WIDEST = 12, 60


def _cells(column: Any) -> list[Any]:
    if column.type == pa.float32():  # By way of text, or 0.9 would show as 0.899999976158142.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def _write_cell(sheet: Any, row: int, column: int, value: Any, plain: Any) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, int) and abs(value) < EXACT_BELOW) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        sheet.write_number(row, column, value)
    elif (text := str(value)).startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would copy such a string into the file as markup.
        sheet.write_rich_string(row, column, text[:1], plain, text[1:])
    elif value is not None:
        sheet.write_string(row, column, text)


def write_xlsx(file: BinaryIO, tables: Iterator[Any], n_rows: int) -> None:
    first = next(tables)
    if n_rows > MOST_ROWS or first.num_columns > MOST_COLUMNS:
        raise InputError(
            f"An .xlsx sheet holds {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns, and this table has "
            f"{n_rows:,} and {first.num_columns:,}. Write .csv or .parquet."
        )
    with (
        tempfile.TemporaryDirectory() as folder,
        Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": n_rows > 100_000}) as book,
    ):
        sheet, plain, as_text = book.add_worksheet(), book.add_format(), book.add_format({"num_format": "@"})
        sheet.freeze_panes(1, 0)
        for place, name in enumerate(first.column_names):
            longest = max(len(str(cell)) for cell in [name, *_cells(first[name][:100])])
            # What is typed under `label` stays as typed: Excel would turn 007 into 7, and SEPT2 into a date.
            style = as_text if name == "label" else None
            sheet.set_column(place, place, min(max(longest + 2, NARROWEST), WIDEST), style)
            _write_cell(sheet, 0, place, name, plain)
        parts = (part for table in chain([first], tables) for part in table.to_batches(256))
        lines = (line for part in parts for line in zip(*map(_cells, part.columns), strict=True))
        for row, line in enumerate(lines, 1):
            for place, value in enumerate(line):
                _write_cell(sheet, row, place, value, plain)
