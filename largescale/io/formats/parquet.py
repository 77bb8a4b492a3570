"""Parquet files, and folders of them with their partition columns."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from largescale.blocks import Array, Block, slices
from largescale.errors import InputError
from largescale.io.formats.arrow import Decoder, column_values, index_names, kind_of, number_dtype
from largescale.io.formats.choice import Kind
from largescale.io.formats.columns import COLUMN_BATCH, Columns
from largescale.io.formats.folders import Shards
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import batch_rows, check_matrix, listing
from largescale.io.formats.npy import Header
from largescale.io.formats.table import CellCounts, Table

#: Each column being read holds about three pages: its dictionary, stored and decoded, and some values.
PAGE_BYTES = 1 << 20
#: Columns are read side by side only while a page of each comes to less than this.
SIDE_BY_SIDE_BYTES = 12 << 20
#: Row groups go together into shards of about this many values.
SHARD_VALUES = 1 << 24
#: Cells of text may be long, so fewer are read at once.
TEXT_BATCH = 1 << 13


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    # With a buffer and no read-ahead, a column is read page by page, not a whole row group at once.
    with location.reading("Parquet"):
        source = location.address if location.is_local else location.fs.open(location.path, cache_type="none")
        file = pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
        try:
            yield file
        finally:
            file.close(force=True)


@dataclass(frozen=True)
class Member:
    """One file of a table."""

    location: Location
    #: The values that its folders give to all its rows, as label=NK/ does.
    partition: dict[str, Any]

    def batches(self, file: Any, size: int, groups: Any, names: Sequence[str]) -> Iterator[list[Any]]:
        """The named columns. One that this file lacks is empty here, unless its folders fill it."""
        stored = set(file.schema_arrow.names)
        for batch in file.iter_batches(size, groups, [n for n in names if n in stored], use_threads=False):
            yield [batch[n] if n in stored else pa.repeat(self.partition.get(n), len(batch)) for n in names]


def _members(files: Shards) -> list[Member]:
    paths = [file.public.removeprefix(files.root) for file in files]
    if not any("=" in path.rpartition("/")[0] for path in paths):
        return [Member(file, {}) for file in files]
    from pyarrow import dataset

    # The folders' names are typed together, as pyarrow's datasets do: year=2024 is a number if all years are.
    text = dataset.HivePartitioning(pa.schema([(key, pa.string()) for key in _keys(paths)]))
    table = pa.Table.from_pylist(
        [dataset.get_partition_keys(text.parse(path)) for path in paths], text.schema
    )
    columns = {name: _whole_if_all(table[name]).to_pylist() for name in table.column_names}
    return [
        Member(file, {name: values[i] for name, values in columns.items()}) for i, file in enumerate(files)
    ]


def _keys(paths: Sequence[str]) -> list[str]:
    folders = (folder for path in paths for folder in path.split("/")[:-1])
    return list(dict.fromkeys(folder.partition("=")[0] for folder in folders if "=" in folder))


def _whole_if_all(texts: Any) -> Any:
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts


class ParquetTable(Table):
    def __init__(self, files: Shards) -> None:
        self.watch(partial(_stamps, list(files)))
        self.name = files[0].name if len(files) == 1 else f"{files[0]} and the files after it"
        self.members = _members(files)
        #: For each file, the number of rows in each row group.
        self.lengths: list[list[int]] = []
        #: For each column, its types in the various files.
        self.types: dict[str, dict[Any, Member]] = {}
        for member in self.members:
            with _opened(member.location) as file:
                metadata, schema = file.metadata, file.schema_arrow
                self.lengths.append([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)])
            if len(set(schema.names)) < len(schema.names):
                raise InputError(f"{member.location} has two columns of one name: {listing(schema.names)}.")
            self.index = [*self.index, *(name for name in index_names(schema) if name not in self.index)]
            given = {name: pa.scalar(value).type for name, value in member.partition.items()}
            own = dict(zip(schema.names, schema.types, strict=True))
            for name, kind in (own | given | own).items():
                types = self.types.setdefault(name, {})
                if metadata.num_rows:
                    types.setdefault(kind, member)
        self.names = list(self.types)

    def _kind(self, name: str) -> Kind:
        for kind, member in self.types[name].items():
            if not pa.types.is_null(kind):
                return kind_of(kind, partial(self._head, member, name))
        return Kind.NUMBER

    def _head(self, member: Member, name: str) -> Any:
        with _opened(member.location) as file:
            return next(member.batches(file, 1024, None, [name]))[0]

    def judge_columns(self) -> "ParquetTable":
        check_matrix(self.name, (sum(map(sum, self.lengths)), len(self.names)), np.dtype(float))
        self.kinds = list(map(self._kind, self.names))
        return self

    def shards(self) -> list[Any]:
        shards, first_row, decoder = [], 0, Decoder(self)
        dtypes = [
            number_dtype(kind) or np.dtype(float) for name in decoder.names for kind in self.types[name]
        ]
        dtype = np.result_type(*set(dtypes), *[float] * (Kind.TEXT in self.selection.kinds))
        for member, lengths in zip(self.members, self.lengths, strict=True):
            if self.selection.is_vector and not decoder.vectors.width and any(lengths):
                with _opened(member.location) as file:
                    decoder.block(next(member.batches(file, 1, None, decoder.names)), 0, CellCounts())
            starts, width = np.cumsum([0, *lengths]).tolist(), decoder.vectors.width or len(decoder.names)
            parts = {i: starts[i] * width // SHARD_VALUES for i, n in enumerate(lengths) if n}
            for _, run in groupby(parts, parts.get):
                groups = list(run)
                shards.append(Shard(member, groups, first_row + starts[groups[0]], decoder, dtype))
            first_row += starts[-1]
        return shards

    def read(self, tally: CellCounts) -> Iterator[Block]:
        return (batch for shard in self.shards() for batch in shard(tally))

    def _column(self, name: str) -> Iterator[Array]:
        size = (
            COLUMN_BATCH if all(number_dtype(kind) is not None for kind in self.types[name]) else TEXT_BATCH
        )
        for member in self.members:
            with _opened(member.location) as file:
                yield from (column_values(cells) for (cells,) in member.batches(file, size, None, [name]))

    def named_columns(self) -> Columns:
        return {name: partial(self._column, name) for name in self.names}


def _stamps(files: Sequence[Location]) -> str:
    return repr([file.stamp() for file in files])


@dataclass(frozen=True)
class Shard:
    """Some row groups of one file."""

    member: Member
    groups: list[int]
    #: Where its rows start among those of all the files.
    first_row: int
    decoder: Decoder
    #: Holds every selected column, if no cell is empty.
    dtype: np.dtype[Any]

    def __call__(self, tally: CellCounts) -> Iterator[Block]:
        first_row, names, vectors = self.first_row, self.decoder.names, self.decoder.vectors
        size = 1024 if vectors.sparse else batch_rows(8 * (vectors.width or len(names)))
        size = min(size, 4 * TEXT_BATCH) if Kind.TEXT in self.decoder.selection.kinds else size
        with _opened(self.member.location) as file:
            held = {*file.schema_arrow.names, *self.member.partition}
            if 2 * len(lacking := [name for name in names if name not in held]) > len(names):
                raise InputError(
                    f"{self.member.location} lacks the columns {listing(lacking)} of the files beside it, "
                    "so it seems to be another table. Pick files with a pattern such as 'part-*.parquet'."
                )
            lengths = [file.metadata.row_group(group).num_rows for group in self.groups]
            if len(names) * min(max(lengths) * self.dtype.itemsize, PAGE_BYTES) > SIDE_BY_SIDE_BYTES and (
                not vectors.width
            ):
                for group, length in zip(self.groups, lengths, strict=True):
                    yield from self._through_disk(file, group, size, first_row, tally)
                    first_row += length
                return
            for columns in self.member.batches(file, size, self.groups, names):
                yield self.decoder.block(columns, first_row, tally)
                first_row += len(columns[0])

    def _through_disk(
        self, file: Any, group: int, size: int, first_row: int, tally: CellCounts
    ) -> Iterator[Array]:
        """A row group decoded one column at a time into a temporary file, and read back by rows."""
        shape = file.metadata.row_group(group).num_rows, len(self.decoder.names)
        header = Header(shape, fortran=True, dtype=np.promote_types(self.dtype, np.float32), offset=0)
        with tempfile.TemporaryFile() as spool:
            for place, name in enumerate(self.decoder.names):
                row = first_row
                for (cells,) in self.member.batches(file, COLUMN_BATCH, [group], [name]):
                    spool.write(
                        self.decoder.column(place, cells, row, tally).astype(header.dtype, copy=False).data
                    )
                    row += len(cells)
            for part in slices(shape[0], size):
                block = header.rows(spool, part.start, part.stop)
                yield block if tally.count_gaps(block) else block.astype(self.dtype, copy=False)


def open_columns(files: Shards) -> Columns:
    return ParquetTable(files).named_columns()


def open_files(files: Shards, key: str | None, declared: Sequence[str]) -> Table:
    return ParquetTable(files).judge_columns()
