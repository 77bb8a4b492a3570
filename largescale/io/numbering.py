"""Row numbers that count from 1, or are a spreadsheet's. Only the data can give them away."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from largescale.blocks import Array, sample_rows
from largescale.errors import InputError
from largescale.io.class_matcher import ClassMatcher
from largescale.io.column_profile import SAMPLE_VALUES, rows_at
from largescale.io.labels import Labels, Numbered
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


def _refuse_better_fit(table: Numbered, fit_at: Callable[[int], float], what: str) -> None:
    """`fit_at(first)` says by how many standard deviations the labels beat chance, if rows count from it."""
    fits = {first: fit_at(first) for first in FIRST_ROWS if first <= table.rows.min()}
    if not fits or fits[first := max(fits, key=fits.__getitem__)] < CLEAR:
        return
    if fits[first] > BETTER * fit_at(0):
        raise InputError(
            f"The row numbers in {table.name} seem to count from {first}, {FIRST_ROWS[first]}: read that "
            f"way, its labels fit {what} far better. Rows count from 0 here, so subtract {first} from them. "
            "If they do count from 0, show it by adding row 0, with its label or an empty one."
        )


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


def _fit_to_features(points: Array, numbers: Array, rows: Array, codes: Array, first: int) -> float:
    return _agreement_of_neighbours(points[np.searchsorted(numbers, rows - first)], codes)


def _in_doubt(labels: Labels, width: int) -> Iterator[Numbered]:
    """The tables to check, cut to as many labels as can be held with `width` values for each."""
    for table in labels.numbered:
        some = sample_rows(len(table.rows), SAMPLE_VALUES // width, 0)
        if table.may_count_from_one and len(some) >= LEAST_COMPARED:
            yield replace(table, rows=table.rows[some], codes=table.codes[some])


def check_by_features(labels: Labels, features: Rows) -> None:
    """Refuse a table whose labels say little of the rows that it names, and much of the rows before them."""
    for table in _in_doubt(labels, features.shape[1]):
        numbers = np.unique(np.maximum(table.rows[:, None] - [0, *FIRST_ROWS], 0))
        fit_at = partial(_fit_to_features, rows_at(features, numbers), numbers, table.rows, table.codes)
        _refuse_better_fit(table, fit_at, "the data")


def _fit_to_guesses(chances: Callable[[Array], Array], rows: Array, true: Array, first: int) -> float:
    """Σᵢ pᵢ(trueᵢ), against its mean and variance under shuffled labels."""
    pairs = np.pad(chances(rows - first).astype(float), [(0, 0), (0, 1)])[:, true]
    pairs = pairs - pairs.mean(axis=0) - pairs.mean(axis=1, keepdims=True) + pairs.mean()
    return float(np.trace(pairs) / np.sqrt((pairs**2).sum() / (len(rows) - 1) + 1))


def check_by_guesses(truth: Labels, classes: Array, chances: Callable[[Array], Array]) -> None:
    """The same for true labels. `chances(rows)` gives a model's probabilities of its `classes`."""
    for table in _in_doubt(truth, len(classes)):
        matcher = ClassMatcher(classes)
        positions = np.array([matcher.position(name) for name in truth.classes.tolist()])
        true = np.minimum(positions[table.codes], len(classes))  # Unseen classes share a column of zeros.
        _refuse_better_fit(table, partial(_fit_to_guesses, chances, table.rows, true), "the model's")
