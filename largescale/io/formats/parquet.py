"""Parquet files and folders of them."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from largescale.blocks import Array, slices
from largescale.io.formats.arrow import Layout, column_values
from largescale.io.formats.columns import COLUMN_BATCH, Columns, Tabular
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import batch_rows, check_matrix
from largescale.io.formats.npy import Header
from largescale.io.rows import RowStream

#: Each column being read holds about three pages: its dictionary, stored and decoded, and some values.
PAGE_BYTES = 1 << 20
#: Columns are read side by side only while a page of each comes to less than this.
SIDE_BY_SIDE_BYTES = 12 << 20
#: Row groups go together into shards of about this many values.
SHARD_VALUES = 1 << 24


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    # With a buffer and no read-ahead, a column is read page by page, not a whole row group at once.
    with location.reading("Parquet"):
        source = location.address if location.is_local else location.open()
        file = pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
        try:
            yield file
        finally:
            file.close(force=True)


def _column(files: Sequence[Location], name: str) -> Iterator[Array]:
    for location in files:
        with _opened(location) as file:
            for batch in file.iter_batches(COLUMN_BATCH, columns=[name], use_threads=False):
                yield column_values(batch.column(name))


def open_columns(files: Sequence[Location]) -> Columns:
    with _opened(files[0]) as file:
        return {name: partial(_column, files, name) for name in file.schema_arrow.names}


@dataclass(frozen=True)
class Shard:
    """Some row groups of one file."""

    location: Location
    groups: list[int]
    #: Where its rows start among those of all the files.
    first_row: int
    layout: Layout
    dtype: np.dtype[Any]

    def __call__(self) -> Iterator[Array]:
        first_row, fields, size = self.first_row, self.layout.fields, batch_rows(self.layout.width * 8)
        with _opened(self.location) as file:
            lengths = [file.metadata.row_group(group).num_rows for group in self.groups]
            if len(fields) * min(max(lengths) * self.dtype.itemsize, PAGE_BYTES) > SIDE_BY_SIDE_BYTES:
                for group, length in zip(self.groups, lengths, strict=True):
                    yield from self._through_disk(file, group, size, first_row)
                    first_row += length
                return
            for batch in file.iter_batches(size, self.groups, fields, use_threads=False):
                yield self.layout.block(batch, self.dtype, first_row)
                first_row += len(batch)

    def _through_disk(self, file: Any, group: int, size: int, first_row: int) -> Iterator[Array]:
        """A row group decoded one column at a time into a temporary file, and read back by rows."""
        n_rows, fields = file.metadata.row_group(group).num_rows, self.layout.fields
        with tempfile.TemporaryFile() as spool:
            for field in fields:
                row = first_row
                for batch in file.iter_batches(COLUMN_BATCH, [group], [field], use_threads=False):
                    spool.write(self.layout.numbers(batch, field, self.dtype, row).data)
                    row += len(batch)
            header = Header((n_rows, len(fields)), fortran=True, dtype=self.dtype, offset=0)
            yield from (header.rows(spool, part.start, part.stop) for part in slices(n_rows, size))


class ParquetStream(Tabular, RowStream):
    def __init__(self, files: Sequence[Location], key: str | None, exclude: Sequence[str]) -> None:
        self.files = files
        self.name = files[0].name if len(files) == 1 else f"{files[0]} and the files after it"
        kinds: set[np.dtype[Any]] = set()
        #: For each file, the number of rows in each row group.
        self.lengths: list[list[int]] = []
        for location in files:
            with _opened(location) as file:
                if not kinds:
                    self.layout = Layout(self.name, file.schema_arrow, key, exclude)
                kinds.add(self.layout.dtype(location, file.schema_arrow))
                metadata = file.metadata
                self.lengths.append([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)])
        shape = sum(map(sum, self.lengths)), len(self.layout.fields)
        self.dtype = check_matrix(self.name, shape, np.result_type(*kinds))
        self.columns = None if self.layout.is_list else self.layout.fields
        self.signature = repr(([file.stamp() for file in files], self.layout.fields))

    def shards(self) -> list[Any]:
        shards, first_row = [], 0
        for location, lengths in zip(self.files, self.lengths, strict=True):
            if not self.layout.width and any(lengths):
                with _opened(location) as file:
                    self.layout.block(next(file.iter_batches(1, columns=self.layout.fields)), self.dtype, 0)
            starts = np.cumsum([0, *lengths]).tolist()
            parts = {i: starts[i] * self.layout.width // SHARD_VALUES for i, n in enumerate(lengths) if n}
            for _, run in groupby(parts, parts.get):
                groups = list(run)
                shards.append(Shard(location, groups, first_row + starts[groups[0]], self.layout, self.dtype))
            first_row += starts[-1]
        return shards

    def batches(self) -> Iterator[Array]:
        return (batch for shard in self.shards() for batch in shard())

    def named_columns(self) -> Columns:
        return open_columns(self.files)


def open_files(files: Sequence[Location], key: str | None, exclude: Sequence[str]) -> RowStream:
    return ParquetStream(files, key, exclude)
