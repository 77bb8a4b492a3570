"""The rows' ids, as a stage."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.engine.job import Job
from largescale.engine.stage import Stage
from largescale.io.data import Data
from largescale.store import records
from largescale.store.stores import Column


@dataclass(frozen=True)
class StoredIds:
    """The rows' ids, kept with a run or a graph. Each column holds one batch as a record."""

    name: str
    batches: list[Column]

    def __call__(self) -> Iterator[Array]:
        return (records.decode(column[0].data) for column in self.batches)


def store_ids(job: Job, data: Data) -> StoredIds | None:
    if (ids := data.ids) is None or (name := data.id_column) is None:
        return None

    def build(stage: Stage) -> StoredIds:
        columns = []
        for number, batch in enumerate(ids()):
            encoded = np.frombuffer(b"".join(records.encode(batch)), np.uint8)
            columns.append(stage.column(str(number), encoded.shape, np.uint8, len(encoded)))
            columns[-1].write(0, encoded)
        return StoredIds(name, columns)

    return job.stage("ids", (name, [records.fingerprint(batch) for batch in ids()]), build)
