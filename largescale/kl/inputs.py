"""Reading what only the KL-weighted models take: a prior, and real-valued targets."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from largescale.blocks import Array
from largescale.engine.dataset import LARGEST_VALUE
from largescale.errors import InputError
from largescale.io.data import Data, LabelFiles
from largescale.io.formats.columns import Columns, find
from largescale.io.label_files import Matcher, Part
from largescale.io.labels import MISSING_WORDS


def read_prior(prior: Any, length: int, unit: str) -> Array | None:
    """One non-negative number for each feature or row, from an array or a file, with the largest at 1."""
    if prior is None:
        return None
    values = _one_for_each(prior, length, "prior", unit)
    if not (values >= 0).all() or not values.any():
        raise InputError(f"The prior needs a number of at least 0 for every {unit}, and one that is above 0.")
    return values / values.max()


def read_targets(given: Data, y: Any, n_rows: int) -> Array:
    """A number for each row, from the data's own column and from y. NaN marks a row without one."""
    found = []
    if given.label_column is not None:
        found.append(_numbers(given.source.column(given.label_column), f"column {given.label_column!r}"))
    if y is not None:
        sources, column = (y.paths, y.label_column) if isinstance(y, LabelFiles) else ([y], None)
        matcher = _NumberMatcher(n_rows, given.ids, column, given.id_column)
        found += [_one_for_each(source, n_rows, "y", "row", matcher) for source in sources]
    targets = found[0]
    for more in found[1:]:
        if len(clash := np.flatnonzero(np.abs(targets - more) > 0)):
            raise InputError(f"Row {clash[0]} has two targets, {targets[clash[0]]:g} and {more[clash[0]]:g}.")
        targets = np.fmax(targets, more)
    return targets


class _NumberMatcher(Matcher):
    """Matches a table's lines to rows as for labels, but takes -1 and fractions as they are."""

    def _match(self, table: str, columns: Columns, typed: bool) -> Part:
        names = list(columns)
        name = self._label_name(table, names, [find("row", names), find(self.id_column, names)])
        values = _numbers(columns[name](), table)
        lines = np.where(np.isnan(values), -1, np.arange(len(values)))
        part = super()._match(table, {**columns, name: lambda: iter([lines])}, typed)
        return replace(part, values=values[part.values])


def _one_for_each(source: Any, length: int, name: str, unit: str, matcher: Matcher | None = None) -> Array:
    matcher = matcher or _NumberMatcher(length, None, None, None)
    if isinstance(source, str | os.PathLike) or matcher._columns_of(source) is not None:
        part, values = matcher.read(source), np.full(length, np.nan)
        values[part.rows] = part.values
        if len(clash := part.rows[values[part.rows] != part.values]):
            raise InputError(f"{part.name} gives {unit} {clash[0]} two different values.")
        return values
    values = _numbers([column_or_1d(np.asarray(source), warn=True)], name)
    if len(values) != length:
        raise InputError(
            f"{name} has {len(values):,} values for {length:,} {unit}s (inconsistent numbers of samples)."
        )
    return values


def _numbers(batches: Iterable[Array], name: str) -> Array:
    def number(cell: Any) -> float:
        blank = cell is None or str(cell).strip().casefold() in ("", *MISSING_WORDS)
        return np.nan if blank else float(cell)

    try:
        parts = [
            b if b.dtype.kind in "biuf" else np.array([number(cell) for cell in b.tolist()]) for b in batches
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers: {error}.") from error
    values = np.concatenate(parts, dtype=np.float64)
    if (np.abs(values) > LARGEST_VALUE).any():
        raise InputError(f"{name} holds infinity or a value too large: the limit is {LARGEST_VALUE:g}.")
    return values
