"""Labels, reduced to the labelled rows and a code for each."""

from dataclasses import dataclass, field

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.class_names import Naming, is_missing

#: What R, numpy, databases and spreadsheets write for a missing number.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")
TRUTH = {"true": True, "false": False}


def no_rows() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Asked:
    """Every line of the returned sheets, filled in or not."""

    rows: Array
    #: Why each was asked, or "".
    reasons: Array
    #: The confidence that the sheet showed, or NaN.
    confidence: Array


@dataclass(frozen=True)
class Numbered:
    """A sample of the labels of a table that goes by row numbers."""

    name: str
    rows: Array
    #: Positions in the classes of the `Labels` that hold it.
    codes: Array
    #: What else the numbers could mean, as words for the user, and the rows that they would then name.
    readings: dict[str, Array]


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
    #: How the class names were read, so that true labels can be read alike.
    naming: Naming = field(default_factory=Naming)
    #: Kept for true labels only.
    asked: Asked | None = None
    #: Kept until they have been checked against the data.
    numbered: list[Numbered] = field(default_factory=list)

    def within(self, start: int, stop: int) -> tuple[Array, Array]:
        """The labelled rows of a range, counted from its start, and their codes."""
        first, last = np.searchsorted(self.rows, (start, stop))
        return self.rows[first:last] - start, self.codes[first:last]


def is_labelled(values: Array) -> Array:
    """False for each mark of a missing label."""
    return np.fromiter((not is_missing(value) for value in values.tolist()), bool, len(values))


def require_classes(labels: Labels, n_rows: int) -> None:
    """Refuse labels that no classifier can learn from."""
    if len(labels.classes) == 0:
        raise InputError("No row is labelled: every label is -1 or empty. Label some rows of each class.")
    if len(labels.classes) == 1:
        message = f"The labels hold only one class, {labels.classes.tolist()[0]!r}; at least two are needed."
        if len(labels.rows) < n_rows:
            message += (
                " -1 means unlabelled: if it is one of your classes, recode it (to 0, say) or say "
                "--keep-class -1."
            )
        raise InputError(message)
