"""Applying a fitted predictor to new rows, in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.memory import size_text
from largescale.engine.plan import Needs
from largescale.errors import ResourceError
from largescale.io.rows import BlankRows
from largescale.linalg.threads import map_rows, thread_count, using_threads
from largescale.store.stores import Column

#: One that tells of novelty also has `mark_blank(results, mask)`, for rows that the input does not hold.
Function = Callable[[Any, Block], Array]

#: A predictor takes this many rows at a time, or fewer if their scores for every class pass PIECE_SCORES.
PIECE_ROWS, PIECE_SCORES = 4096, 1 << 19
#: What a predictor holds for each of a piece's scores: some five temporaries in float64.
SCORE_BYTES = 40


def apply_to_rows(
    job: Job,
    data: Dataset,
    function: Function,
    predictor: Any,
    memory: float,
    dtype: Any,
    width: Sequence[int],
    n_classes: int = 0,
    returned: int = 0,
) -> Column:
    """A column of `function(predictor, rows)`, which is deleted when it is no longer referred to.

    For input in memory, the caller goes on to make an array with `returned` bytes for each row.
    """
    n_rows, per_row = data.shape[0], int(np.prod(width)) * np.dtype(dtype).itemsize
    # Counting two bytes as a value keeps a block's results, which are held three times, to 32 MB.
    data = replace(data, output_width=max(per_row // 2, 1))
    if data.rows.in_memory and data.n_blocks == 1:
        job.keep_local()
    piece = int(np.clip(PIECE_SCORES // max(n_classes, 1), 1, PIECE_ROWS))
    per_thread = SCORE_BYTES * min(piece, n_rows) * max(n_classes, 1)
    extra, result = memory + 3e7, data.rows.in_memory * n_rows * returned
    needs = Needs(data.pass_bytes(3 * per_row) + extra, driver=result, stored=n_rows * per_row)
    if needs.task < job.budget < needs.task + result:
        raise ResourceError(
            f"The result would take {size_text(result)} as an array, which the memory limit of "
            f"{size_text(job.limit)} has no room for. Raise memory_limit, write a table with "
            "predict(X, out=...), or give X as a path, zarr or dask array for a lazy result."
        )
    job.announce(intake.plan(job, data, needs, once=True))
    # The plan allows for one thread in a task. Others join it as far as the rest of the memory goes.
    more_threads = int(
        np.clip((job.runner.task_room(job.budget) - needs.task) / per_thread, 0, job.threads - 1)
    )
    data, stage = intake.placed(job, data), job.passing()
    out = job.temporary_column((n_rows, *width), dtype, data.block_rows)
    arguments = function, stage.share(predictor), data.blank, out, piece, 1 + more_threads
    extra += more_threads * per_thread
    data.map(stage, "Predicting", _apply, *arguments, per_row=3 * per_row, extra=extra)
    return out


def _apply(
    start: int,
    block: Block,
    function: Function,
    predictor: Any,
    blank: BlankRows | None,
    out: Column,
    piece: int,
    threads: int,
) -> None:
    with using_threads(min(thread_count(), threads)):
        found = map_rows(lambda part: function(predictor, part), block, piece)
    if blank is not None and hasattr(function, "mark_blank"):
        function.mark_blank(found, blank.within(start, start + len(found)))
    out.write(start, found)
