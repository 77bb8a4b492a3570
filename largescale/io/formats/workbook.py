"""A sheet of an Excel workbook, as cells of text like those of a CSV file."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.utils.escape import unescape

from largescale.errors import InputError
from largescale.io.formats.columns import find, is_reserved
from largescale.io.formats.header import extent, find_header
from largescale.io.formats.location import Location

#: The header is looked for in this many rows, and the rest are packed so many at a time.
HEAD_ROWS, BATCH_ROWS = 200, 4096


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:  # Excel keeps 15 digits.
        return str(int(value))
    return "" if value is None else unescape(value) if isinstance(value, str) else str(value)


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    return ([_text(value) for value in row] for row in sheet.iter_rows(values_only=True))


def _sheet_of_labels(book: Any, declared: Sequence[str]) -> Any:
    """The first visible sheet with a familiar heading, which passes over any instructions; or the first."""
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets if len(sheets) > 1 else ():
        names = find_header(list(islice(_rows(sheet), HEAD_ROWS)), declared)[1] or []
        if any(is_reserved(name) or find(name, declared) for name in names):
            return sheet
    return sheets[0]


class Workbook:
    """Decoding is slow and a sheet has at most a million rows, so they are read once and kept packed."""

    def __init__(self, location: Location, declared: Sequence[str]) -> None:
        # openpyxl warns of styles and drop-down lists, which do not matter here.
        with (
            location.reading("an Excel workbook"),
            location.open() as file,
            warnings.catch_warnings(action="ignore"),
        ):
            rows = _rows(
                _sheet_of_labels(openpyxl.load_workbook(file, read_only=True, data_only=True), declared)
            )
            head = list(islice(rows, HEAD_ROWS))
            first, self.names = find_header(head, declared)
            self.width = len(self.names or ()) or max([1, *map(extent, head[first:])])
            body, self._batches = chain(head[first:], rows), []
            while batch := list(islice(body, BATCH_ROWS)):
                if max(map(extent, batch)) > self.width and self.names is None:
                    raise InputError(f"{location} has no header, and rows of different lengths.")
                self._batches.append(self._packed(batch))

    def _packed(self, rows: list[list[str]]) -> Any:
        # In one column, a blank row is a row. Cells under no heading are notes.
        rows = [row[: self.width] for row in rows if self.width == 1 or extent(row[: self.width])]
        columns = zip_longest(*rows, [""] * self.width, fillvalue="")
        return pa.record_batch({str(j): pa.array(cells[:-1], pa.string()) for j, cells in enumerate(columns)})

    def cells(self, *, keep_blank: bool = False) -> Iterator[Any]:
        return filter(len, self._batches)
