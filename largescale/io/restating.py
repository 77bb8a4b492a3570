"""Columns that give the labels away: a copy of them, or something that was filled in along with them."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from largescale.blocks import Array, slices
from largescale.io.column_profile import CHANCE, SAMPLE_VALUES, Profile, rows_at
from largescale.io.formats.columns import LABEL_NAME, words_of
from largescale.io.formats.matrix import batch_rows
from largescale.io.formats.table import Table, category_code
from largescale.io.rows import Rows

RESTATES = "restates the labels"
#: Columns are compared with the labels on at least and at most this many rows.
LEAST_COMPARED, MOST_COMPARED = 10, 1000
#: A real flag that is right 95% of the time agrees with 24 labels one time in three, and with 100 one in 170.
LEAST_FOR_A_FLAG = 100
#: A copy of earlier labels may be this far out of date.
STALE_SHARE = 0.1
#: A column is said to mark the labelled rows only if it marks at least this many.
LEAST_MARKED = 5
TRUTH_WORD = re.compile(rf"{LABEL_NAME.pattern}|truth|true|gold|actual")
#: Any two flags may share these texts.
FLAG_TEXTS = {"0", "1", "yes", "no", "y", "n", "true", "false"}


class KnownTargets(NamedTuple):
    """The labelled rows, ascending, and a number for each: its class's code, or its target."""

    rows: Array
    values: Array
    classes: Sequence[str] = ()


def _differs(cells: Array, value: Array | float) -> Array:
    return ~np.isclose(cells, value, 0, 0, equal_nan=True)


def _one_to_one(cells: Array, targets: Array, sample: Array) -> bool:
    """Whether a column has one value for each class and one class for each value, and not by chance."""
    values, codes = np.unique(cells, return_inverse=True)
    classes, labels = np.unique(targets, return_inverse=True)
    if not 1 < len(values) == len(classes) == len(np.unique(codes * len(classes) + labels)):
        return False
    shares = np.array([1 - _differs(sample, value).mean() for value in values])
    # Each labelled row but the first of its class had to draw that class's value.
    log_chance = (np.bincount(codes) - 1) @ np.log(np.maximum(shares, 1 / len(sample)))
    return bool(log_chance < math.log(CHANCE) or (len(values) > LEAST_COMPARED and (cells == targets).all()))


def _may_be_a_flag(table: Table, name: str, cells: Array, targets: KnownTargets) -> bool:
    """Whether two values that part two classes could be a good feature, with nothing to tie it to them."""
    if len(values := np.unique(cells)) > 2 or len(targets.rows) >= LEAST_FOR_A_FLAG:
        return False
    declared = {word for column in table.choice.declared for word in words_of(column)}
    spelt_alike = {category_code(text) for text in targets.classes if text.casefold() not in FLAG_TEXTS}
    named_alike = any(word in declared or TRUTH_WORD.fullmatch(word) for word in words_of(name))
    return not (named_alike or spelt_alike.issuperset(values.tolist()))


def _confined(rows: Rows, labelled: Array, columns: Array, usual: Array, allowed: Array) -> Array:
    """Those columns that differ from their usual value on no more unlabelled rows than are allowed."""
    for part in slices(rows.shape[0], max(rows.chunk_rows, batch_rows(8 * rows.shape[1]))):
        if not (allowed >= 0).any():
            break
        first, last = np.searchsorted(labelled, (part.start, part.stop))
        unusual = _differs(rows.read(part.start, part.stop)[:, columns], usual)
        allowed = allowed - unusual.sum(axis=0) + unusual[labelled[first:last] - part.start].sum(axis=0)
    return columns[allowed >= 0]


def restating(
    table: Table, rows: Rows, places: list[int], profile: Profile, targets: KnownTargets
) -> set[int]:
    """The columns that map one to one to the labels, or that vary only on labelled rows."""
    n_rows, n_labelled = rows.shape[0], len(targets.rows)
    if n_labelled < LEAST_COMPARED:
        return set()
    # Classes that have no label yet may have values of their own. A regression's targets may all differ.
    most = 2 * len(targets.classes) or np.inf
    suspects = np.array(places, int)
    suspects = suspects[profile.distinct[suspects] <= max(most, n_labelled + 1)]
    unlabelled = profile.sample[:, suspects][~np.isin(profile.numbers, targets.rows)]
    usual, flat = np.zeros(len(suspects)), np.zeros(len(suspects), bool)
    if 2 * n_labelled <= n_rows and len(unlabelled):
        usual = np.sort(unlabelled, axis=0)[len(unlabelled) // 2]
        flat = _differs(unlabelled, usual).sum(axis=0) <= STALE_SHARE * n_labelled
    kept = flat | (profile.distinct[suspects] <= most)
    if not kept.any():
        return set()
    suspects, usual, flat = suspects[kept], usual[kept], flat[kept]
    size = min(n_labelled, MOST_COMPARED, max(SAMPLE_VALUES // len(suspects), LEAST_COMPARED))
    some = np.linspace(0, n_labelled - 1, size).astype(np.int64)
    cells, names = rows_at(rows, targets.rows[some], suspects), table.selected_names
    found = {
        j
        for j, column in zip(suspects.tolist(), cells.T, strict=True)
        if _one_to_one(column, targets.values[some], profile.sample[:, j])
        and not _may_be_a_flag(table, names[j], column, targets)
    }
    # k unusual cells all fall on labelled rows with probability (labelled / rows)^k.
    marked = _differs(cells, usual).sum(axis=0) * n_labelled / size
    flat &= (marked >= LEAST_MARKED) & (
        marked * math.log(n_labelled / n_rows) < math.log(CHANCE / len(places))
    )
    confined = _confined(rows, targets.rows, suspects[flat], usual[flat], STALE_SHARE * marked[flat])
    return found.union(confined.tolist())
