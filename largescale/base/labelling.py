"""A label for every training row: its likeliest classes, their probabilities and the label's source."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from largescale.blocks import Array, Block, slices
from largescale.engine.dataset import Dataset
from largescale.engine.plan import Needs
from largescale.engine.stage import Results, Stage
from largescale.graph.components import Components
from largescale.io.labels import Labels
from largescale.linalg.threads import parallel_map
from largescale.neighbours.lists import Neighbours
from largescale.store.stores import Column

SOURCES = np.array(["given", "inferred", "unreached"])
GIVEN, INFERRED, UNREACHED = range(3)
#: Past this many probabilities in all, each row keeps only its 16 largest.
KEPT_VALUES = 1 << 24


class Predictor(Protocol):
    def probabilities(self, rows: Block) -> Array: ...


class Top(NamedTuple):
    """Each row's likeliest classes and their probabilities, largest first. The others share what is left."""

    classes: Array
    probabilities: Array

    @classmethod
    def of(cls, function: Any, n_rows: int, n_classes: int, kept: int) -> "Top":
        """From `function(slice)`, which gives all the probabilities of some rows."""
        found = Neighbours.empty(n_rows, kept)

        def fill(part: slice) -> None:
            costs = -function(part)
            found.offer(
                np.arange(part.start, part.stop), np.broadcast_to(np.arange(n_classes), costs.shape), costs
            )

        parallel_map(fill, slices(n_rows, int(np.clip((1 << 20) // n_classes, 256, 8192))))
        return cls(found.indices.astype(np.min_scalar_type(n_classes)), -found.distances)

    def spread_over(self, n_classes: int) -> Array:
        """All the probabilities, in float64."""
        n, kept = self.classes.shape
        left = np.maximum(1 - self.probabilities.sum(axis=1, dtype=np.float64), 0) / max(n_classes - kept, 1)
        out = np.empty((n, n_classes))
        out[:] = np.minimum(left, self.probabilities[:, -1])[:, None]
        np.put_along_axis(out, self.classes, self.probabilities, axis=1)
        return out / out.sum(axis=1, keepdims=True)


def kept_classes(n_rows: int, n_classes: int) -> int:
    return min(n_classes, max(16, KEPT_VALUES // n_rows))


def labelling_needs(data: Dataset, n_classes: int) -> Needs:
    per_row = 6 * kept_classes(data.shape[0], n_classes) + 1
    return Needs(task=data.pass_bytes(5 * per_row) + 5e7, stored=data.shape[0] * per_row)


@dataclass(frozen=True)
class Labelling:
    classes: Column
    probabilities: Column
    #: A position in SOURCES.
    source: Column
    #: How many rows each class got.
    sizes: Array
    n_unreached: int = 0
    #: The chance that no labelled row is like each row, where the model knows it.
    novelty: Column | None = None

    @classmethod
    def start(cls, stage: Stage, data: Dataset, n_classes: int, with_novelty: bool = False) -> "Labelling":
        kept = kept_classes(data.shape[0], n_classes)
        return cls(
            data.column(stage, "classes", np.min_scalar_type(n_classes), kept),
            data.column(stage, "probabilities", np.float32, kept),
            data.column(stage, "source", np.int8),
            np.zeros(n_classes, np.int64),
            novelty=data.column(stage, "novelty", np.float32) if with_novelty else None,
        )

    def write(
        self, start: int, top: Top, labels: Labels, reach: Components | None, novelty: Array | None = None
    ) -> tuple[Array, int]:
        """Store one block, where given labels override. Returns what `finished` adds up."""
        n, kept = top.classes.shape
        source = np.full(n, INFERRED, np.int8)
        if reach is not None:
            source[~reach.of_block(start // self.source.chunk_rows)] = UNREACHED
        rows, codes = labels.within(start, start + n)
        if novelty is not None and self.novelty is not None:
            novelty[rows] = 0
            source[novelty > 0.5] = UNREACHED
            self.novelty.write(start, novelty)
        top.classes[rows] = (codes[:, None] + np.arange(kept)) % len(self.sizes)
        top.probabilities[rows], source[rows] = np.arange(kept) == 0, GIVEN
        for column, values in (
            (self.classes, top.classes),
            (self.probabilities, top.probabilities),
            (self.source, source),
        ):
            column.write(start, values)
        return np.bincount(top.classes[:, 0], minlength=len(self.sizes)), int((source == UNREACHED).sum())

    def finished(self, written: Results) -> "Labelling":
        sizes, unreached = zip(*written, strict=True)
        return replace(self, sizes=np.sum(sizes, axis=0), n_unreached=sum(unreached))


def label_rows(
    stage: Stage,
    data: Dataset,
    predictor: Predictor,
    labels: Labels,
    reach: Components | None = None,
    memory: float = 0,
) -> Labelling:
    """Label every row by a predictor, which takes `memory` bytes to hold and to run."""
    labelling = Labelling.start(stage, data, len(labels.classes))
    extra = labelling_needs(data, len(labels.classes)).task - data.read_bytes + memory
    arguments = stage.share(predictor), stage.share(labels), reach, labelling
    return labelling.finished(data.map(stage, "Labelling rows", _label, *arguments, extra=extra))


def _label(
    start: int, block: Block, predictor: Predictor, labels: Labels, reach: Components | None, out: Labelling
) -> Any:
    n, n_classes = block.shape[0], len(out.sizes)
    wanted = np.ones(n, bool)
    wanted[labels.within(start, start + n)[0]] = False

    def probabilities(part: slice) -> Array:
        if wanted[part].all():
            return predictor.probabilities(block[part])
        # No work is spent on a row whose label was given.
        found = np.zeros((part.stop - part.start, n_classes))
        if wanted[part].any():
            found[wanted[part]] = predictor.probabilities(block[part][wanted[part]])
        return found

    return out.write(start, Top.of(probabilities, n, n_classes, out.classes.shape[1]), labels, reach)
