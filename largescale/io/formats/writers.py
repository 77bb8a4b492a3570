"""The encodings of a result table."""

import csv
import io
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from largescale.blocks import Array, slices
from largescale.errors import ResourceError
from largescale.io.formats.formulas import FORMULA, NEGATIVE_NUMBER, guarded
from largescale.io.formats.matrix import batch_rows

#: The cells in one piece, which becomes a Parquet row group. Wide tables get LEAST_PIECE_ROWS all the same.
PIECE_CELLS = 1 << 20
LEAST_PIECE_ROWS = 4096
#: A piece of long text or of thousands of columns ends early, at this size.
PIECE_BYTES = 1 << 24
#: The rows in a zarr chunk of text, whose length is not known in advance.
TEXT_CHUNK_ROWS = 1 << 14
#: What Parquet's writer holds, until the end, for each column of each row group.
FOOTER_BYTES = 2000


def as_arrow(values: Any) -> Any:
    """A column of numbers, truth values, times or text. Whatever else a user's column holds becomes text."""
    if isinstance(values, pa.Array):
        return values
    values = np.asarray(values)
    if values.dtype.kind in "UT":  # Arrow takes Python strings faster than it transcodes numpy's.
        return pa.array(values.tolist(), pa.string())
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(
            values.astype(np.float32) if values.dtype == np.float16 else values, from_pandas=True
        )
        if (
            array.type in (pa.null(), pa.bool_(), pa.string())
            or _is_number(array.type)
            or _is_time(array.type)
        ):
            return array
    return pa.array(
        [None if value is None or value is np.nan else str(value) for value in values], pa.string()
    )


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_time(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def pieces(batches: Iterable[Mapping[str, Array]], n_rows: int) -> Iterator[Any]:
    """Arrow tables of one schema and of bounded size."""
    pending, schema, seen = None, None, 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            table = pa.table({name: as_arrow(values) for name, values in batch.items()})
            pending = (
                table if pending is None else pa.concat_tables([pending, table], promote_options="permissive")
            )
            seen += len(table)
        elif seen != n_rows or pending is None:
            raise ValueError(f"A table of {n_rows:,} rows was given {seen:,}, or no columns.")
        assert pending is not None
        size = max(LEAST_PIECE_ROWS, PIECE_CELLS // pending.num_columns)
        if pending.nbytes >= PIECE_BYTES:
            size = min(size, len(pending))
        while len(pending) >= size or (batch is None and (len(pending) or schema is None)):
            # A column with nothing in it so far is taken to be text.
            schema = schema or pa.schema(
                f.with_type(pa.string()) if f.type == pa.null() else f for f in pending.schema
            )
            yield pending.slice(0, size).cast(schema)
            pending = pending.slice(min(size, len(pending)))


def _for_spreadsheet(column: Any) -> tuple[Any, bool]:
    """The column as it is to be printed, and whether it needs quotes."""
    if column.type == pa.bool_():
        return pc.if_else(column, "True", "False"), False
    if column.type != pa.string():
        return column, False
    distinct = pc.unique(column)
    if pc.any(pc.match_substring_regex(distinct, FORMULA)).as_py():
        formula = pc.and_not(
            *(pc.match_substring_regex(column, pattern) for pattern in (FORMULA, NEGATIVE_NUMBER))
        )
        column = pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)
    # Spreadsheets split at semicolons and tabs too, which could start a cell with a formula.
    return column, bool(pc.any(pc.match_substring_regex(distinct, '[,;"\t\r\n]')).as_py())


def write_delimited(file: BinaryIO, tables: Iterator[Any], separator: str) -> None:
    from pyarrow.csv import WriteOptions, write_csv

    for i, table in enumerate(tables):
        if i == 0:
            header, names = io.StringIO(), table.column_names
            quoting: Any = csv.QUOTE_ALL if re.search("[;\t\r]", "".join(names)) else csv.QUOTE_MINIMAL
            csv.writer(header, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(
                map(guarded, names)
            )
            file.write(header.getvalue().encode())
        columns, quoted = zip(*map(_for_spreadsheet, table.columns), strict=True)
        style = "needed" if any(quoted) else "none"
        # Arrow holds the text of this many lines, twice.
        lines = int(np.clip(PIECE_CELLS // table.num_columns, 1, 8192))
        options = WriteOptions(
            include_header=False, batch_size=lines, delimiter=separator, quoting_style=style
        )
        write_csv(pa.table(list(columns), table.column_names), file, options)


def write_parquet(file: BinaryIO, tables: Iterator[Any], n_rows: int, room: float) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    if FOOTER_BYTES * first.num_columns * (n_rows // max(len(first), 1)) > room:
        raise ResourceError(
            f"The index of a Parquet file of {n_rows:,} rows and {first.num_columns:,} columns would "
            "pass the memory limit. Write .zarr or .csv, or raise memory_limit (--memory)."
        )
    with ParquetWriter(file, first.schema, write_page_checksum=True) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _filled(column: Any) -> Array:
    """Arrays have no empty cells: those become "", NaN, NaT or -1."""
    if column.null_count and not (pa.types.is_floating(column.type) or _is_time(column.type)):
        column = column.fill_null("") if column.type == pa.string() else column.cast(pa.int64()).fill_null(-1)
    return column.to_numpy()


def write_npy(file: BinaryIO, tables: Iterator[Any], n_rows: int) -> None:
    # The header states the longest name, which only the last piece settles.
    with tempfile.TemporaryFile() as spool:
        dtypes = []
        for table in tables:
            distinct = pc.unique(column := table.column(0))
            names = _filled(pa.chunked_array([distinct]))
            np.save(spool, names := names.astype(str) if names.dtype.kind == "O" else names)
            np.save(spool, pc.index_in(column, distinct).to_numpy())
            dtypes.append(names.dtype)
        dtype = np.result_type(*set(dtypes))
        np.lib.format.write_array_header_1_0(
            file, {"descr": dtype.str, "fortran_order": False, "shape": (int(n_rows),)}
        )
        spool.seek(0)
        for _ in dtypes:
            names, codes = np.load(spool).astype(dtype), np.load(spool)
            for part in slices(len(codes), batch_rows(dtype.itemsize)):
                file.write(names[codes[part]].tobytes())


def _array_name(column: str) -> str:
    """A class name may hold anything, so what a path or zarr would misread is percent-encoded."""
    unsafe = r'[\x00-\x1f/\\:*?"<>|%]|^\.|^_(?=_)|(?<=^zarr)\.(?=json$)'
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", column) or "%"


def write_zarr(folder: str, tables: Iterator[Any], n_rows: int, marker: str) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    first = next(tables)
    paths = {name: _array_name(name) for name in first.column_names}
    group = zarr.create_group(folder, zarr_format=3, attributes={marker: paths})
    arrays: dict[str, Any] = {}

    def create(path: str, dtype: Any) -> None:
        rows = max(min(len(first), TEXT_CHUNK_ROWS if dtype.kind == "O" else n_rows), 1)
        arrays[path] = group.create_array(
            path,
            shape=(int(n_rows),),
            chunks=(rows,),
            dtype=str if dtype.kind == "O" else dtype,
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            config={"write_empty_chunks": True},
            overwrite=True,
        )

    start = 0
    for table in itertools.chain([first], tables):
        for path, values in zip(paths.values(), map(_filled, table.columns), strict=True):
            if path not in arrays:
                create(path, values.dtype)
            elif arrays[path].dtype.kind in "bu" and values.dtype.kind == "i":  # Its first gap needs a -1.
                written = arrays[path][:start]
                create(path, values.dtype)
                arrays[path][:start] = written
            arrays[path][start : start + len(table)] = values
        start += len(table)
