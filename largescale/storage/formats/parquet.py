"""Parquet files and folders of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from largescale.blocks import Array
from largescale.storage.formats.arrow import Layout, column_values
from largescale.storage.formats.columns import COLUMN_BATCH, Columns, Tabular
from largescale.storage.formats.location import Location
from largescale.storage.formats.matrix import batch_rows, check_matrix
from largescale.storage.rows import RowStream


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
        first_row = 0
        for location in self.files:
            with _opened(location) as file:
                size = batch_rows(self._width(file) * 8)
                for batch in file.iter_batches(size, columns=self.layout.fields, use_threads=False):
                    yield self.layout.block(batch, self.dtype, first_row)
                    first_row += len(batch)

    def _width(self, file: Any) -> int:
        if not self.layout.width and file.metadata.num_rows:
            self.layout.block(next(file.iter_batches(1, columns=self.layout.fields)), self.dtype, 0)
        return self.layout.width

    def named_columns(self) -> Columns:
        return open_columns(self.files)


def open_files(files: Sequence[Location], key: str | None, exclude: Sequence[str]) -> RowStream:
    return ParquetStream(files, key, exclude)
