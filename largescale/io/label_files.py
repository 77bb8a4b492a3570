"""The labels of any number of files, tables and arrays, given their classes and merged."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from largescale.blocks import Array, sample_rows
from largescale.errors import InputError, ResourceError
from largescale.io import class_names
from largescale.io.class_names import Naming, composed, spelling
from largescale.io.formats.matrix import listing
from largescale.io.formats.numerals import number
from largescale.io.key_columns import RowNames
from largescale.io.label_parts import BLANK, Part, check_name, matched_parts
from largescale.io.label_tables import table_of
from largescale.io.labels import MISSING_WORDS, TRUTH, Asked, Labels, Numbered, no_rows
from largescale.io.matching import Matcher
from largescale.io.numbering import other_readings
from largescale.io.row_ids import Ids

#: The reasons that a sheet gives for rows drawn uniformly at random.
DRAWN = ("random", "audit")
#: Labels that take no more bytes than this are never why a limit is too low. The plan says what is.
LEAST_ROOM = 4e6
#: So many labels of a table are enough to show whether its row numbers count from 0.
NUMBERED_SAMPLE = 500


def _renamed(part: Part, naming: Naming) -> list[Any]:
    """The part's names under the user's renames: all of them numbers, or all text."""
    if len({isinstance(name, str) for name in part.names}) > 1:
        raise InputError("Unknown label type: labels must be all integers or all strings.")
    if not naming.renamed:
        return part.names
    names = [naming.renamed.get(spelling(name), name) for name in part.names]
    if not isinstance(part.names[0], str):  # On the command line, a new number is text.
        names = [
            name if not isinstance(name, str) or number(name) is None else number(name) for name in names
        ]
    if part.table.typed or any(isinstance(name, str) for name in names):
        return [name if isinstance(name, str) else spelling(name) for name in names]
    return names


def _as_numbers(names: list[Any], typed: bool, naming: Naming) -> list[Any] | None:
    """What each name stands for, if all are numbers or all are true and false. None marks a missing one."""
    if not typed:
        return None if isinstance(names[0], str) else names
    given = [n for n in names if n.strip().casefold() not in MISSING_WORDS or spelling(n) in naming.classes]
    for meaning in (number, lambda name: TRUTH.get(name.strip().casefold())):
        if None not in (meanings := {name: meaning(name) for name in given}).values():
            return [None if naming.is_blank(value) else value for value in map(meanings.get, names)]
    return None


def _as_text(parts: list[Part], given: list[list[Any]]) -> list[list[str]]:
    numeric = [part for part, names in zip(parts, given, strict=True) if not isinstance(names[0], str)]
    texts = {name.strip() for names in given for name in names if isinstance(name, str)}
    if numeric and all(number(text) is None for text in texts):
        raise InputError(
            f"The classes in {numeric[0].table.name} are numbers, but others are names: "
            f"{listing(sorted(texts), 5)}. Use one kind throughout."
        )
    cleaned, forms = [], defaultdict(set)
    for part, names in zip(parts, given, strict=True):
        names = [name if isinstance(name, str) else spelling(name) for name in names]
        if part.table.typed:
            spaced = all(name.startswith(" ") for name in names)  # A space after each separator.
            names = [composed(name[spaced:]) for name in names]
        for name in names:
            forms[composed(name)].add(name)
        cleaned.append(names)
    return [
        [name if len(forms[composed(name)]) == 1 else composed(name) for name in names] for names in cleaned
    ]


def _class_names(parts: list[Part], naming: Naming, learning: bool) -> list[list[Any]]:
    """For each name of each part, its class or None: numbers if every part holds numbers, otherwise text."""
    given = [_renamed(part, naming) for part in parts]
    numbers = [_as_numbers(names, part.table.typed, naming) for part, names in zip(parts, given, strict=True)]
    named: list[Any] = _as_text(parts, given) if None in numbers else numbers
    counts, sources, typed, exact = Counter[Any](), dict[Any, str](), set[str](), set[str]()
    for part, names in zip(parts, named, strict=True):
        for name, count in zip(names, np.bincount(part.codes, minlength=len(names)).tolist(), strict=True):
            if name is not None and count:
                check_name(name)
                counts[name] += count
                sources[name] = part.table.name
                (typed if part.table.typed else exact).add(name)
    class_names.refuse_placeholders(counts, sources, naming)
    if None not in numbers:
        return named
    if learning:
        class_names.refuse_slips(counts, sources, typed - exact, naming)
    return [[name if name in exact else name.strip() for name in names] for names in named]


def _classes(names: set[Any], parts: list[Part], naming: Naming) -> Array:
    """Labels from one array keep its type, so that predictions have it too."""
    ordered = sorted(names)
    is_text = bool(ordered) and isinstance(ordered[0], str)
    if (
        len(parts) == 1
        and parts[0].table.in_memory
        and parts[0].dtype.kind not in "OT"
        and not naming.renamed
    ):
        return np.array(ordered, parts[0].dtype)
    return (
        np.array(ordered, object)
        if is_text
        else np.array([n if isinstance(n, bool | np.bool_) else int(n) for n in ordered])
    )


def _merged(parts: list[Part], naming: Naming, learning: bool) -> Labels:
    """One set of labels. A row may be labelled twice only with the same class."""
    sheets = [part.asked for part in parts if part.asked is not None]
    parts = [part for part in parts if len(part.rows)]
    named = _class_names(parts, naming, learning)
    used = {
        names[i] for part, names in zip(parts, named, strict=True) for i in np.unique(part.codes).tolist()
    }
    classes = _classes(used - {None}, parts, naming)
    position = {name: code for code, name in enumerate(classes.tolist())}
    recoded = (np.array([position.get(name, BLANK) for name in names], np.int32) for names in named)
    codes = np.concatenate(
        [np.empty(0, np.int32), *(new[p.codes] for p, new in zip(parts, recoded, strict=True))]
    )
    rows, codes = (
        np.concatenate([no_rows(), *(part.rows for part in parts)])[codes != BLANK],
        codes[codes != BLANK],
    )
    if not (rows[1:] > rows[:-1]).all():
        order = np.argsort(rows, kind="stable")
        rows, codes = rows[order], codes[order]
        again = np.r_[False, rows[1:] == rows[:-1]]
        if len(clash := np.flatnonzero(again[1:] & (codes[1:] != codes[:-1]))):
            row = rows[clash[0]]
            raise _labelled_twice(row, classes[codes[clash[0] :][:2]], [p for p in parts if row in p.rows])
        rows, codes = rows[~again], codes[~again]
    labels = Labels(rows, codes, classes, naming=naming)
    numbered = (_numbered(p.matcher, p.rows, labels) for p in parts if p.matcher and p.matcher.by_number)
    labels = replace(labels, numbered=[table for table in numbered if len(table.rows)])
    if not sheets:
        return labels
    asked = Asked(
        *(np.concatenate(column) for column in zip(*(vars(s).values() for s in sheets), strict=True))
    )
    drawn = np.unique(asked.rows[np.array([reason.startswith(DRAWN) for reason in asked.reasons], bool)])
    return replace(
        labels, skipped=np.setdiff1d(asked.rows, rows), drawn=drawn, asked=None if learning else asked
    )


def _numbered(matcher: Matcher, rows: Array, labels: Labels) -> Numbered:
    some = np.unique(rows[sample_rows(len(rows), NUMBERED_SAMPLE, 0)])
    places = np.searchsorted(labels.rows, some)
    places = places[
        np.searchsorted(labels.rows, some, side="right") > places
    ]  # Some may have meant no label.
    rows = labels.rows[places]
    return Numbered(matcher.table.name, rows, labels.codes[places], other_readings(matcher.keys, rows))


def _labelled_twice(row: int, names: Array, parts: Sequence[Part] = ()) -> InputError:
    first, second = names.tolist()
    where = " and ".join(dict.fromkeys(part.table.name for part in parts))
    return InputError(f"Row {row} is labelled both {first!r} and {second!r}{where and ', in '}{where}.")


def training_set(matchers: list[Matcher], naming: Naming, room: float = math.inf) -> Labels:
    """All the labels of some tables, checked for what a classifier should not learn from."""
    parts, held, room = [], 0.0, max(room, LEAST_ROOM)
    for part in matched_parts(matchers, naming, room):
        parts.append(part)
        if (held := held + part.size) > room:
            raise ResourceError(
                "The labels need more memory than the limit leaves: the first "
                f"{sum(len(p.rows) for p in parts):,} of them, with {max(len(p.names) for p in parts):,} "
                f"classes, take {held / 1e6:,.0f} MB. Raise memory_limit (--memory), or give fewer labels."
            )
    labels = _merged(parts, naming, learning=True)
    class_names.refuse_measurements(labels.classes, len(labels.rows))
    met = {spelling(name) for part in parts for name in part.names}
    if unused := [old for old, new in naming.renamed.items() if old not in met and not naming.is_blank(new)]:
        warnings.warn(f"No label is called {listing(unused)}, so there is nothing to rename.", stacklevel=2)
    return labels


def truth_batches(matchers: list[Matcher], naming: Naming, room: float) -> Iterator[Labels]:
    """Any number of labels, in batches that fit in `room` bytes, each with its own classes."""
    group, held = list[Part](), 0.0
    repeats = _Repeats(matchers[0].data.n_rows)
    for part in matched_parts(matchers, naming, room / 2):
        group.append(part)
        if (held := held + part.size) > room / 2:
            batch, group, held = _merged(group, naming, learning=False), [], 0
            del part
            yield batch if len(matchers) == 1 and matchers[0].in_order else repeats.without(batch)
    batch = _merged(group, naming, learning=False)
    yield batch if repeats.codes is None else repeats.without(batch)


class _Repeats:
    """Remembers the class of each row across batches, so that a row counts once and cannot have two."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows, self.position = n_rows, dict[str, int]()
        self.codes: Array | None = None

    def without(self, batch: Labels) -> Labels:
        if self.codes is None:
            self.codes = np.zeros(self.n_rows, np.int32)
        known = [
            self.position.setdefault(spelling(c), len(self.position) + 1) for c in batch.classes.tolist()
        ]
        codes, earlier = np.array(known, np.int32)[batch.codes], self.codes[batch.rows]
        if len(clash := np.flatnonzero((earlier > 0) & (earlier != codes))):
            names = np.array([None, *self.position], object)
            raise _labelled_twice(batch.rows[clash[0]], names[[earlier[clash[0]], codes[clash[0]]]])
        self.codes[batch.rows] = codes
        return replace(batch, rows=batch.rows[earlier == 0], codes=batch.codes[earlier == 0])


def matchers_of(sources: Sequence[Any], data: RowNames, label_column: str | None = None) -> list[Matcher]:
    return [Matcher(table_of(source, data.n_rows, label_column, data.name), data) for source in sources]


def read_labels(
    sources: Sequence[Any],
    n_rows: int,
    *,
    ids: Ids | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> Labels:
    """Merge the labels of files, tables, arrays and mappings, for rows that have these ids or none."""
    return training_set(matchers_of(sources, RowNames(n_rows, ids, id_column), label_column), Naming())
