"""From whatever the user gave to a dataset that every task can read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from largescale.blocks import Array, Block, dense, slices, stack
from largescale.engine.dataset import Dataset, Survey
from largescale.engine.job import Job
from largescale.engine.plan import Needs, Plan
from largescale.engine.progress import watcher
from largescale.engine.stage import Stage
from largescale.errors import InputError
from largescale.io.formats import open_rows
from largescale.io.rows import ArrayRows, Rows, RowStream
from largescale.linalg.moments import Moments, narrowest_dtype
from largescale.store import records
from largescale.store.copies import CopiedRows, Part, store_batch
from largescale.store.stores import Store

MOST_ROWS = 2**31 - 1
#: A job over more values than this keeps its scratch in the work folder, where it can resume.
LONG_JOB_VALUES = 1 << 26
#: The peak of importing one shard of a stream.
SHARD_BYTES = 1.2e8


def readable(job: Job, X: Any, width: int = 0) -> Dataset:
    """Open the input. What can only be read from the top, or is a dask graph, is copied once.

    A stream of sparse rows does not state its width, so it is taken to be at least `width`.
    """
    if hasattr(X, "__dask_graph__"):
        rows: Rows = _copy_dask(job, X)
    elif isinstance(source := open_rows(X), RowStream):
        parts = job.stage("rows", source.signature, lambda stage: _copy_stream(stage, source))
        rows = CopiedRows(parts, source.columns, width)
    else:
        rows = source
    if rows.shape[0] > MOST_ROWS:
        raise InputError(f"The input has {rows.shape[0]:,} rows; the limit is {MOST_ROWS:,}.")
    return Dataset(rows)


def _copy_stream(stage: Stage, source: RowStream) -> list[Part]:
    watcher().note("Importing the rows.")
    if (shards := source.shards()) and not stage.job.dry:
        numbers = [[number] for number in range(len(shards))]
        copied = stage.map_groups(
            "Importing rows", _copy_shard, numbers, stage.store, stage.path, memory=SHARD_BYTES, own=shards
        )
        return [part for parts in copied for part in parts]
    with stage.job.meter.step("Importing rows", 0, 1) as advance:
        parts = next(_copy_shard([0], stage.store, stage.path, source.batches))
        advance(1)
    return parts


def _copy_shard(
    numbers: Sequence[int], store: Store, path: str, shard: Callable[[], Iterator[Block]]
) -> Iterator[list[Part]]:
    batches = enumerate(shard())
    yield [part for i, batch in batches for part in store_batch(store, f"{path}/{numbers[0]}-{i}", batch)]


def _copy_dask(job: Job, X: Any) -> Rows:
    import dask

    columns = [str(name) for name in X.columns] if hasattr(X, "columns") else None
    X = X.to_dask_array() if columns else X
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise InputError(f"Rows must be a 2-D array of real numbers, not a {X.ndim}-D array of {X.dtype}.")
    blocks = (X if X.numblocks[1] == 1 else X.rechunk({1: -1})).to_delayed().ravel()
    path = job.passing().next_path()
    writes = [dask.delayed(store_batch)(job.disk, f"{path}/{i}", block) for i, block in enumerate(blocks)]
    with job.meter.step("Importing rows", 0, 1) as advance:
        stored = dask.compute(*writes)
        advance(1)
    return CopiedRows([part for parts in stored for part in parts], columns)


def plan(job: Job, data: Dataset, needs: Needs, *, once: bool = False) -> Plan:
    """Plan a job. Unless it passes over the rows just `once`, a small input is held in memory."""
    m = data.shape[0]
    copied = data.rows.in_memory and not job.runner.in_process
    needs += Needs(task=data.pass_bytes(data.row_bytes), stored=copied * m * data.row_bytes)
    input_bytes = (1 + data.sparse) * m * data.row_bytes if not once and not data.rows.in_memory else 0
    return job.plan(needs, input_bytes, resumable=not once and m * max(data.width, 256) > LONG_JOB_VALUES)


def placed(job: Job, data: Dataset) -> Dataset:
    """The same rows where this job's tasks can read them."""
    if job.runner.in_process or not data.rows.in_memory:
        return data
    path, parts = job.passing().next_path(), []
    for rows in slices(data.shape[0], data.block_rows):
        parts += store_batch(job.disk, f"{path}/{rows.start}", data.rows.read(rows.start, rows.stop))
    return replace(data, rows=CopiedRows(parts, data.rows.columns))


def surveyed(job: Job, data: Dataset) -> Dataset:
    """Read every row once, to check it and to learn what identifies and scales the data."""
    data, stage = placed(job, data), job.passing()
    held: Any = None
    if job.small and not data.rows.in_memory:
        held = [None] * data.n_blocks if data.sparse else np.empty(data.shape, data.block_dtype)
    names, dtypes = [], {"uint8"}
    total: Moments | None = None
    for name, dtype, block_moments in data.map(
        stage, "Checking rows", _look, held, data.block_rows, per_row=data.row_bytes
    ):
        names.append(name)
        dtypes.add(dtype)
        total = block_moments if total is None else total + block_moments
    stage.discard_scratch()
    assert total is not None
    m = data.shape[0]
    mean: Array = dense(total.total)[0] / m
    spread = float(np.sqrt(max(total.scatter, 0) / m))
    fingerprint = records.fingerprint((data.shape, names))
    survey = Survey(fingerprint, np.result_type(*dtypes).name, mean, spread, total.fence)
    if held is not None:
        data = replace(
            data, rows=ArrayRows(stack(held) if isinstance(held, list) else held, data.rows.columns)
        )
    return replace(data, survey=survey)


def _look(start: int, block: Block, held: Any, block_rows: int) -> tuple[str, str, Moments]:
    if held is not None:
        held[start // block_rows if isinstance(held, list) else slice(start, start + len(block))] = block
    dtype = narrowest_dtype(block)
    block = block.astype(dtype, copy=False)
    return records.fingerprint(block), dtype, Moments.of(block)
