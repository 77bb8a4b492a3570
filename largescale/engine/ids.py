"""The rows' ids, as a stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.engine.job import Job
from largescale.engine.stage import Stage
from largescale.errors import DamagedStoreError, InputError
from largescale.io.data import Data
from largescale.io.failures import retried
from largescale.io.formats.columns import COLUMN_BATCH
from largescale.io.rows import RowStream
from largescale.store import records, runs
from largescale.store.stores import Column


@dataclass(frozen=True)
class StoredIds:
    """The rows' ids, kept with a run or a graph. Each column holds one batch as a record."""

    name: str
    batches: list[Column]
    #: Whether the user named them. Otherwise they are the data's own index, or a column called like ids.
    declared: bool = True

    def __call__(self) -> Iterator[Array]:
        return (records.decode(column[0].data) for column in self.batches)


def store_ids(job: Job, data: Data) -> StoredIds | None:
    if (ids := data.ids) is None or (name := data.id_column) is None:
        return None

    def build(stage: Stage) -> StoredIds:
        columns = []
        for number, batch in enumerate(_bounded(ids())):
            encoded = np.frombuffer(b"".join(records.encode(batch)), np.uint8)
            columns.append(stage.column(str(number), encoded.shape, np.uint8, len(encoded)))
            columns[-1].write(0, encoded)
        return StoredIds(name, columns, data.ids_declared)

    # A stream's signature spares reading it twice.
    content: Any = (
        data.source.signature if isinstance(data.source, RowStream) and not data.source.in_memory else None
    )
    content = content or retried(lambda: [records.fingerprint(batch) for batch in _bounded(ids())])
    return job.stage("ids", (name, data.ids_declared, content), build)


def _bounded(batches: Iterator[Array]) -> Iterator[Array]:
    return (batch[part] for batch in batches for part in slices(len(batch), COLUMN_BATCH))


def remembered_id(run: runs.Location) -> str | None:
    """The id column that a run or a saved graph was told of, if there is one at this path."""
    try:
        kind, saved = runs.read(run)
    except (InputError, DamagedStoreError):
        return None
    holder = saved if kind == "graph" else saved.fitted.training
    return holder.ids.name if holder and holder.ids and holder.ids.declared else None
