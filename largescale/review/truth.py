"""True labels, read in batches and matched to a model's classes."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.errors import InputError
from largescale.io import labels
from largescale.io.data import LabelFiles, labels_of
from largescale.io.formats import library_of
from largescale.io.formats.label_columns import open_columns
from largescale.io.formats.location import Location
from largescale.io.labels import Labels
from largescale.review.run import Run

BATCH = 1 << 20


def _one_per_row(batches: Iterable[Array], n_rows: int, where: str = "") -> Iterator[Labels]:
    seen = 0
    for batch in batches:
        for part in slices(len(batch), BATCH):
            rows, values, length = labels.labelled_positions([batch[part]])
            if seen + length <= n_rows:
                classes, codes = labels.encode(labels.plain(values))
                yield Labels(seen + rows, codes, classes)
            seen += length
    labels.require_one_per_row(seen, n_rows, where)


def read_truth(run: Run, truth: Any, label_column: str | None) -> Iterator[Labels]:
    """The labels in batches, each with its own classes. Arrays are streamed; a table is matched whole."""
    m, ids = run.n_rows, run.training.ids
    if label_column is not None:
        truth = LabelFiles(truth if isinstance(truth, list | tuple) else [truth], label_column)
    if isinstance(truth, LabelFiles) and len(truth.paths) == 1 and truth.label_column is None:
        truth = truth.paths[0]
    if isinstance(truth, str | os.PathLike):
        columns, typed = open_columns(truth, m)
        if len(columns) == 1 and not typed:
            with (location := Location.of(truth)).reading():
                yield from _one_per_row(next(iter(columns.values()))(), m, f" in {location}")
            return
    elif getattr(truth, "ndim", None) == 1 and library_of(truth) != "pandas":
        yield from _one_per_row((np.asarray(truth[part]) for part in slices(truth.shape[0], BATCH)), m)
        return
    elif library_of(truth) == "pandas":
        truth = LabelFiles([truth])  # Its index may hold ids.
    whole = labels_of(truth, m, ids, ids.name if ids else None)
    for part in slices(len(whole.rows), BATCH):
        yield Labels(whole.rows[part], whole.codes[part], whole.classes)


def _composed(name: Any) -> str:
    """A name as text, with one spelling for an accent: some systems save it as a separate character."""
    return unicodedata.normalize("NFC", str(name))


def _loosely(name: Any) -> Any:
    """What is left of a class name without its type, case and spaces."""
    if not isinstance(name, str):
        return name
    text = "".join(unicodedata.normalize("NFKC", name).casefold().split())
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return labels.TRUTH.get(text, text)


class ClassMatcher:
    """Gives each true class the position of the model's class, or a new position after them."""

    def __init__(self, classes: Array) -> None:
        self.names: list[Any] = classes.tolist()
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._alike = defaultdict(list)
        for position, name in enumerate(self.names):
            self._alike[_loosely(name)].append(name)
            if isinstance(name, str):
                self._positions.setdefault(_composed(name), position)

    def position(self, name: Any) -> int:
        name = int(name) if isinstance(name, float) else name
        for spelling in (name, _composed(name)):
            if spelling in self._positions:
                return self._positions[spelling]
        if not (alike := self._alike[_loosely(name)]):
            alike.append(name)
            self._positions[name] = len(self.names)
            self.names.append(name)
        elif len(alike) > 1 or isinstance(name, str) == isinstance(alike[0], str):
            raise InputError(
                f"The true label {name!r} and the class {alike[0]!r} differ only in case, spaces or how a "
                "number is written. Spell them alike if they are one class, and more differently if not."
            )
        return self._positions[alike[0]]
