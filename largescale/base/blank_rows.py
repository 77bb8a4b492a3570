"""Rows that the input does not hold at all, marked as unreached whatever the model made of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from largescale.base.fitted import Fitted
from largescale.base.labelling import GIVEN, UNREACHED, Labelling
from largescale.blocks import Array
from largescale.engine.job import Job
from largescale.engine.stage import Stage
from largescale.io.rows import BlankRows
from largescale.store.stores import Column


def _marked(stage: Stage, name: str, column: Column, source: Column, blank: BlankRows, mark: Any) -> Column:
    marked = stage.column(name, column.shape, column.dtype, column.chunk_rows)
    for start, stop in map(column.span, range(column.n_chunks)):
        values: Array = column.read(start, stop).copy()
        values[blank.within(start, stop) & (source.read(start, stop) != GIVEN)] = mark
        marked.write(start, values)
    return marked


def with_blank_rows(job: Job, fitted: Fitted, blank: BlankRows | None) -> Fitted:
    if blank is None or fitted.training is None or (labelling := fitted.training.labelling) is None:
        return fitted

    def build(stage: Stage) -> Labelling:
        source = _marked(stage, "source", labelling.source, labelling.source, blank, UNREACHED)
        novelty = labelling.novelty and _marked(stage, "novelty", labelling.novelty, source, blank, 1)
        n_unreached = sum(int(np.count_nonzero(source[i] == UNREACHED)) for i in range(source.n_chunks))
        return replace(labelling, source=source, novelty=novelty, n_unreached=n_unreached)

    marked = job.stage("blank", (labelling, blank.ranges), build)
    return replace(fitted, training=replace(fitted.training, labelling=marked))
