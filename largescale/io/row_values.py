"""A real number for each row, such as a target or a weight, matched to the rows as labels are."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.class_names import MISSING_TEXT, spelling
from largescale.io.formats.numerals import THOUSANDS
from largescale.io.key_columns import RowNames
from largescale.io.label_tables import KeyedTable, table_of
from largescale.io.labels import MISSING_WORDS, no_rows
from largescale.io.matching import Matcher, report_absent

#: Squares and sums of larger values overflow.
LARGEST_NUMBER = 1e30
#: Among numbers, -1 is a number like any other.
BLANKS = {text.casefold() for text in MISSING_TEXT - {"-1", "-1.0"}} | {*MISSING_WORDS, "none"}


def with_decimal_point(text: str) -> str:
    """A decimal comma as a point. One that could mark thousands stays, so that the number is refused."""
    return text.replace(",", ".") if "," in text and not re.fullmatch(THOUSANDS, text.strip()) else text


def _numbers(batch: Array, table: KeyedTable, unlabelled: Sequence[str]) -> Array:
    def value_of(cell: Any) -> float:
        text = str(cell).strip()
        if text.casefold() in BLANKS or (unlabelled and spelling(cell) in unlabelled):
            return np.nan
        return float(with_decimal_point(text) if table.typed else cell)

    try:
        if batch.dtype.kind in "biuf" and not unlabelled:
            values = batch.astype(float)
        else:
            values = np.array([value_of(cell) for cell in batch.tolist()], float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{table.name} must hold real numbers: {error}.") from error
    if (np.abs(values) > LARGEST_NUMBER).any():
        raise InputError(
            f"{table.name} holds infinity or a value too large: the limit is {LARGEST_NUMBER:g}."
        )
    return values


def read_numbers(matchers: list[Matcher], unlabelled: Sequence[str] = (), unit: str = "row") -> Array:
    """The numbers of some tables, merged. NaN marks a row without one."""
    merged, n_matched = np.full(matchers[0].data.n_rows, np.nan), []
    for matcher in matchers:
        table = matcher.table
        values = np.concatenate(
            [no_rows(), *(_numbers(batch, table, unlabelled) for batch in table.values())]
        )
        if len(table.columns) == 1 and len(values) != len(merged):
            raise InputError(
                f"{table.name} has {len(values):,} values for {len(merged):,} {unit}s (inconsistent numbers "
                "of samples)."
            )
        lines = np.flatnonzero(~np.isnan(values))
        rows = matcher.rows(lines, np.ones(len(lines), bool))
        rows, values = rows[rows >= 0], values[lines[rows >= 0]]
        earlier = merged[rows]
        merged[rows] = values
        for other in (earlier, merged[rows]):
            if len(clash := np.flatnonzero(np.abs(other - values) > 0)):
                i = clash[0]
                raise InputError(
                    f"{unit.capitalize()} {rows[i]} has two different values, {other[i]:g} and {values[i]:g} "
                    f"(see {table.name})."
                )
        n_matched.append(len(rows))
    report_absent(matchers, n_matched)
    return merged


def numbers_for(source: Any, data: RowNames, name: str, unit: str = "row") -> Array:
    """The numbers in one array, Series, mapping, table or file, which errors call `name`."""
    return read_numbers([Matcher(table_of(source, data.n_rows, None, data.name, name), data)], unit=unit)
