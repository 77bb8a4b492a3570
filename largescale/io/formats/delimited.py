"""Features in CSV and TSV. Every cell is converted on its own merits, so a late surprise is an error."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.columns import Columns, Tabular, feature_columns, find, is_reserved, with_gaps
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import refuse_key
from largescale.io.formats.text_table import TextTable, extent, is_number
from largescale.io.labels import TRUTH
from largescale.io.rows import RowStream

THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower() in TRUTH


def _is_header(name: object, row: list[str], below: list[list[str]], declared: Sequence[str]) -> bool:
    """Whether the first row names the columns. If it might be data it is kept, or the file is refused."""
    cells = [cell.strip() for cell in row[: extent(row)]]
    numbers = [cell for cell in cells if _is_value(cell)]
    fresh = [c for j, c in enumerate(cells) if c and not any(other[j : j + 1] == [row[j]] for other in below)]
    if not numbers or any(find(n, cells) for n in declared) or any(map(is_reserved, fresh)):
        return True
    if numbers not in ([str(j + base) for j in range(len(numbers))] for base in (0, 1)):
        return False
    if len(numbers) < len(cells) and len(numbers) < 3 and cells[0]:
        return False
    # pandas numbers the columns that have no names.
    whole = any(
        all(cell.strip().lstrip("-").isdigit() for cell in other if is_number(cell)) for other in below
    )
    if not cells[0] or len(numbers) >= 16 or (numbers[0] == "0" and len(numbers) > 1 and not whole):
        return True
    if len(numbers) < 3:
        return False
    raise InputError(
        f"The first row of {name} is {', '.join(cells)}, which could be column numbers or data. "
        "Give the file a header of names, such as x0, x1, x2."
    )


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    """Blank, or text that stops short of the table, which has a header of its own if the text is long."""
    size, width = extent(row), max(map(extent, below), default=0)
    if size == 0:
        return True
    if _is_value(row[0]) or not row[0].strip():
        return False
    header_follows = any(0 < size <= extent(other) and not any(map(_is_value, other)) for other in below[:5])
    return size == 1 < width or (header_follows and size < width)


class DelimitedStream(Tabular, RowStream):
    dtype = np.dtype(float)
    typed_text = True

    def __init__(self, location: Location, exclude: Sequence[str]) -> None:
        self.table, self.name = TextTable(location), location.name
        head = self.table.head
        top = next((i for i, row in enumerate(head) if not _is_title(row, head[i + 1 : i + 21])), len(head))
        body = [row for row in head[top + 1 :] if extent(row)]
        named = top < len(head) and _is_header(location, head[top], body, exclude)
        body = body if named else head[top : top + 1] + body
        if not body:
            raise InputError(f"{location} is empty: it has no rows of numbers.")
        width = extent(head[top]) if named else max(map(extent, body))
        self.names = [cell.strip().removeprefix("# ") for cell in head[top][:width]]
        if not named:
            self.names = [f"column{j}" for j in range(width)]
        # Empty cells at the end of every row are read, to keep to the fast way, and must stay empty.
        self.first, self.stored_width = top + named, max(width, len(body[-1]))
        samples = list(itertools.zip_longest(*body, [""] * width, fillvalue=""))[:width]
        numeric = [any(map(_looks_numeric, cells)) or not "".join(cells).strip() for cells in samples]
        spacers = [j for j, cells in enumerate(samples) if not (self.names[j] + "".join(cells)).strip()]
        self.features = [
            j for j in feature_columns(location, self.names, numeric, exclude) if j not in spacers
        ]
        self.unnamed = [*spacers, *range(width, self.stored_width)]
        self.columns = [self.names[j] for j in self.features] if named else None
        self.signature = repr((location.stamp(), self.first, self.features))

    def _tables(self) -> Iterator[Any]:
        return self.table.cells(self.first, self.stored_width)

    def batches(self) -> Iterator[Array]:
        first_row, decimal_comma = 0, False
        for table in self._tables():
            for j in self.unnamed:
                if filled := next(filter(str.strip, table.column(j).to_pylist()), None):
                    raise InputError(f"Column {j + 1} of {self.name} holds {filled!r}, but has no header.")
            cells = pa.chunked_array([chunk for j in self.features for chunk in table.column(j).chunks])
            values = None if decimal_comma else _floats(cells)
            if values is None:
                values, decimal_comma = self._tidied(cells, first_row, decimal_comma)
            yield np.ascontiguousarray(values.reshape(-1, len(table)).T)
            first_row += len(table)
        if (last := table.column(0)[-1].as_py().strip()).casefold() in ("total", "sum"):
            raise InputError(
                f"The last row of {self.name} is called {last!r}. Delete it: it is not a sample."
            )

    def _tidied(self, cells: Any, first_row: int, decimal_comma: bool) -> tuple[Array, bool]:
        """Numbers with spaces around them, decimal commas, or True and False."""
        cells = pc.utf8_trim_whitespace(cells.combine_chunks())

        def refusal(position: int, problem: str) -> InputError:
            column, row = divmod(position, len(cells) // len(self.features))
            held = repr(cells[position].as_py()) if cells[position].as_py() else "an empty cell"
            where = f"Row {first_row + row} of {self.name} has {held}"
            return InputError(f"{where} in column {self.names[self.features[column]]!r}{problem}.")

        commas = pc.match_substring(cells, ",")
        if decimal_comma or pc.any(commas).as_py():
            points = pc.match_substring(cells, ".")
            for marks in (pc.and_(points, commas), points):
                if (position := pc.index(marks, True).as_py()) >= 0:
                    problem = ", so numbers hold both points and commas. Remove the thousands separators"
                    raise refusal(position, problem)
            if (
                not decimal_comma
                and pc.all(pc.match_substring_regex(cells.filter(commas), THOUSANDS)).as_py()
            ):
                problem = ", where the comma could mark decimals or thousands. Save it with decimal points"
                raise refusal(pc.index(commas, True).as_py(), problem)
            decimal_comma = True
        tidy = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\N{MINUS SIGN}", "-")
        if (values := _floats(tidy)) is None:
            for word, truth in TRUTH.items():
                tidy = pc.if_else(pc.equal(pc.ascii_lower(tidy), word), str(int(truth)), tidy)
            if (values := _floats(tidy)) is None:
                position = next((i for i, cell in enumerate(tidy.to_pylist()) if not is_number(cell)), 0)
                raise refusal(position, ", but features must be numbers")
        return values, decimal_comma

    def _column(self, position: int) -> Iterator[Array]:
        for table in self._tables():
            cells = table.column(position)
            blank = pc.equal(pc.utf8_trim_whitespace(cells), "")
            yield with_gaps(cells.to_numpy(), blank.to_numpy())

    def named_columns(self) -> Columns:
        return {name: partial(self._column, j) for j, name in enumerate(self.names)}


def _looks_numeric(cell: str) -> bool:
    """Numbers with units or separators count, so that their column is refused, not left out as text."""
    return _is_value(cell) or re.fullmatch(r"[-+−(\s$€£]*\d[\d.,'’\s]*[%)$€£\s-]*", cell) is not None


def _floats(cells: Any) -> Array | None:
    try:
        return pc.cast(cells, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> RowStream:
    refuse_key(location, key)
    return DelimitedStream(location, exclude)
