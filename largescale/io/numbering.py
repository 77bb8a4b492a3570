"""Row numbers that count from 1, are a spreadsheet's, or are ids. Only the data can give them away."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from largescale.blocks import Array, sample_rows
from largescale.errors import InputError
from largescale.io.class_matcher import ClassMatcher
from largescale.io.column_profile import SAMPLE_VALUES, rows_at
from largescale.io.formats.columns import folded
from largescale.io.key_columns import OWN_INDEX, KeyColumns
from largescale.io.labels import Labels, Numbered
from largescale.io.row_ids import are_whole, id_codes, rows_of_ids, sample_of
from largescale.io.rows import Rows

#: What else the first row may be called, and by whom.
FIRST_ROWS = {1: "as R and MATLAB do", 2: "as a spreadsheet with a header does"}
#: Fewer labels than this give no clear evidence.
LEAST_COMPARED = 16
NEIGHBOURS, SHUFFLES = 8, 100
#: A fit of so many standard deviations is not chance.
CLEAR = 6
#: In a table sorted by class, both readings fit. The other one must fit this many times better.
BETTER = 4


def other_readings(keys: KeyColumns, numbers: Array) -> dict[str, Array]:
    """What else some row numbers could mean, with the way out, and the rows that they would then name."""
    table, data, readings = keys.table, keys.data, {}
    if keys.number is None or table.is_sheet or table.is_result or len(numbers) < LEAST_COMPARED:
        return {}
    if all(id_codes(batch).all() for batch in table.columns[keys.number]()):  # No line is for row 0.
        readings = {
            f"count from {first}, {who}. Rows count from 0 here, so subtract {first} from them. If they do "
            "count from 0, show it by adding row 0, with its label or an empty one": numbers - first
            for first, who in FIRST_ROWS.items()
        }
    # Ids come first among the data's columns, whatever they are called.
    name, ids = (data.name, data.ids) if data.ids else next(iter(data.columns.items()), (None, None))
    if folded(keys.number) != "row" and ids is not None and are_whole(sample_of(ids)):
        what, way = (
            ("index", "pass a Series") if name == OWN_INDEX else (repr(name), f"call their column {name!r}")
        )
        advice = f"are the data's {what}. To match by that, {way}. For row numbers, use a column called 'row'"
        readings[advice] = rows_of_ids(ids, numbers)
    return {advice: rows for advice, rows in readings.items() if (rows >= 0).all()}


def _refuse_better_fit(table: Numbered, fit_at: Callable[[Array], float], what: str) -> None:
    """`fit_at(rows)` says by how many standard deviations the labels beat chance, if they are those rows'."""
    best, advice = max((fit_at(rows), advice) for advice, rows in table.readings.items())
    if best >= CLEAR and best > BETTER * fit_at(table.rows):
        raise InputError(f"The labels in {table.name} fit {what} far better if its row numbers {advice}.")


def _agreement_of_neighbours(points: Array, codes: Array) -> float:
    """The edges of a neighbour graph that join equal labels, against those under shuffled labels."""
    points = np.nan_to_num(points, posinf=0, neginf=0)
    points = points / np.maximum(np.abs(points).max(axis=0), 1e-300)
    points = (points - points.mean(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-6)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    n, similarity = len(codes), points @ points.T
    np.fill_diagonal(similarity, -np.inf)
    k = int(np.clip(n // len(np.unique(codes)) - 1, 1, NEIGHBOURS))
    linked = np.zeros((n, n), bool)
    np.put_along_axis(linked, np.argpartition(-similarity, k, axis=1)[:, :k], True, axis=1)
    one, other = np.nonzero(np.triu(linked | linked.T))
    shuffled = np.random.default_rng(0).permuted(np.tile(codes, (SHUFFLES, 1)), axis=1)
    by_chance = (shuffled[:, one] == shuffled[:, other]).sum(axis=1)
    # The 1 allows for the long tail of a small count.
    return float(((codes[one] == codes[other]).sum() - by_chance.mean()) / np.sqrt(by_chance.var() + 1))


def _fit_to_features(points: Array, numbers: Array, codes: Array, rows: Array) -> float:
    return _agreement_of_neighbours(points[np.searchsorted(numbers, rows)], codes)


def _in_doubt(labels: Labels, width: int) -> Iterator[Numbered]:
    """The tables to check, cut to as many labels as can be held with `width` values for each."""
    for table in labels.numbered:
        some = sample_rows(len(table.rows), SAMPLE_VALUES // width, 0)
        if table.readings and len(some) >= LEAST_COMPARED:
            readings = {advice: rows[some] for advice, rows in table.readings.items()}
            yield Numbered(table.name, table.rows[some], table.codes[some], readings)


def check_by_features(labels: Labels, features: Rows) -> None:
    """Refuse a table whose labels say little of the rows that it names, and much of another reading's."""
    for table in _in_doubt(labels, features.shape[1]):
        numbers = np.unique([table.rows, *table.readings.values()])
        fit_at = partial(_fit_to_features, rows_at(features, numbers), numbers, table.codes)
        _refuse_better_fit(table, fit_at, "the data")


def _fit_to_guesses(chances: Callable[[Array], Array], true: Array, rows: Array) -> float:
    """Σᵢ pᵢ(trueᵢ), against its mean and variance under shuffled labels."""
    pairs = np.pad(chances(rows).astype(float), [(0, 0), (0, 1)])[:, true]
    pairs = pairs - pairs.mean(axis=0) - pairs.mean(axis=1, keepdims=True) + pairs.mean()
    return float(np.trace(pairs) / np.sqrt((pairs**2).sum() / (len(rows) - 1) + 1))


def check_by_guesses(truth: Labels, classes: Array, chances: Callable[[Array], Array]) -> None:
    """The same for true labels. `chances(rows)` gives a model's probabilities of its `classes`."""
    for table in _in_doubt(truth, len(classes)):
        matcher = ClassMatcher(classes)
        positions = np.array([matcher.position(name) for name in truth.classes.tolist()])
        true = np.minimum(positions[table.codes], len(classes))  # Unseen classes share a column of zeros.
        _refuse_better_fit(table, partial(_fit_to_guesses, chances, true), "the model's")
