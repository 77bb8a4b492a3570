"""Labels as users hold them, reduced to the labelled rows and a code for each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.errors import InputError

UNLABELLED_TEXT = ("", "-1", "-1.0")
#: What R, numpy, databases and spreadsheets write for a missing value. Some could name a class.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")
TRUTH = {"true": True, "false": False}
LAZY_BATCH = 1 << 22


def no_rows() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Labels:
    #: The labelled rows' numbers, ascending.
    rows: Array
    #: For each of them, a position in `classes`.
    codes: Array
    classes: Array
    #: The rows that a returned sheet left blank and that nothing else labels, ascending.
    skipped: Array = field(default_factory=no_rows)
    #: The rows that a returned sheet drew uniformly at random, labelled or not, ascending.
    drawn: Array = field(default_factory=no_rows)

    def within(self, start: int, stop: int) -> tuple[Array, Array]:
        """The labelled rows of a range, counted from its start, and their codes."""
        first, last = np.searchsorted(self.rows, (start, stop))
        return self.rows[first:last] - start, self.codes[first:last]


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in UNLABELLED_TEXT
    try:
        return bool(value is None or value != value or value == -1)
    except TypeError:  # pandas.NA has no truth value.
        return True


def is_labelled(values: Array) -> Array:
    """False for -1, NaN, None, empty text and the text "-1"."""
    kind = values.dtype.kind
    if kind in "if":
        return (values != -1) & (values == values)
    if kind in "UT":
        return ~np.isin(np.strings.strip(values), UNLABELLED_TEXT)
    if kind == "O":
        items = values.tolist()
        try:  # Millions of cells hold few distinct values.
            verdicts = {item: not _is_blank(item) for item in set(items)}
        except TypeError as error:
            raise InputError("Unknown label type: each row takes one integer or string.") from error
        return np.fromiter(map(verdicts.__getitem__, items), bool, len(items))
    return np.ones(len(values), bool)


def plain(values: Array) -> Array:
    """Labels as numbers or as text, refusing anything that cannot name a class."""
    if values.dtype.kind in "OT":
        items = values.tolist()
        kinds = {
            "text" if issubclass(kind, str) else "number" if issubclass(kind, Real | np.bool_) else "other"
            for kind in set(map(type, items))
        }
        if kinds == {"text"}:
            return values.astype(object)
        if kinds - {"number"}:
            raise InputError("Unknown label type: labels must be all integers or all strings.")
        values = np.array(items)
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.round(values))).all():
        raise InputError("Unknown label type: continuous. Labels must be integers or strings, and finite.")
    if values.dtype.kind not in "biufU":
        raise InputError(f"Unknown label type: {values.dtype}. Labels must be integers or strings.")
    return values


def encode(values: Array) -> tuple[Array, Array]:
    """The sorted distinct values, and each value's position among them."""
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)
    items = values.tolist()  # Hashing Python strings is many times faster than sorting them.
    position = {item: code for code, item in enumerate(sorted(set(items)))}
    return np.array(list(position), object), np.fromiter(
        map(position.__getitem__, items), np.intp, len(items)
    )


def from_pairs(rows: Array, values: Array, n_rows: int) -> Labels:
    """Labels from row numbers and their values. A row may repeat only with the same value."""
    if len(rows) and rows.dtype.kind not in "iu":
        raise InputError(f"Labels must be keyed by row number, not by {rows[0]!r}.")
    keep = is_labelled(values)
    rows, values = rows[keep].astype(np.int64), plain(values[keep])
    if len(outside := rows[(rows < 0) | (rows >= n_rows)]):
        raise InputError(
            f"A label is given for row {outside[0]}, but the rows are numbered 0 to {n_rows - 1}."
        )
    classes, codes = encode(values)
    unique_rows, first, position = np.unique(rows, return_index=True, return_inverse=True)
    if len(clash := np.flatnonzero(codes != codes[first][position])):
        names = classes[[codes[first[position[clash[0]]]], codes[clash[0]]]].tolist()
        raise InputError(f"Row {rows[clash[0]]} is labelled both {names[0]!r} and {names[1]!r}.")
    return Labels(unique_rows, codes[first].astype(np.int32), classes)


def labelled_positions(batches: Iterable[Array]) -> tuple[Array, Array, int]:
    """The positions and values of the labels in a column, and the column's length."""
    positions, values, seen = [], [], 0
    for batch in batches:
        batch = np.strings.decode(batch, "utf-8") if batch.dtype.kind == "S" else batch
        if len(keep := np.flatnonzero(is_labelled(batch))):
            positions.append(seen + keep)
            values.append(batch[keep])
        seen += len(batch)
    if not values:
        return np.empty(0, np.int64), np.empty(0, np.int64), seen
    return np.concatenate(positions), np.concatenate(values), seen


def require_one_per_row(n_labels: int, n_rows: int, where: str = "") -> None:
    if n_labels != n_rows:
        raise InputError(
            f"There are {n_labels:,} labels{where} for {n_rows:,} rows (inconsistent numbers of samples). "
            "Give one label per row, with -1 for unlabelled rows, or pairs of row number and label."
        )


def from_batches(batches: Iterable[Array], n_rows: int) -> Labels:
    """Labels from one value per row, keeping only the labelled ones in memory."""
    rows, values, seen = labelled_positions(batches)
    require_one_per_row(seen, n_rows)
    return from_pairs(rows, values, n_rows)


def as_array(values: Any) -> Array:
    """Like np.asarray, but a list that mixes names with -1 or NaN keeps each as it is."""
    array = np.asarray(values)
    return (
        np.asarray(values, object) if isinstance(values, list | tuple) and array.dtype.kind == "U" else array
    )


def from_values(y: Any, n_rows: int) -> Labels:
    """Labels from an array, a list, a Series, a zarr or dask array, or a {row: label} mapping."""
    if isinstance(y, Labels):
        return y
    if isinstance(y, Mapping):
        return from_pairs(np.array(list(y)), as_array(list(y.values())), n_rows)
    if hasattr(y, "chunks") and getattr(y, "ndim", None) == 1 and y.shape[0] > LAZY_BATCH:
        return from_batches((np.asarray(y[part]) for part in slices(y.shape[0], LAZY_BATCH)), n_rows)
    values = as_array(y)
    if values.ndim == 2 and values.shape[1] == 1:
        from sklearn.utils.validation import column_or_1d  # Slow to import, and rarely needed.

        values = column_or_1d(values, warn=True)
    if values.ndim != 1:
        raise InputError(
            f"y should be a 1d array with one label per row, not an array of shape {values.shape}."
        )
    return from_batches([values], n_rows)


def require_classes(labels: Labels, n_rows: int) -> None:
    """Refuse labels that no classifier can learn from."""
    if len(labels.classes) == 0:
        raise InputError("No row is labelled: every label is -1 or empty. Label some rows of each class.")
    if len(labels.classes) == 1:
        message = f"The labels hold only one class, {labels.classes.tolist()[0]!r}; at least two are needed."
        if len(labels.rows) < n_rows:
            message += " -1 means unlabelled: if it is one of your classes, recode it (to 0, say)."
        raise InputError(message)
