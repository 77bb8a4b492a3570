"""Input that can only be read from the top, or is a dask graph, copied once to where tasks can read it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from largescale.blocks import Block, stack
from largescale.engine.job import Job
from largescale.engine.progress import watcher
from largescale.engine.stage import Stage
from largescale.errors import InputError, StorageError
from largescale.io.formats.table import CellCounts, Table
from largescale.io.rows import ArrayRows, Rows, RowStream
from largescale.store.copies import CopiedRows, Part, store_batch
from largescale.store.stores import Store

#: The peak of importing one shard of a stream.
SHARD_BYTES = 1.2e8
Copy = tuple[list[Part], CellCounts]


def imported(job: Job, source: Any, width: int = 0) -> tuple[Rows, CellCounts]:
    """The rows of an opened source or a dask array, and what reading a table found.

    A stream of sparse rows does not state its width, so it is taken to be at least `width`.
    """
    if isinstance(source, Rows):
        return source, CellCounts()
    if isinstance(source, Table) and source.in_memory:
        return ArrayRows(stack(list(source.read(tally := CellCounts())))), tally
    if isinstance(source, RowStream) and not hasattr(source, "partition_reader"):
        parts, tally = job.stage("rows", source.signature, lambda stage: _copy_stream(stage, source))
    else:
        parts, tally = _copy_dask(job, source)
    return CopiedRows(parts, None, 0 if isinstance(source, Table) else width), tally


def _copy_stream(stage: Stage, source: RowStream) -> Copy:
    watcher().note("Importing the rows.")
    try:
        copy = _copy_shards(stage, source) or _copy_in_order(stage, source)
    except InputError:
        _check_unchanged(stage, source)  # A file that is being written looks like a bad one.
        raise
    _check_unchanged(stage, source)
    return copy


def _check_unchanged(stage: Stage, source: RowStream) -> None:
    try:
        source.check_unchanged()
    except StorageError:
        stage.discard_scratch()
        stage.store.remove(stage.path)
        raise


def _copy_shards(stage: Stage, source: RowStream) -> Copy | None:
    if stage.job.dry or not (shards := source.shards()):
        return None
    numbers, path = [[number] for number in range(len(shards))], f"{stage.path}/shard"
    try:
        copies = stage.map_groups(
            "Importing rows", _copy_shard, numbers, stage.store, path, memory=SHARD_BYTES, own=shards
        )
    except InputError:
        if not source.shards_may_mislead:
            raise
        stage.discard_scratch()
        stage.store.remove(stage.path)
        return None
    return _joined(copies)


def _copy_in_order(stage: Stage, source: RowStream) -> Copy:
    read = source.read if isinstance(source, Table) else lambda _: source.batches()
    with stage.job.meter.step("Importing rows", 0, 1) as advance:
        copy = _copy(stage.store, f"{stage.path}/0", read)
        advance(1)
    return copy


def _copy_shard(numbers: Sequence[int], store: Store, path: str, shard: Any) -> Iterator[Copy]:
    yield _copy(store, f"{path}{numbers[0]}", shard)


def _copy(store: Store, path: str, read: Callable[..., Iterator[Block]], *arguments: Any) -> Copy:
    batches = enumerate(read(*arguments, tally := CellCounts()))
    return [part for i, batch in batches for part in store_batch(store, f"{path}-{i}", batch)], tally


def _joined(copies: Iterable[Copy]) -> Copy:
    parts, total = [], CellCounts()
    for more, tally in copies:
        parts += more
        total.add(tally)
    return parts, total


def _whole(block: Block, _: CellCounts) -> Iterator[Block]:
    yield block


def _copy_dask(job: Job, source: Any) -> Copy:
    import dask

    if isinstance(source, Table):
        read, pieces = source.partition_reader(), source.frame.to_delayed()  # type: ignore[attr-defined]
    elif source.ndim != 2 or source.dtype.kind not in "biuf":
        raise InputError(
            f"Rows must be a 2-D array of real numbers, not a {source.ndim}-D array of {source.dtype}."
        )
    else:
        rows = source if source.numblocks[1] == 1 else source.rechunk({1: -1})
        read, pieces = _whole, rows.to_delayed().ravel()
    path = job.passing().next_path()
    writes = [dask.delayed(_copy)(job.disk, f"{path}/{i}", read, piece) for i, piece in enumerate(pieces)]
    with job.meter.step("Importing rows", 0, 1) as advance:
        copies = dask.compute(*writes)
        advance(1)
    return _joined(copies)
