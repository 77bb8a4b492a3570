"""The labelled lines of each table, coded and matched to rows, in parts of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.class_names import Naming
from largescale.io.formats.columns import find
from largescale.io.formats.numerals import number
from largescale.io.label_tables import KeyedTable
from largescale.io.labels import Asked, no_rows
from largescale.io.matching import Matcher, report_absent
from largescale.io.row_ids import id_text

#: The peak of matching and merging, for each label and for each distinct name beside its text.
LABEL_BYTES, NAME_BYTES = 72, 400
BLANK = -1


@dataclass(frozen=True)
class Part:
    """Some of the labels of one table."""

    table: KeyedTable
    rows: Array
    #: For each row, a position in `names`.
    codes: Array
    names: list[Any]
    #: The type of the values, as they were given.
    dtype: np.dtype[Any]
    asked: Asked | None = None
    #: What found the rows.
    matcher: Matcher | None = None

    @property
    def size(self) -> float:
        return LABEL_BYTES * len(self.rows) + _names_bytes(self.names)


def _names_bytes(names: Sequence[Any]) -> float:
    return sum(NAME_BYTES + 4 * len(name) if isinstance(name, str) else NAME_BYTES for name in names)


def check_name(name: Any) -> None:
    if not isinstance(name, str | Real | np.bool_):
        raise InputError(f"Unknown label type: {type(name).__name__}. Labels must be integers or strings.")
    if isinstance(name, float | np.floating) and not float(name).is_integer():
        raise InputError("Unknown label type: continuous. Labels must be integers or strings, and finite.")


def _coded(batch: Array, known: dict[Any, int], naming: Naming) -> Array:
    """Each value's position in `known`, which grows, or BLANK. Millions of cells hold few distinct values."""

    def code(name: Any) -> int:
        if name not in known:
            if naming.is_blank(name):
                return BLANK
            check_name(name)
        return known.setdefault(name, len(known))

    if batch.dtype.kind in "biuf":
        codes, filled = np.full(len(batch), BLANK, np.int32), batch == batch
        if batch.dtype.kind in "if" and naming.is_blank(-1):
            filled &= batch != -1
        names, places = np.unique(batch[filled], return_inverse=True)
        codes[filled] = np.array([code(name) for name in names.tolist()], np.int32)[places]
        return codes
    if batch.dtype.kind not in "OUT":
        raise InputError(f"Unknown label type: {batch.dtype}. Labels must be integers or strings.")
    items = batch.tolist()
    try:
        distinct = dict.fromkeys(items)
    except TypeError as error:
        raise InputError("Unknown label type: each row takes one integer or string.") from error
    found = {name: code(name) for name in distinct}
    return np.fromiter(map(found.__getitem__, items), np.int32, len(items))


def _pieces(table: KeyedTable, naming: Naming, room: float) -> Iterator[Part]:
    """The filled lines of a table, or all those of a sheet, in parts of about `room` bytes."""
    lines, codes, known, dtypes = [no_rows()], [np.empty(0, np.int32)], dict[Any, int](), set[np.dtype[Any]]()
    seen, held, whole = 0, 0.0, table.is_sheet

    def part() -> Part:
        dtype = np.result_type(*dtypes) if len({kind.kind for kind in dtypes}) == 1 else np.dtype(object)
        made = Part(table, np.concatenate(lines), np.concatenate(codes), list(known), dtype)
        del lines[1:], codes[1:]
        known.clear()
        return made

    for batch in table.values():
        if held > room and not whole:
            held = 0
            yield part()
        n_known, coded = len(known), _coded(batch, known, naming)
        kept = np.arange(len(coded)) if whole else np.flatnonzero(coded != BLANK)
        lines.append(seen + kept)
        codes.append(coded[kept])
        dtypes |= {batch.dtype} if len(kept) else set()
        seen, held = seen + len(batch), held + LABEL_BYTES * len(kept) + _names_bytes(list(known)[n_known:])
    yield part()


def _asked(table: KeyedTable, rows: Array) -> Asked:
    def cells(name: str) -> list[str]:
        if (column := find(name, table.columns)) is None:
            return [""] * len(rows)
        return [id_text(cell) for batch in table.columns[column]() for cell in batch.tolist()]

    confidence = np.array([number(cell) for cell in cells("confidence")], float)
    return Asked(rows[rows >= 0], np.array(cells("reason"), object)[rows >= 0], confidence[rows >= 0])


def matched_parts(matchers: list[Matcher], naming: Naming, room: float) -> Iterator[Part]:
    """The labels of each table, with the rows that they belong to."""
    n_matched = [0] * len(matchers)
    for i, matcher in enumerate(matchers):
        table = matcher.table
        for piece in _pieces(table, naming, room):
            rows = matcher.rows(piece.rows, filled := piece.codes != BLANK)
            # A blank among suspect labels means that the given one stands.
            is_request = table.is_sheet and find("doubt", table.columns) is None
            kept = filled & (rows >= 0)
            piece = replace(piece, asked=_asked(table, rows) if is_request else None)
            piece = replace(piece, rows=rows[kept], codes=piece.codes[kept], matcher=matcher)
            n_matched[i] += len(piece.rows)
            del rows
            yield piece
        table.check_filled(n_matched[i], matcher.data.n_rows)
    report_absent(matchers, n_matched)
