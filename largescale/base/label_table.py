"""The table of a classifier's labels, for its training rows or for new ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from largescale.base.labelling import GIVEN, SOURCES, Labelling, Top
from largescale.blocks import Array, slices
from largescale.engine.memory import PROCESS_BYTES, resolve_limit
from largescale.errors import InputError
from largescale.io.formats.columns import Columns
from largescale.io.result_tables import Batch, ColumnReader, with_ids
from largescale.io.tables import Path, write_table

#: The table's own columns, beside the ids and one for each class's probability.
COLUMNS = (
    "row",
    "label",
    "confidence",
    "source",
    "novelty",
    "predicted",
    "runner_up",
    "runner_up_confidence",
)
#: A batch has this many rows, or fewer if its names and probabilities would pass BATCH_BYTES.
BATCH_ROWS, BATCH_BYTES = 1 << 16, 1 << 24


class Guesses(NamedTuple):
    """What a classifier says of some consecutive rows."""

    top: Top
    #: A position in SOURCES.
    source: Array
    novelty: Array | None = None
    #: Every class's probability, where `top` is not all that is known.
    every: Array | None = None


def training_guesses(labelling: Labelling) -> Iterator[Guesses]:
    for number in range(labelling.source.n_chunks):
        top = Top(labelling.classes[number], labelling.probabilities[number])
        novelty = None if labelling.novelty is None else labelling.novelty[number]
        yield Guesses(top, labelling.source[number], novelty)


def check_min_confidence(value: Any) -> None:
    if value is not None and not (isinstance(value, Real) and (0 <= float(value) <= 1 or value == np.inf)):
        raise InputError(f"min_confidence (--min-confidence) must be from 0 to 1, or inf, not {value!r}.")


def is_withheld(confidence: Array, source: Any, min_confidence: float | None) -> Array:
    """Compared in float32, as confidences are stored, so that one copied from a table keeps its own row."""
    return (confidence < np.float32(min_confidence or 0)) & (source != GIVEN)


def count_withheld(parts: Iterable[Guesses], min_confidence: float | None) -> int:
    return sum(
        int(is_withheld(part.top.probabilities[:, 0], part.source, min_confidence).sum()) for part in parts
    )


def with_blanks(classes: Array) -> Array:
    """The classes, and after them what means unlabelled in an array of their kind."""
    if classes.dtype.kind in "OUT":
        return np.append(classes, np.array([""], classes.dtype))
    return (
        np.append(classes, np.nan) if classes.dtype.kind == "f" else np.append(classes.astype(np.int64), -1)
    )


@dataclass(frozen=True)
class LabelTable:
    classes: Array
    probabilities: bool = False
    min_confidence: float | None = None
    runner_up: bool = False
    #: Columns of the data, to go beside the labels.
    shown: Columns = field(default_factory=dict)

    def batches(self, parts: Iterable[Guesses]) -> Iterator[Batch]:
        import pyarrow as pa

        from largescale.io.formats.writers import as_arrow

        c, classes, sources = len(self.classes), as_arrow(self.classes), as_arrow(SOURCES)
        longest = max(len(str(name).encode()) for name in self.classes.tolist())
        # Up to three columns hold names, and probabilities are worked out in float64.
        size = int(np.clip(BATCH_BYTES // (3 * longest + 8 * c * self.probabilities), 1, BATCH_ROWS))
        readers = {name: ColumnReader(values()) for name, values in self.shown.items()}
        headings = [f"p_{name}" for name in self.classes] if self.probabilities else []
        start = 0
        for guesses in parts:
            for part in slices(len(guesses.source), size):
                top, source = Top(*(values[part] for values in guesses.top)), guesses.source[part]
                codes, confidence = top.classes[:, 0], top.probabilities[:, 0]
                withheld = is_withheld(confidence, source, self.min_confidence)
                batch = {
                    "row": start + np.arange(len(codes)),
                    "label": classes.take(pa.array(codes, mask=withheld)),
                    "confidence": confidence,
                    "source": sources.take(source),
                }
                if guesses.novelty is not None:
                    batch["novelty"] = guesses.novelty[part]
                # When the table comes back as labels, this copy tells a correction from the model's guess.
                batch["predicted"] = classes.take(codes)
                if self.runner_up:
                    second = top.probabilities[:, 1]
                    batch["runner_up"] = classes.take(pa.array(top.classes[:, 1], mask=second == 0))
                    batch["runner_up_confidence"] = second
                batch |= {name: reader.take(len(codes)) for name, reader in readers.items()}
                if self.probabilities:
                    every = top.spread_over(c) if guesses.every is None else guesses.every[part]
                    batch |= zip(headings, every.T.astype(np.float32, order="C"), strict=True)
                yield batch
                start += len(codes)

    def write(
        self,
        out: Path,
        parts: Iterable[Guesses],
        n_rows: int,
        id_name: str | None,
        ids: Callable[[], Iterator[Array]] | None,
        memory_limit: Any,
    ) -> None:
        room = max(resolve_limit(memory_limit) - PROCESS_BYTES, BATCH_BYTES)
        write_table(out, with_ids(self.batches(parts), id_name, ids), n_rows, room)
