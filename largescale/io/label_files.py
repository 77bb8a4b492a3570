"""Labels from files and tables: matched to rows by position, row number or id, and merged."""

import math
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io import labels
from largescale.io.formats import library_of, reader
from largescale.io.formats.columns import (
    ID_NAME,
    LABEL_NAME,
    ROW_NAME,
    UNNAMED_KEY,
    Columns,
    find,
    folded,
    values_at,
)
from largescale.io.formats.label_columns import open_columns
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import listing
from largescale.io.labels import MISSING_WORDS, TRUTH, Labels
from largescale.io.rows import Source

Ids: TypeAlias = Callable[[], Iterator[Array]]

#: Numbers as programs and spreadsheets print them. A leading zero, as in 007, marks a name.
NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][+-]?[0-9]{1,2})?")
SPREADSHEET_ERROR = re.compile(r"#(DIV/0|NULL|NUM|REF|SPILL|VALUE)!|#NAME\?")


@dataclass(frozen=True)
class Part:
    """The labels of one source."""

    name: str
    rows: Array
    values: Array
    #: Whether the values are cells of a text file, which have no type and may have slips of the hand.
    typed: bool = False


def _number(text: str) -> int | float | None:
    if not NUMBER.fullmatch(text := text.strip()):
        return None
    if text.lstrip("+-").isdigit():
        return int(text)
    value = float(text.replace(",", "."))
    # 1.000 and 1,000 are a thousand to half the world.
    return int(value) if value.is_integer() and not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) else value


def _id_text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _pick(batches: Iterator[Array], positions: Array) -> list[Any]:
    picked = [value for values in values_at(batches, positions) for value in values.tolist()]
    if len(picked) < len(positions):
        raise InputError("The column of row numbers or ids is shorter than the labels that go with it.")
    return picked


class Matcher:
    """Finds the rows of the data that a table's labels belong to."""

    def __init__(self, n_rows: int, ids: Ids | None, label_column: str | None, id_column: str | None) -> None:
        self.n_rows, self.ids, self.label_column, self.id_column = n_rows, ids, label_column, id_column

    def read(self, source: Any) -> Part:
        if isinstance(source, str | os.PathLike):
            declared = [column for column in (self.label_column, self.id_column) if column]
            stored, typed = open_columns(source, self.n_rows, declared)
            with (location := Location.of(source)).reading():
                return self._match(location.name, stored, typed)
        if (columns := self._columns_of(source)) is not None:
            return self._match("the label table", columns, typed=False)
        given = labels.from_values(source, self.n_rows)
        return Part("the labels", given.rows, given.classes[given.codes])

    def _columns_of(self, source: Any) -> Columns | None:
        """The columns of a table in memory, or None for one label per row."""
        if isinstance(source, Mapping):
            keys, values = np.fromiter(source, object, len(source)), labels.as_array(list(source.values()))
            return {UNNAMED_KEY: lambda: iter([keys]), "label": lambda: iter([values])}
        library = library_of(source)
        if library == "pyarrow" and hasattr(source, "schema"):
            return reader("arrow").table_columns(source)
        if library != "pandas" or not hasattr(source, "index"):
            return None
        index = source.index
        if index.name is None and index.dtype.kind == "O" and self.ids and self.id_column:
            source = source.rename_axis(self.id_column)
        keyed = find(self.id_column, [str(source.index.name)]) or folded(str(index.name)) == "row"
        if not keyed and (source.ndim == 1 or source.shape[1] == 1):
            return None  # By position, as in scikit-learn, whatever the index says.
        return reader("frames").frame_columns(source.to_frame("label") if source.ndim == 1 else source)

    def _label_name(self, table: str, names: list[str], keys: list[str | None]) -> str:
        if found := find(self.label_column, names) or find("label", names):
            return found
        others = [name for name in names if name not in keys and not ID_NAME.fullmatch(folded(name))]
        for candidates in (
            [n for n in others if LABEL_NAME.fullmatch(folded(n.rpartition("/")[2]))],
            [n for n in others if n],
            others,
        ):
            if len(candidates) == 1 and (self.label_column is None or len(names) == 1):
                return candidates[0]
        problem = f"no column {self.label_column!r}" if self.label_column else "no column called 'label'"
        raise InputError(
            f"{table} has {problem}. It has: {listing(names)}. Name the one that holds the labels with "
            "--label-column NAME (label_column= in Python)."
        )

    def _match(self, table: str, columns: Columns, typed: bool) -> Part:
        names = list(columns)
        row_name = find("row", names) or next((n for n in names if ROW_NAME.fullmatch(folded(n))), None)
        id_name = find(self.id_column, names) if self.ids else None
        if "obs_names" in names or row_name == id_name:  # AnnData's "index" holds ids.
            row_name = None
        label_name = self._label_name(table, names, [row_name, id_name])
        others = [name for name in names if name != label_name]
        positions, values, length = labels.labelled_positions(columns[label_name]())
        if others == [UNNAMED_KEY]:
            keys = _pick(columns[UNNAMED_KEY](), positions)
            rows = self._by_id(table, keys) if self._are_ids(keys) else self._by_number(table, keys)
        elif row_name is not None:
            rows = self._by_number(table, _pick(columns[row_name](), positions))
            # A whole table that counts from 1 gives itself away on its last line, labelled or not.
            last = _pick(columns[row_name](), np.arange(max(0, length - 1), length))
            self._by_number(table, [key for key in last if _id_text(key).isdigit()])
            if id_name is not None:
                self._check_ids(table, rows, _pick(columns[id_name](), positions))
        elif (id_name := id_name or self._likely_id(others)) is not None and self.ids:
            rows = self._by_id(table, _pick(columns[id_name](), positions))
        else:
            rows = positions
            self._check_order(table, columns, id_name, length)
        return Part(table, rows, values, typed)

    @staticmethod
    def _likely_id(names: list[str]) -> str | None:
        likely = [name for name in names if ID_NAME.fullmatch(folded(name))] or names
        return likely[0] if len(likely) == 1 else None

    def _check_order(self, table: str, columns: Columns, key: str | None, length: int) -> None:
        """Labels taken by position must be as many as the rows. An unused key gets a warning."""
        if key is not None and length != self.n_rows:
            raise InputError(
                f"{table} has {length:,} lines for {self.n_rows:,} rows, so its column {key!r} must say "
                "which. If it holds ids, name the data's ids with --id-column. If it holds row numbers "
                "counted from 0, call it 'row'."
            )
        labels.require_one_per_row(length, self.n_rows, f" in {table}")
        if key is None:
            return
        keys = [_id_text(value) for value in next(columns[key]())[:1000].tolist()]
        counts = keys in ([str(i + base) for i in range(len(keys))] for base in (0, 1))
        if not counts and len(set(keys)) == len(keys) > 1:
            warnings.warn(
                f"The labels of {table} are taken in the order of its lines, and its column {key!r} is not "
                "used. To match by it, call it 'row' or name the data's ids with --id-column.",
                stacklevel=2,
            )

    def _are_ids(self, keys: list[Any]) -> bool:
        """Unnamed keys are ids if the data has ids, unless they are integers and the ids are not."""
        if self.ids is None:
            return False
        integers = all(isinstance(_number(_id_text(key)), int) for key in keys)
        return not integers or any(_id_text(value).isdigit() for value in next(self.ids())[:1000].tolist())

    def _by_number(self, table: str, keys: list[Any]) -> Array:
        rows = [key if type(key) is int else _number(_id_text(key)) for key in keys]
        for key, row in zip(keys, rows, strict=True):
            if not isinstance(row, int):
                given = "no row number" if key is None else f"{key!r} for a row number"
                raise InputError(
                    f"A label in {table} has {given}. Call the columns row and label or, to match by id, "
                    "name the data's ids with --id-column."
                )
            if not 0 <= row < self.n_rows:
                raise InputError(
                    f"{table} names row {row}, but the rows are numbered 0 to {self.n_rows - 1}."
                )
        return np.array(rows, np.int64)

    def _by_id(self, table: str, keys: list[Any]) -> Array:
        assert self.ids is not None
        if any(key is None for key in keys):
            raise InputError(f"A label in {table} has no id.")
        texts = [_id_text(key) for key in keys]
        # Numeric ids are looked up as they are, which spares printing millions of them.
        wanted: dict[Any, str] = {n: text for text in texts if (n := _number(text)) is not None}
        wanted |= {text: text for text in texts}
        row_of: dict[str, int] = {}
        seen = 0
        for batch in self.ids():
            items = batch.tolist()
            if batch.dtype.kind not in "iuf":
                items = [item.strip() if type(item) is str else _id_text(item) for item in items]
            for i in np.flatnonzero(np.fromiter(map(wanted.__contains__, items), bool, len(items))).tolist():
                if (earlier := row_of.setdefault(text := wanted[items[i]], seen + i)) != seen + i:
                    raise InputError(
                        f"The id {text!r} in {table} is on both row {earlier} and row {seen + i}."
                    )
            seen += len(batch)
        if seen != self.n_rows:
            raise InputError(f"The data has {seen:,} ids for {self.n_rows:,} rows.")
        if unknown := dict.fromkeys(text for text in texts if text not in row_of):
            raise InputError(f"{table} has ids that are not in the data: {listing(unknown, 5)}.")
        return np.array([row_of[text] for text in texts], np.int64)

    def _check_ids(self, table: str, rows: Array, keys: list[Any]) -> None:
        """Row numbers decide, since spreadsheets rewrite ids such as 007, but the ids must bear them out."""
        assert self.ids is not None
        order = np.argsort(rows)
        for i, actual in zip(order, _pick(self.ids(), rows[order]), strict=True):
            if keys[i] is not None and not _same_id(_id_text(keys[i]), _id_text(actual)):
                raise InputError(
                    f"{table} gives row {rows[i]} the id {keys[i]!r}, but the data gives it {actual!r}. "
                    "Delete whichever of the two columns is out of date."
                )


def _same_id(saved: str, actual: str) -> bool:
    if saved == actual:
        return True
    try:  # A spreadsheet keeps 15 digits of a number, and as few as 3 when it shows an exponent.
        tolerance = 5e-3 if "E+" in saved else 1e-14 if len(actual) > 15 else 0
        return math.isclose(float(saved.replace(",", ".")), float(actual), rel_tol=tolerance)
    except ValueError:
        return False


def _as_numbers(names: list[str]) -> dict[str, Any] | None:
    """What each cell of a text file stands for, if all are numbers or all are true and false."""
    given = [name for name in names if name.strip().casefold() not in MISSING_WORDS]
    for meaning in (_number, lambda name: TRUTH.get(name.strip().casefold())):
        if None not in (meanings := {name: meaning(name) for name in given}).values():
            return meanings
    return None


def _check_names(spellings: dict[str, str], trusted: set[str]) -> None:
    """`spellings` maps each class name to its source. The `trusted` ones came from arrays, not typing."""
    groups = defaultdict(list)
    for name, source in spellings.items():
        if name not in trusted and name.strip().casefold() in MISSING_WORDS:
            raise InputError(
                f"{source} has the label {name!r}, which could be a class or mean unlabelled. Empty those "
                "cells, or give the class another name."
            )
        if name not in trusted and SPREADSHEET_ERROR.fullmatch(name.strip()):
            raise InputError(f"{source} has the spreadsheet error {name!r} for a label. Correct or empty it.")
        groups["".join(unicodedata.normalize("NFKC", name).casefold().split())].append(name)
    for group in (group for group in groups.values() if len(group) > 1):
        problem = f"The labels {listing(group)} differ only in case or spaces"
        if typed := [name for name in group if name not in trusted]:
            raise InputError(
                f"{problem} (see {spellings[typed[-1]]}). Spell them alike if they are one class, and more "
                "differently if they are not."
            )
        warnings.warn(f"{problem}. They are kept as separate classes.", stacklevel=2)


def _merge(parts: list[Part], n_rows: int) -> Labels:
    """One set of labels: numbers if every source holds numbers, and otherwise names."""
    parts = [part for part in parts if len(part.rows)]
    if not parts:
        return labels.from_pairs(np.empty(0, np.int64), np.empty(0, np.int64), n_rows)
    coded = [labels.encode(labels.plain(part.values)) for part in parts]
    classes = [_whole(names).tolist() for names, _ in coded]
    meanings = [
        _as_numbers(names) if part.typed else None if isinstance(names[0], str) else {n: n for n in names}
        for part, names in zip(parts, classes, strict=True)
    ]
    if None in meanings:
        classes = _as_names(parts, classes)
    else:
        classes = [list(map(meaning.get, names)) for meaning, names in zip(meanings, classes, strict=True)]  # type: ignore[union-attr]
    values = [np.array(names, object)[codes] for names, (_, codes) in zip(classes, coded, strict=True)]
    return labels.from_pairs(np.concatenate([part.rows for part in parts]), np.concatenate(values), n_rows)


def _as_names(parts: list[Part], classes: list[list[Any]]) -> list[list[str]]:
    numeric = [part for part, names in zip(parts, classes, strict=True) if not isinstance(names[0], str)]
    texts = {name.strip() for names in classes for name in names if isinstance(name, str)}
    if numeric and not any(map(NUMBER.fullmatch, texts)):
        raise InputError(
            f"The classes in {numeric[0].name} are numbers, but others are names: "
            f"{listing(sorted(texts), 5)}. Use one kind throughout."
        )
    spellings, trusted, cleaned = dict[str, str](), set[str](), []
    for part, given in zip(parts, classes, strict=True):
        names = list(map(str, given))
        if part.typed and all(name.startswith(" ") for name in names):  # A space after each separator.
            names = [name[1:] for name in names]
        spellings |= dict.fromkeys(names, part.name)
        trusted |= set() if part.typed else set(names)
        cleaned.append(names)
    _check_names(spellings, trusted)
    return [[name if name in trusted else name.strip() for name in names] for names in cleaned]


def _whole(classes: Array) -> Array:
    return classes.astype(np.int64) if classes.dtype.kind == "f" else classes


def read_labels(
    sources: Sequence[Any],
    n_rows: int,
    *,
    ids: Ids | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> Labels:
    """Merge the labels of files, tables, arrays and mappings.

    `ids` starts a pass over the data's ids, in row order, for the tables that name rows by id.
    """
    matcher = Matcher(n_rows, ids, label_column, id_column)
    parts = [matcher.read(source) for source in sources]
    if len(parts) == 1 and not isinstance(sources[0], str | os.PathLike):
        given = labels.from_pairs(parts[0].rows, parts[0].values, n_rows)  # Its classes keep their dtype.
        names = [name for name in given.classes.tolist() if isinstance(name, str)]
        _check_names(dict.fromkeys(names, parts[0].name), set(names))
        return given
    return _merge(parts, n_rows)


def labels_from_column(source: Source, name: str, n_rows: int) -> Labels:
    """The labels in a column of the data."""
    rows, values, length = labels.labelled_positions(source.column(name))
    labels.require_one_per_row(length, n_rows, f" in column {name!r}")
    return _merge([Part(f"column {name!r}", rows, values, getattr(source, "typed_text", False))], n_rows)
