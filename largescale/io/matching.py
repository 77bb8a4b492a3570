"""Which row each line of a table speaks of. Ids decide, then row numbers, then the order of the lines."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from largescale.blocks import Array, sample_rows
from largescale.errors import InputError
from largescale.io import row_ids
from largescale.io.formats.columns import values_at
from largescale.io.formats.matrix import listing
from largescale.io.key_columns import TRIED_COLUMNS, KeyColumns, RowNames
from largescale.io.label_tables import RESULT_COLUMNS, KeyedTable, is_key_name
from largescale.io.row_ids import ABSENT, NO_ID, REPEATED, Ids, id_codes, id_text, locate

#: A sheet or a result table has these of its own, whatever the data has.
OWN_COLUMNS = ("row", *RESULT_COLUMNS, "source", "novelty", "reason", "given", "doubt")
#: This share of a column's cells may have been corrected since a sheet showed them.
EDITED_SHARE = 0.1


def _at(column: Ids, lines: Array, convert: Callable[[Array], Array]) -> Array:
    """`convert` applied to the cells on some ascending lines."""
    found = np.concatenate([convert(cells) for cells in values_at(column(), lines)] or [np.empty(0)])
    if len(found) < len(lines):
        raise InputError("The column of row numbers or ids is shorter than the labels that go with it.")
    return found


def _texts(cells: Array) -> Array:
    return np.array([id_text(cell) for cell in cells.tolist()], object)


def _at_rows(ids: Ids, rows: Array, convert: Callable[[Array], Array]) -> Array:
    ascending, places = np.unique(rows, return_inverse=True)
    return _at(ids, ascending, convert)[places]


class Matcher:
    def __init__(self, table: KeyedTable, data: RowNames) -> None:
        self.table, self.data = table, data
        self.keys = KeyColumns(table, data)
        #: How many labels were for ids that are not in the data, and some of those ids.
        self.n_absent, self.absent = 0, list[str]()

    def rows(self, lines: Array, filled: Array) -> Array:
        """The row of each of some ascending lines, or ABSENT. Only a `filled` line can be an error."""
        if self.keys.key is not None:
            return self._by_id(*self.keys.key, lines, filled) if len(lines) else lines
        if self.keys.number is not None:
            return self._by_number(self.keys.number, lines, filled)
        self.keys.check_order()
        return lines

    @property
    def in_order(self) -> bool:
        return self.keys.key is None and self.keys.number is None

    @property
    def by_number(self) -> bool:
        return self.keys.key is None and self.keys.number is not None

    def _cells(self, column: str, lines: Array) -> list[str]:
        return _at(self.table.columns[column], lines, _texts).tolist()

    def _numbers(self, column: str, lines: Array) -> Array:
        """Row numbers as they are given, with ABSENT for any other cell."""
        codes = _at(self.table.columns[column], lines, id_codes)
        return np.where(codes < self.data.n_rows, codes.astype(np.int64), ABSENT)

    def _by_number(self, column: str, lines: Array, filled: Array) -> Array:
        rows, n = self._numbers(column, lines), self.data.n_rows
        wrong = self._cells(column, lines[(rows == ABSENT) & filled][:1]) if (rows[filled] < 0).any() else []
        if not wrong and self.table.length == n > 0 and not self.table.is_sheet:
            # A whole table that counts from 1 gives itself away on its last line, labelled or not.
            wrong = [cell for cell in self._cells(column, np.array([n - 1])) if cell == str(n)]
        if wrong and wrong[0].lstrip("-").isdigit():
            hint = " If its numbers count from 1, subtract 1 from them." * (wrong[0] == str(n))
            raise InputError(
                f"{self.table.name} names row {wrong[0]}, but the rows are numbered 0 to {n - 1}.{hint}"
            )
        if wrong:
            raise InputError(
                f"A label in {self.table.name} has {f'{wrong[0]!r} for a' if wrong[0] else 'no'} row number. "
                "Call the columns row and label or, to match by id, name the data's ids with --id-column."
            )
        if self.table.is_sheet or self.table.is_result:
            some = np.flatnonzero(rows >= 0)
            some = some[sample_rows(len(some), row_ids.SAMPLE, 0)]
            self._check_shown(lines[some], rows[some])
        return rows

    def _check_shown(self, lines: Array, rows: Array) -> None:
        """Columns of the data that a sheet shows tell whether its rows are still where they were."""
        names = [name for name in self.keys.others if name in self.data.columns and name not in OWN_COLUMNS]
        names = [name for name in names if not is_key_name(name)]  # Saving a sheet may add an index.
        shown = {name: _at(self.table.columns[name], lines, id_codes) for name in names[:TRIED_COLUMNS]}
        if not shown or not len(lines):
            return
        name = max(shown, key=lambda name: len(np.unique(shown[name])))
        other = shown[name][shown[name] != _at_rows(self.data.columns[name], rows, id_codes)]
        # A cell that a spreadsheet rewrote, as it does dates, is on no row of the data.
        n_moved = np.count_nonzero(locate(other, map(id_codes, self.data.columns[name]())) != ABSENT)
        if n_moved > max(2, EDITED_SHARE * len(lines)):
            raise InputError(
                f"{self.table.name} goes by row number, but its column {name!r} differs from the data's on "
                f"{n_moved:,} of {len(lines):,} lines, so the rows seem to have moved. Restore their earlier "
                "order, with any new rows at the end, or give both tables a column of ids. If only that "
                f"column has changed, delete it from {self.table.name}."
            )

    def _data_codes(self, ids: Ids, convert: Callable[[Array], Array]) -> Iterator[Array]:
        seen = 0
        for batch in ids():
            yield convert(batch)
            seen += len(batch)
        if seen != self.data.n_rows:
            raise InputError(f"The data has {seen:,} ids for {self.data.n_rows:,} rows.")

    def _by_id(self, column: str, ids: Ids, lines: Array, filled: Array) -> Array:
        table, cells = self.table, self.table.columns[column]
        both = _at(cells, lines, lambda ids: np.rec.fromarrays([id_codes(ids), row_ids.rounded(ids)]))
        codes, rounded = both["f0"], both["f1"]
        numbered = self.keys.number not in (None, column)
        rows = locate(codes, self._data_codes(ids, id_codes))
        rows[rounded] = ABSENT
        if numbered or ((rows == REPEATED).any() and table.length == self.data.n_rows):
            # A line whose id is still on the row that it names, or stands beside, belongs there.
            places = self._numbers(self.keys.number, lines) if numbered else lines  # type: ignore[arg-type]
            open_ = np.flatnonzero((places >= 0) & (places != rows) & ~rounded)
            for convert in (id_codes, row_ids.unpadded_codes) if len(open_) else ():
                stayed = open_[_at_rows(ids, places[open_], convert) == codes[open_]]
                rows[stayed] = places[stayed]
            if numbered and (rows == places)[rows >= 0].all():
                self._recover(column, ids, lines, rows, places)
        # Spreadsheets and CSV readers turn 007 into 7.
        padded = np.flatnonzero((rows == ABSENT) & ~rounded & (codes < 10**15))
        rows[padded] = locate(codes[padded], map(row_ids.unpadded_codes, ids()))
        lost = (rows < 0) & filled
        if (lost & (codes == NO_ID)).any():
            raise InputError(f"A label in {table.name} has no id.")
        if (lost & rounded).any():
            raise InputError(
                f"The ids in {table.name} have been held as floating-point numbers, such as "
                f"{self._cells(column, lines[lost & rounded][:1])[0]}, which lose the last digits. Read and "
                "save them as text or as 64-bit integers."
            )
        if len(twice := np.flatnonzero(lost & (rows == REPEATED))[:1]):
            self._refuse_repeated(column, self._cells(column, lines[twice])[0], codes[twice[0]], ids)
        self.n_absent += int(lost.sum())
        self.absent = self.absent or (self._cells(column, lines[lost][:5]) if lost.any() else [])
        return rows.clip(ABSENT)

    def _recover(self, column: str, ids: Ids, lines: Array, rows: Array, places: Array) -> None:
        """Where no row has moved, a row number stands for an id that is left out or was rounded."""
        if not len(open_ := np.flatnonzero((rows == ABSENT) & (places >= 0))):
            return
        actual = _at_rows(ids, places[open_], _texts)
        saved = _at(self.table.columns[column], lines[open_], lambda cells: cells.astype(object))
        stayed = open_[[_could_be(*pair) for pair in zip(saved, actual, strict=True)]]
        rows[stayed] = places[stayed]

    def _refuse_repeated(self, column: str, text: str, code: Any, ids: Ids) -> None:
        same = [(id_codes(batch) == code) | (row_ids.unpadded_codes(batch) == code) for batch in ids()]
        first, second = np.flatnonzero(np.concatenate(same))[:2]
        where = self.table.name if is_key_name(column) else f"the column {column!r} of {self.table.name}"
        raise InputError(
            f"The id {text!r} in {where} is on both row {first} and row {second}. Name a column that tells "
            "all the rows apart with --id-column, or give row numbers alone."
        )

    def set_aside(self) -> str:
        more = f" and {self.n_absent - len(self.absent):,} more" * (self.n_absent > len(self.absent))
        return f"{self.table.name} has ids that are not in the data: {listing(self.absent)}{more}."


def _could_be(saved: Any, actual: str) -> bool:
    """A spreadsheet keeps 15 digits of a number, and as few as 3 when it shows an exponent."""
    text = id_text(saved)
    is_float = isinstance(saved, float) or row_ids.FLOAT.fullmatch(text) or text.endswith("0")
    try:
        tolerance = 5e-3 if "E+" in text else 1e-14 if is_float and len(actual) > 15 else 0
        return math.isclose(float(text.replace(",", ".")), float(actual), rel_tol=tolerance)
    except ValueError:
        return not text


def report_absent(matchers: list[Matcher], n_matched: list[int]) -> None:
    """Labels for ids that have left the data are set aside, unless that is most of them."""
    most = sum(matcher.n_absent for matcher in matchers) > sum(n_matched)
    for matcher, n in zip(matchers, n_matched, strict=True):
        if not matcher.n_absent:
            continue
        counted = f"{matcher.set_aside()} That is {matcher.n_absent:,} of its {matcher.n_absent + n:,} labels"
        if (most and matcher.n_absent > n) or not (n or matcher.table.is_sheet):
            raise InputError(f"{counted}. Check that they are for this data, and the choice of --id-column.")
        warnings.warn(f"{counted}, which are set aside.", stacklevel=2)
