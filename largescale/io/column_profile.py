"""What a sample of a table's rows tells of each column: its centre, its spread, and whether it measures."""

import math
import re

import numpy as np

from largescale.blocks import Array, dense
from largescale.io.formats.columns import words_of
from largescale.io.formats.matrix import batch_rows
from largescale.io.rows import Rows

#: The sample is this many runs of rows, evenly spaced, so that a sorted table is covered by a few reads.
WINDOWS = 16
SAMPLE_ROWS, SAMPLE_VALUES = 8192, 1 << 20
#: The share of each tail that is pulled in before a spread is measured.
TAIL = 0.01
#: A column is said to be ids, or to restate the labels, only if chance would do so less often than this.
CHANCE = 1e-4
DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|created|updated)( .*)?|.* at")
TIME_NAME = re.compile(rf"{DATE_NAME.pattern}|(.* )?(time|epoch|ts)( .*)?")
#: Distinct or rising whole numbers could be ids or a quantity. Only the last word of the name can tell.
QUANTITY = re.compile(
    r"(age|year|month|week|day|hour|minute|rank|score|count|total|amount|price|cost|size|length|width|height"
    r"|depth|weight|distance|mileage|duration|dose|population|quantity|temperature|wavelength)s?"
)


def rows_at(rows: Rows, numbers: Array, columns: Array | slice = slice(None)) -> Array:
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
        self.sample = rows_at(rows, self.numbers)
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

    def is_counter_or_id(self, j: int, name: str) -> bool:
        """Whole numbers that count the rows, or never repeat though they lie so close that amounts would."""
        values, n = self.ordered[: self.filled[j], j], len(self.numbers)
        if n < 2 or values[0] % 1 or values[-1] % 1:
            return False
        in_step = np.count_nonzero(np.diff(self.sample[:, j]) == np.diff(self.numbers))
        if _names_quantity(name) and not (in_step == n - 1 and values[0] in (0, 1)):
            return False
        # From the top, or afresh in each part of a table that was joined up. Hours count less far.
        if n >= 10 and (in_step == n - 1 or (in_step >= 0.9 * n and self.distinct[j] >= 100)):
            return True
        if self.distinct[j] < n or (values % 1).any() or np.abs(values).max() > 2**62:
            return False
        span = (values[-1] - values[0]) / np.gcd.reduce(np.diff(values).astype(np.int64)) + 1
        # n draws from `span` values are all different with probability exp(−n² / 2 span).
        return bool(
            n * n > -2 * span * math.log(CHANCE**2) or (n > 1000 and abs(span / self.n_rows - 1) < 0.01)
        )

    def is_time(self, j: int, name: str) -> bool:
        """Numbers in the range of some way of writing dates, that rise or are named like a time."""
        least, most = self.ordered[0, j], self.ordered[self.filled[j] - 1, j]
        words = " ".join(words_of(name))
        if least > 10_000 and most < 80_000:  # A spreadsheet's days since 1900.
            return bool(DATE_NAME.fullmatch(words)) and not _names_quantity(name)
        # Seconds since 1970, or thousandths of them and so on; and 20240131, with or without the time of day.
        since_1970 = any(least > 6e8 * 1000**power and most < 4e9 * 1000**power for power in range(4))
        as_digits = any(least > 19e6 * 100**power and most < 21e6 * 100**power for power in range(4))
        if TIME_NAME.fullmatch(words):
            return since_1970 or as_digits or bool(least > 19e6 and DATE_NAME.fullmatch(words))
        rising = since_1970 and self.distinct[j] >= 20 and (np.diff(self.sample[:, j]) >= 0).all()
        return bool(rising) and not _names_quantity(name)


def _names_quantity(name: str) -> bool:
    return any(map(QUANTITY.fullmatch, words_of(name)[-1:]))
