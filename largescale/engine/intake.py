"""From whatever the user gave to a dataset that every task can read."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from largescale.blocks import Array, Block, dense, slices, stack
from largescale.engine.dataset import Checksums, Dataset, Survey
from largescale.engine.importing import imported
from largescale.engine.job import Job
from largescale.engine.plan import Needs, Plan
from largescale.engine.progress import watcher
from largescale.errors import InputError
from largescale.io.alignment import aligned, places_by_name, places_by_order, respelt
from largescale.io.failures import retried
from largescale.io.formats import open_rows
from largescale.io.formats.choice import reasons
from largescale.io.formats.matrix import listing
from largescale.io.formats.table import CellCounts, Table
from largescale.io.restating import KnownTargets
from largescale.io.rows import ArrayRows, BlankRows, Rows, Source
from largescale.io.schema import FeatureRows, Schema, features_of
from largescale.io.schema_fit import fit_schema
from largescale.linalg.moments import Moments, narrowest_dtype
from largescale.store import records
from largescale.store.copies import CopiedRows, store_batch

#: Nobody needs a warning that such columns are not features.
NO_LOSS = ("empty", "the same in every row", "beside the vectors")
MOST_ROWS = 2**31 - 1
#: A job over more values than this keeps its scratch in the work folder, where it can resume.
LONG_JOB_VALUES = 1 << 26


@dataclass(frozen=True)
class Intake:
    """The features of an input, and how they came from its columns."""

    data: Dataset
    schema: Schema | None
    left_out: dict[str, str]
    #: The number of empty cells, by place among the schema's columns.
    gaps: dict[int, int]

    @classmethod
    def of(cls, source: Any, rows: Rows, tally: CellCounts, targets: KnownTargets | None = None) -> "Intake":
        """Fit a schema to what `read` gave."""
        if not isinstance(source, Source):
            return cls(Dataset(rows), None, {}, {})
        schema, places, left_out = retried(fit_schema, source, rows, tally, targets)
        gaps = {i: tally.gaps[j] for i, j in enumerate(places) if j in tally.gaps}
        return cls(
            Dataset(features_of(rows, places, schema, bool(gaps)) if schema else rows), schema, left_out, gaps
        )

    def warn(self) -> None:
        if doubtful := {name: why for name, why in self.left_out.items() if why not in NO_LOSS}:
            warnings.warn(
                f"Left out of the features: {reasons(doubtful)}. To settle it, use --id-column, "
                "--drop-columns or --columns.",
                stacklevel=3,
            )


def _opened(X: Any) -> Any:
    return X if hasattr(X, "__dask_graph__") and not hasattr(X, "columns") else open_rows(X)


def read(job: Job, X: Any, width: int = 0) -> tuple[Any, Rows, CellCounts]:
    """The opened input, its rows before any schema, and what reading them found."""
    rows, tally = imported(job, source := _opened(X), width)
    if rows.shape[0] > MOST_ROWS:
        raise InputError(f"The input has {rows.shape[0]:,} rows; the limit is {MOST_ROWS:,}.")
    return source, rows, tally


def blank_rows(rows: Rows, features: Rows | None = None, gaps: Collection[int] = ()) -> BlankRows | None:
    """The rows that the input does not hold, or whose `features` all lie in its columns' `gaps`."""
    find = rows.blank
    if isinstance(features, FeatureRows) and set(features.places.tolist()) <= set(gaps):
        find = features.empty
    if (blank := retried(find)) is not None:
        warnings.warn(blank.message, stacklevel=3)
    return blank


def readable(job: Job, X: Any, width: int = 0) -> Dataset:
    """The features of an input without labels. A stream of sparse rows is at least `width` wide."""
    source, rows, tally = read(job, X, width)
    blank_rows(rows)
    (found := Intake.of(source, rows, tally)).warn()
    return found.data


def as_fitted(job: Job, X: Any, schema: Schema | None, n_columns: int, model: str) -> Dataset:
    """New rows as the features of a model that was fitted on `n_columns` columns."""
    if not n_columns:
        raise InputError(f"{model} was fitted on a graph with no features, so it cannot label new rows.")
    source, places = _opened(X), None
    if isinstance(source, Table):
        source = aligned(source, schema)
    elif isinstance(source, Source):
        places = places_by_name(schema, source.columns)
    _, rows, tally = read(job, source, n_columns)
    by_column = isinstance(source, Table) and not source.selection.is_vector
    if places is None and schema is not None:
        places = list(range(rows.shape[1])) if by_column else places_by_order(schema, rows.shape[1])
    if schema is not None and schema.categories and not by_column:
        names = listing([schema.names[j] for j in schema.categories], 5)
        raise InputError(f"{model} was fitted on a table with categories in {names}, so it needs a table.")
    if (width := len(places) if places else rows.shape[1]) != n_columns:
        raise InputError(f"X has {width} features, but {model} is expecting {n_columns} features as input.")
    if schema is None or places is None:
        return Dataset(rows, blank=blank_rows(rows))
    _note_unseen(schema := respelt(schema, tally), tally)
    # Only a table has empty cells: NaN in an array is refused.
    schema = schema if by_column else replace(schema, medians=None)
    features = features_of(rows, places, schema, bool(tally.gaps))
    return Dataset(features, blank=blank_rows(rows, features, tally.gaps))


def _note_unseen(schema: Schema, tally: CellCounts) -> None:
    for j, known in schema.categories.items():
        counts = tally.texts.get(j) or {}
        if others := sorted(counts.keys() - {*known, *schema.spellings[j]}, key=lambda text: -counts[text]):
            watcher().note(
                f"{sum(counts[text] for text in others):,} rows have a category of {schema.names[j]!r} "
                f"that was rare or absent in the fit, and go by their other columns: {listing(others, 5)}."
            )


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
    names, dtypes = [], []
    total: Moments | None = None
    for name, dtype, block_moments in data.map(
        stage, "Checking rows", _look, held, data.block_rows, per_row=data.row_bytes
    ):
        names.append(name)
        dtypes.append(dtype)
        total = block_moments if total is None else total + block_moments
    stage.discard_scratch()
    assert total is not None
    m = data.shape[0]
    mean: Array = dense(total.total)[0] / m
    spread = float(np.sqrt(max(total.scatter, 0) / m))
    fingerprint = records.fingerprint((data.shape, names))
    survey = Survey(fingerprint, np.result_type(*set(dtypes)).name, mean, spread, total.fence)
    if held is not None:
        data = replace(
            data, rows=ArrayRows(stack(held) if isinstance(held, list) else held, data.rows.columns)
        )
    watched = not (data.rows.in_memory or data.rows.is_copy)
    return replace(data, survey=survey, checksums=Checksums.of(data, names, dtypes) if watched else None)


def _look(start: int, block: Block, held: Any, block_rows: int) -> tuple[str, str, Moments]:
    if held is not None:
        held[start // block_rows if isinstance(held, list) else slice(start, start + len(block))] = block
    dtype = narrowest_dtype(block)
    block = block.astype(dtype, copy=False)
    return records.fingerprint(block), dtype, Moments.of(block)
