"""Input that tasks cannot read where it is, copied into a store as it comes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Block, slices, stack
from largescale.errors import InputError
from largescale.io.rows import Rows
from largescale.store.stores import Column, Store

PART_BYTES = 1 << 24
#: A dense part is one column. A sparse one is its width and three columns.
Part = Any


def store_batch(store: Store, path: str, batch: Block) -> list[Part]:
    def column(name: str, values: Any) -> Column:
        made = store.column(f"{path}-{name}", values.shape, values.dtype, len(values))
        made.write(0, values)
        return made

    def part(name: int, rows: Block) -> Part:
        if not sparse.issparse(rows):
            return column(str(name), rows.view(np.uint8) if rows.dtype == bool else rows)
        # A column cannot be empty, so each gets one spare entry.
        arrays = (
            np.append(rows.data, 0).astype(np.result_type(rows.dtype, np.float32)),
            np.append(rows.indices, 0),
        )
        return rows.shape[1], *(
            column(f"{name}-{i}", values) for i, values in enumerate((*arrays, rows.indptr))
        )

    batch = sparse.csr_array(batch) if sparse.issparse(batch) else np.asarray(batch)
    size = max(PART_BYTES * batch.shape[0] // max(batch.size * batch.dtype.itemsize, 1), 1)
    return [part(rows.start, batch[rows]) for rows in slices(batch.shape[0], size)]


class CopiedRows(Rows):
    is_copy = True

    def __init__(self, parts: Sequence[Part], columns: list[str] | None, least_width: int = 0) -> None:
        if not parts:
            raise InputError("The input has no rows.")
        self.parts, self.columns, self.sparse = parts, columns, isinstance(parts[0], tuple)
        counts = [part[3].shape[0] - 1 if self.sparse else part.shape[0] for part in parts]
        self.starts, self.chunk_rows = np.r_[0, np.cumsum(counts)], max(counts)
        self.shape = (
            sum(counts),
            max(least_width, *(part[0] for part in parts)) if self.sparse else parts[0].shape[1],
        )
        self.dtype = np.result_type(*{(part[1] if self.sparse else part).dtype for part in parts})
        self.nnz = sum(part[1].shape[0] - 1 for part in parts) if self.sparse else 0

    def _part(self, number: int) -> Block:
        if not self.sparse:
            return self.parts[number][0]
        data, indices, starts = (column[0] for column in self.parts[number][1:])
        return sparse.csr_array((data[:-1], indices[:-1], starts), shape=(len(starts) - 1, self.shape[1]))

    def read(self, start: int, stop: int) -> Block:
        first, last = np.searchsorted(self.starts, (start, stop - 1), side="right") - 1
        offsets = zip(range(first, last + 1), self.starts[first:], strict=False)
        rows = stack([self._part(i)[max(start - offset, 0) : stop - offset] for i, offset in offsets])
        return rows.astype(self.dtype, copy=False)
