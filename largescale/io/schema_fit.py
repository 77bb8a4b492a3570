"""Fitting a schema: which columns stay out for what they hold, and how the others are encoded."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from largescale.blocks import Array, dense
from largescale.errors import InputError
from largescale.io.formats.choice import Kind, no_features, offered_columns
from largescale.io.formats.columns import folded
from largescale.io.formats.matrix import batch_rows
from largescale.io.formats.table import MOST_TEXTS, CellCounts, Table
from largescale.io.rows import Rows, Source
from largescale.io.schema import Schema

#: The sample is this many runs of rows, evenly spaced, so that a sorted table is covered by a few reads.
WINDOWS = 16
SAMPLE_ROWS, SAMPLE_VALUES = 8192, 1 << 20
#: A column's commonest categories get an indicator each. A few hundred labels cannot teach more.
MOST_CATEGORIES = 128
#: Gaps this frequent may mean something, and get a flag, unless they are in so many columns as to be noise.
FLAGGED_SHARE, MOST_FLAGGED = 0.01, 32
#: The share of each tail that is pulled in before a spread is measured.
TAIL = 0.01
#: Columns are compared with the labels on at least and at most this many rows.
LEAST_COMPARED, MOST_COMPARED = 10, 1000
#: A column is said to be ids, or to restate the labels, only if chance would do so less often than this.
CHANCE = 1e-4
RESTATES = "restates the labels"
TIME_NAME = re.compile(r"(.* )?(date|time|timestamp|datetime|epoch|ts|at|created|updated)( .*)?")


class KnownTargets(NamedTuple):
    """The labelled rows, ascending, and a number for each: its class's code, or its target."""

    rows: Array
    values: Array


class SchemaFit(NamedTuple):
    schema: Schema | None
    #: Where the used columns are, among those that were read.
    places: list[int]
    left_out: dict[str, str]


def _rows_at(rows: Rows, numbers: Array, columns: list[int] | slice = slice(None)) -> Array:
    step = max(rows.chunk_rows, batch_rows(8 * rows.shape[1]))
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers // step)) + 1)
    taken = [dense(rows.read(run[0], run[-1] + 1)[run - run[0]])[:, columns] for run in runs]
    return np.concatenate(taken, dtype=float)


def _sample_numbers(n_rows: int, width: int) -> Array:
    length = max(min(SAMPLE_ROWS, SAMPLE_VALUES // width) // WINDOWS, 2)
    if n_rows <= length * WINDOWS:
        return np.arange(n_rows)
    return (np.linspace(0, n_rows - length, WINDOWS).astype(np.int64)[:, None] + np.arange(length)).ravel()


class Profile:
    """What a sample tells of each column. Empty cells are not counted."""

    def __init__(self, rows: Rows) -> None:
        self.n_rows, self.numbers = rows.shape[0], _sample_numbers(*rows.shape)
        self.sample = _rows_at(rows, self.numbers)
        self.sample[np.isinf(self.sample)] = np.nan  # Refused later, by row.
        self.ordered = np.sort(self.sample, axis=0)
        self.filled = np.count_nonzero(self.ordered == self.ordered, axis=0)
        self.distinct = np.count_nonzero(self.ordered[1:] > self.ordered[:-1], axis=0) + (self.filled > 0)
        self.medians = self._ranked((self.filled - 1) // 2)

    def _ranked(self, ranks: Array) -> Array:
        return np.take_along_axis(self.ordered, np.maximum(ranks, 0)[None], axis=0)[0]

    def is_indicator(self) -> Array:
        return ((self.sample == 0) | (self.sample == 1) | np.isnan(self.sample)).all(axis=0)

    def spread(self, j: int) -> float:
        """The winsorised standard deviation or, if that is 0, the usual size of a value that differs."""
        values = self.ordered[: self.filled[j], j]
        cut = min(math.ceil(TAIL * len(values)), (len(values) - 1) // 2)
        if values[cut] < values[-1 - cut]:
            return float(np.clip(values, values[cut], values[-1 - cut]).std())
        others = np.abs(values[values != self.medians[j]] - self.medians[j])
        return float(np.quantile(others, 0.5, method="lower")) if len(others) else 1.0

    def counters(self) -> Array:
        """Columns that count the rows, from the top or afresh in each part of a table that was joined up."""
        in_step = (np.diff(self.sample, axis=0) == np.diff(self.numbers)[:, None]).sum(axis=0)
        n = len(self.numbers)
        # The hours of a day also count, but not so far.
        return (n >= 10) & ((in_step == n - 1) | ((in_step >= 0.9 * n) & (self.distinct >= 100)))

    def are_ids(self, j: int) -> bool:
        """Whole numbers that never repeat, though they lie so close together that a measurement would."""
        values, n = self.ordered[:, j], len(self.numbers)
        if n < 2 or self.distinct[j] < n or (values % 1).any() or np.abs(values).max() > 2**62:
            return False
        span = (values[-1] - values[0]) / np.gcd.reduce(np.diff(values).astype(np.int64)) + 1
        # n draws from `span` values are all different with probability exp(−n² / 2 span).
        return bool(
            n * n > -2 * span * math.log(CHANCE**2) or (n > 1000 and abs(span / self.n_rows - 1) < 0.01)
        )

    def are_times(self, j: int, name: str) -> bool:
        """Dates such as 20240131, or seconds, or thousandths of them and so on, since 1970."""
        if not (least := self.ordered[0, j]) >= 19000101:
            return False
        since_1970 = any(6e8 < least / 1000**power < 4e9 for power in range(4))
        rising = self.distinct[j] >= 20 and (np.diff(self.sample[:, j]) >= 0).all()
        return bool(TIME_NAME.fullmatch(folded(name)) or (since_1970 and rising))


def _kept_texts(counts: dict[str, int]) -> list[str]:
    repeated = sorted((text for text, n in counts.items() if n > 1), key=lambda text: (-counts[text], text))
    return sorted(repeated[:MOST_CATEGORIES] or sorted(counts)[:MOST_CATEGORIES])


def _unusable(table: Table, tally: CellCounts, profile: Profile) -> dict[int, str]:
    """The columns that stay out for what they hold, and why. The user may insist on those encodable."""
    found, judged, counters = {}, table.choice.columns is None, profile.counters()
    for j, (name, kind) in enumerate(zip(table.selected_names, table.selection.kinds, strict=True)):
        n_filled, counts = profile.n_rows - tally.gaps.get(j, 0), tally.texts.get(j)
        if not n_filled or (kind == Kind.NUMBER and not profile.filled[j]):
            found[j] = "almost always empty" if n_filled else "empty"
        elif kind == Kind.NUMBER:
            if judged and (counters[j] or profile.are_ids(j)):
                found[j] = "a row counter or ids"
            elif judged and profile.are_times(j, name):
                found[j] = Kind.TIME.value
        elif counts is None:
            if not judged:
                raise InputError(
                    f"Column {name!r} has over {MOST_TEXTS:,} different texts: too many categories."
                )
            found[j] = Kind.FREE_TEXT.value
        elif judged and 2 * len(counts.keys() - {""}) > n_filled:
            found[j] = Kind.FREE_TEXT.value
        elif judged and len(counts) == 1:
            found[j] = "the same in every row"
    return found


def _restates(cells: Array, targets: Array, sample: Array) -> bool:
    """Whether a column has one value for each class and one class for each value, and not by chance."""
    values, codes = np.unique(cells, return_inverse=True)
    classes, labels = np.unique(targets, return_inverse=True)
    if not 1 < len(values) == len(classes) == len(np.unique(codes * len(classes) + labels)):
        return False
    shares = np.array([np.isclose(sample, value, 0, 0, equal_nan=True).mean() for value in values])
    # Each labelled row but the first of its class had to draw that class's value.
    log_chance = (np.bincount(codes) - 1) @ np.log(np.maximum(shares, 1 / len(sample)))
    return bool(log_chance < math.log(CHANCE) or (len(values) > LEAST_COMPARED and (cells == targets).all()))


def _restating(
    rows: Rows, places: list[int], tally: CellCounts, profile: Profile, targets: KnownTargets
) -> list[int]:
    """The columns that give the labels away: by their values, or by being filled only beside them."""
    n_rows, n_labelled = rows.shape[0], len(targets.rows)
    sparse = {j for j in places if n_rows - tally.gaps.get(j, 0) <= n_labelled <= n_rows / 2}
    # Classes that have no label yet may have values of their own. A regression's targets may all differ.
    most = 2 * len(np.unique(targets.values)) if targets.values.dtype.kind != "f" else np.inf
    suspects = [j for j in places if j in sparse or 1 < profile.distinct[j] + (j in tally.gaps) <= most]
    if n_labelled < LEAST_COMPARED or not suspects:
        return []
    size = min(n_labelled, MOST_COMPARED, max(SAMPLE_VALUES // len(suspects), LEAST_COMPARED))
    some = np.linspace(0, n_labelled - 1, size).astype(np.int64)
    cells = _rows_at(rows, targets.rows[some], suspects).T
    return [
        j
        for j, column in zip(suspects, cells, strict=True)
        if (j in sparse and not np.isnan(column).any())
        or _restates(column, targets.values[some], profile.sample[:, j])
    ]


def _encoding(schema: Schema, places: list[int], tally: CellCounts, profile: Profile) -> Schema:
    categories = {i: _kept_texts(texts) for i, j in enumerate(places) if (texts := tally.texts.get(j))}
    numeric = {i: j for i, j in enumerate(places) if i not in categories}
    least = max(FLAGGED_SHARE * profile.n_rows, 2)
    flagged = [i for i, j in numeric.items() if tally.gaps.get(j, 0) >= least]
    columns = list(numeric.values())
    schema = replace(
        schema,
        medians=profile.medians[columns],
        categories=categories,
        flagged=flagged if len(flagged) <= MOST_FLAGGED else [],
    )
    if not schema.makes_indicators:
        return schema
    is_indicator = profile.is_indicator()[columns]
    return replace(
        schema,
        centres=np.where(is_indicator, 0, profile.medians[columns]),
        spreads=np.where(is_indicator, 1, [profile.spread(j) for j in columns]),
    )


def _schema_of(table: Table, places: list[int]) -> Schema:
    names = table.selected_names
    schema = Schema([names[j] for j in places])
    if table.named:
        return schema
    offered = {position: i for i, position in enumerate(table.offered)}
    return replace(schema, unnamed=(len(offered), [offered[table.selection.positions[j]] for j in places]))


def fit_schema(
    source: Source, rows: Rows, tally: CellCounts, targets: KnownTargets | None = None
) -> SchemaFit:
    """`rows` and `tally` are what reading `source` gave."""

    if not isinstance(source, Table):
        if (names := source.columns) is None:
            return SchemaFit(None, [], {})
        if not (places := offered_columns(source.choice, "The data", names)):
            raise no_features("The data", {})
        return SchemaFit(Schema([names[j] for j in places]), places, {})
    names, left_out = source.selected_names, source.selection.left_out
    places = list(range(len(names)))
    if source.selection.is_vector:
        return SchemaFit(None, [], left_out)
    if rows.sparse:
        return SchemaFit(_schema_of(source, places), places, left_out)
    profile = Profile(rows)
    unusable = _unusable(source, tally, profile)
    if len(places) == 1 and not left_out and source.selection.kinds == [Kind.NUMBER] and profile.filled[0]:
        unusable = {}  # A table of one column is meant as it is.
    places = [j for j in places if j not in unusable]
    if targets is not None and source.choice.columns is None:
        restating = _restating(rows, places, tally, profile, targets)
        # With nothing else to go by, a column that tells the classes apart is the feature.
        if len(restating) < len(places):
            unusable |= dict.fromkeys(restating, RESTATES)
            places = [j for j in places if j not in unusable]
    left_out = left_out | {names[j]: why for j, why in sorted(unusable.items())}
    if not places:
        raise no_features(source.name, left_out)
    return SchemaFit(_encoding(_schema_of(source, places), places, tally, profile), places, left_out)
