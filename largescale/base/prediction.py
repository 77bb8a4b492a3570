"""Applying a fitted predictor to new rows, in one pass."""

import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.linalg.threads import map_rows
from largescale.store.runs import SCRATCH
from largescale.store.stores import Column

Function = Callable[[Any, Block], Array]


def apply_to_rows(
    job: Job,
    data: Dataset,
    function: Function,
    predictor: Any,
    memory: float,
    dtype: Any,
    width: Sequence[int],
) -> Column:
    """A column of `function(predictor, rows)`, which is deleted when it is no longer referred to."""
    values = int(np.prod(width))
    data, per_row = replace(data, output_width=values), values * np.dtype(dtype).itemsize
    if data.rows.in_memory and data.n_blocks == 1:
        job.keep_local()
    needs = Needs(task=data.pass_bytes(3 * per_row) + memory + 3e7, stored=data.shape[0] * per_row)
    job.announce(intake.plan(job, data, needs, once=True))
    data, stage = intake.placed(job, data), job.passing()
    out = job.scratch.column(
        f"{SCRATCH}/predicted-{uuid.uuid4().hex}", (data.shape[0], *width), dtype, data.block_rows
    )
    weakref.finalize(out, job.scratch.remove, out.path)
    data.map(
        stage,
        "Predicting",
        _apply,
        function,
        stage.share(predictor),
        out,
        per_row=3 * per_row,
        extra=memory + 3e7,
    )
    return out


def _apply(start: int, block: Block, function: Function, predictor: Any, out: Column) -> None:
    out.write(start, map_rows(lambda part: function(predictor, part), block, 4096))
