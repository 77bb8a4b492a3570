"""Parquet files and folders of them."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from largescale.blocks import Array, slices
from largescale.storage.formats.arrow import Layout, column_values
from largescale.storage.formats.columns import COLUMN_BATCH, Columns, Tabular
from largescale.storage.formats.location import Location
from largescale.storage.formats.matrix import batch_rows, check_matrix
from largescale.storage.formats.npy import Header
from largescale.storage.rows import RowStream

#: Each column being read holds about three pages: its dictionary, stored and decoded, and some values.
PAGE_BYTES = 1 << 20
#: Columns are read side by side only while a page of each comes to less than this.
SIDE_BY_SIDE_BYTES = 12 << 20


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


class ParquetStream(Tabular, RowStream):
    def __init__(self, files: Sequence[Location], key: str | None, exclude: Sequence[str]) -> None:
        self.files = files
        self.name = files[0].name if len(files) == 1 else f"{files[0]} and the files after it"
        kinds: set[np.dtype[Any]] = set()
        n_rows = 0
        for location in files:
            with _opened(location) as file:
                if not kinds:
                    self.layout = Layout(self.name, file.schema_arrow, key, exclude)
                kinds.add(self.layout.dtype(location, file.schema_arrow))
                n_rows += file.metadata.num_rows
        self.dtype = check_matrix(self.name, (n_rows, len(self.layout.fields)), np.result_type(*kinds))
        self.columns = None if self.layout.is_list else self.layout.fields
        self.signature = repr(([file.stamp() for file in files], self.layout.fields))

    def batches(self) -> Iterator[Array]:
        first_row, fields = 0, self.layout.fields
        for location in self.files:
            with _opened(location) as file:
                size, metadata = batch_rows(self._width(file) * 8), file.metadata
                longest = max(
                    (metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)), default=0
                )
                if len(fields) * min(longest * self.dtype.itemsize, PAGE_BYTES) > SIDE_BY_SIDE_BYTES:
                    for group in range(metadata.num_row_groups):
                        yield from self._through_disk(file, group, size, first_row)
                        first_row += metadata.row_group(group).num_rows
                    continue
                for batch in file.iter_batches(size, columns=fields, use_threads=False):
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

    def _width(self, file: Any) -> int:
        if not self.layout.width and file.metadata.num_rows:
            self.layout.block(next(file.iter_batches(1, columns=self.layout.fields)), self.dtype, 0)
        return self.layout.width

    def named_columns(self) -> Columns:
        return open_columns(self.files)


def open_files(files: Sequence[Location], key: str | None, exclude: Sequence[str]) -> RowStream:
    return ParquetStream(files, key, exclude)
