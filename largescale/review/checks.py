"""The rows whose true labels were given to `evaluate`, and whether they are a sample to promise from."""

import re
from collections import defaultdict

import numpy as np
from scipy.special import bdtrc

from largescale.base.labelling import GIVEN
from largescale.blocks import Array
from largescale.io.labels import Asked
from largescale.review.audit import THRESHOLDS, Tally, unevenness
from largescale.review.run import Run

#: A sample is taken not to be uniform once a uniform one would look like it less often than this.
IMPLAUSIBLE = 1e-4
DRAW_AN_AUDIT = "Draw an audit from this run with `suggest --random`, and do not train on it."
AUDIT_REASON = re.compile(r"audit (\d+) of (\d+)")


def audit_reasons(n: int) -> Array:
    """An audit's lines are numbered, so that `evaluate` can tell if any has been deleted."""
    return np.array([f"audit {line} of {n}" for line in range(1, n + 1)], str)


def _counts(confidence: Array, right: Array) -> Array:
    return np.stack([Tally.count(confidence), Tally.count(confidence[~right])])


def _agree(shown: Array, confidence: Array) -> bool:
    """Whether a sheet's confidences are these, rounded to four places or, by a spreadsheet, to fewer."""
    shown, confidence = shown[~np.isnan(shown)], confidence[~np.isnan(shown)]
    places = next((places for places in (2, 3) if (shown.round(places) == shown).all()), 4)
    return bool((np.abs(shown - confidence) <= 0.51 * 10.0**-places).all())


class Checks:
    """Counts the checked rows by confidence. Where the truth holds an audit sheet, only its rows count."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The rows of audit sheets, and those of them that got a true label.
        self._audit = self._answered = np.empty(0, np.int64)
        self._any_sheet = self._other_fit = False
        #: By an audit's size, the numbers of its lines that came back.
        self._lines = defaultdict[str, set[int]](set)
        #: The checked and the wrong rows at each threshold: of all the truth, and of the audit.
        self._of_all, self._of_audit = np.zeros((2, 2, len(THRESHOLDS)), np.int64)

    @property
    def blank(self) -> Array:
        """The audited rows that have had no true label."""
        return np.setdiff1d(self._audit, np.concatenate([self._answered, self._run.labels.rows]))

    def add_sheets(self, asked: Asked) -> None:
        numbered = list(map(AUDIT_REASON.fullmatch, asked.reasons))
        for match in filter(None, numbered):
            self._lines[match[2]].add(int(match[1]))
        audited = np.array(list(map(bool, numbered)), bool)
        self._any_sheet |= len(asked.rows) > 0
        self._other_fit |= not _agree(asked.confidence[audited], self._run.confidence[asked.rows[audited]])
        self._audit = np.union1d(self._audit, asked.rows[audited])

    def add(self, rows: Array, right: Array) -> None:
        confidence, audited = self._run.confidence[rows], np.isin(rows, self._audit)
        self._of_all += _counts(confidence, right)
        self._of_audit += _counts(confidence[audited], right[audited])
        self._answered = np.union1d(self._answered, rows[audited])

    def tally(self) -> Tally:
        """Of the rows that were not trained on. An audited row left blank counts as wrong."""
        labelling, rows = self._run.labelling, np.zeros(len(THRESHOLDS), np.int64)
        for number in range(labelling.source.n_chunks):
            rows += Tally.count(labelling.probabilities[number][labelling.source[number] != GIVEN, 0])
        if not len(self.blank) + len(self._answered):
            return Tally(rows, *self._of_all)
        return Tally(rows, *(self._of_audit + Tally.count(self._run.confidence[self.blank])))

    def flaw(self, tally: Tally, n_excluded: int) -> str | None:
        """Why these are no uniform sample of the run's rows, if that is known or plain to see."""
        given, n_checked = self._run.labels.rows, int(tally.checked[-1])
        if n_checked == tally.rows[-1]:
            return None
        if self._any_sheet and not len(self._audit):
            return "`suggest` chose these rows, so they are no random sample."
        # Training on some checked rows, such as the mistakes, leaves the others too good to be true.
        if n_trained := int(np.isin(self._audit, given).sum()):
            return f"The run was trained on {n_trained:,} audited rows, so the rest are no random sample."
        # An audit is in random order, so its first lines are a uniform sample, but not if they have gaps.
        if n_deleted := sum(max(lines) - len(lines) for lines in self._lines.values()):
            return f"The audit lacks {n_deleted:,} of its lines, so the rest are no random sample."
        if self._other_fit:
            return "The audit was drawn from another fit: its confidences are not this run's."
        chance = bdtrc(n_excluded - 1, n_checked + n_excluded, len(given) / self._run.n_rows)
        if not self._any_sheet and n_excluded < len(given) and chance < IMPLAUSIBLE:
            return f"The run was trained on {n_excluded:,} of these rows, too many for a random sample."
        if unevenness(tally) < IMPLAUSIBLE:
            return "These rows are no random sample: their confidences are unlike those of the run's rows."
        return None
