"""Arrow columns as numbers. Every kind of table comes this way, and those in memory are opened here."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from largescale.blocks import Array, Block
from largescale.errors import InputError
from largescale.io.formats.choice import Kind
from largescale.io.formats.columns import Columns, with_gaps
from largescale.io.formats.matrix import batch_rows, check_matrix
from largescale.io.formats.table import CellCounts, Table, category_code
from largescale.io.formats.text_cells import NumberParser, kind_of_text
from largescale.io.formats.vector_cells import VectorReader, is_list, is_spark_vector
from largescale.io.labels import MISSING_WORDS

#: How many of a column's first filled cells tell what its text holds.
HEAD_CELLS = 250
#: Categories are told apart by this many characters, which bounds what is counted and stored.
CATEGORY_CHARS = 200


def number_dtype(kind: Any) -> np.dtype[Any] | None:
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return np.dtype(bool if pa.types.is_boolean(kind) else float)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.bit_width // 8}")
    return None


def is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def plain(cells: Any) -> Any:
    """One array, without a dictionary or an extension type around it."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    cells = getattr(cells, "storage", cells)
    if pa.types.is_dictionary(cells.type):
        cells = plain(cells.dictionary).take(cells.indices)
    return cells.cast(pa.large_string()) if str(cells.type) == "string_view" else cells


def _holds_numbers(kind: Any) -> bool:
    """Whether lists of numbers lie somewhere inside a nested type, or more floats than a place has."""
    inner = [kind.field(i).type for i in range(kind.num_fields)]
    if sum(map(pa.types.is_floating, inner)) > 3:
        return True
    return any(map(_holds_numbers, inner)) or (is_list(kind) and number_dtype(kind.value_type) is not None)


def kind_of(kind: Any, head: Callable[[], Any]) -> Kind:
    """What a column of some Arrow type holds. `head` gives its first cells, if they are needed."""
    kind = getattr(kind, "storage_type", kind)
    if number_dtype(kind) is not None:
        return Kind.NUMBER
    if is_spark_vector(kind) or (is_list(kind) and number_dtype(kind.value_type) is not None):
        return Kind.OTHER if is_list(kind) and pa.types.is_null(kind.value_type) else Kind.VECTOR
    if pa.types.is_temporal(kind):
        return Kind.TIME
    if pa.types.is_dictionary(kind) and not is_text(kind.value_type):
        return Kind.TEXT if number_dtype(kind.value_type) is not None else Kind.OTHER
    if is_text(kind) or pa.types.is_dictionary(kind) or "binary" in str(kind).partition("<")[0]:
        try:
            cells = plain(head().drop_null()[:HEAD_CELLS]).cast(pa.large_string())
        except pa.ArrowException:  # Sixteen bytes are a UUID.
            return Kind.FREE_TEXT if kind == pa.binary(16) else Kind.OPAQUE
        return kind_of_text(cells.to_pylist(), untyped=False) or Kind.TEXT
    return Kind.OPAQUE if _holds_numbers(kind) else Kind.OTHER


class Decoder:
    """Turns the selected columns of a table into blocks. It is all that a task needs of the table."""

    def __init__(self, table: Table) -> None:
        self.table, self.names, self.selection = table.name, table.selected_names, table.selection
        self.vectors, self.numbers = VectorReader(table.name, self.names[0]), NumberParser()

    def column(self, place: int, cells: Any, first_row: int, tally: CellCounts) -> Array:
        cells, name = plain(cells), self.names[place]
        try:
            if self.selection.kinds[place] == Kind.TEXT:
                return _category_codes(place, cells, tally)
            if is_text(cells.type):
                return self.numbers(cells, lambda row: (f"Row {first_row + row} of {self.table}", name))
        except pa.ArrowException:
            pass
        else:
            if (dtype := number_dtype(cells.type)) is not None:
                dtype = np.promote_types(dtype, np.float32) if cells.null_count else dtype
                return np.asarray(cells.to_numpy(zero_copy_only=False), dtype)
        raise InputError(
            f"Column {name!r} of {self.table} holds {cells.type}, not {self.selection.kinds[place]}."
        )

    def block(self, columns: Sequence[Any], first_row: int, tally: CellCounts) -> Block:
        """From the selected columns of some rows."""
        if self.selection.is_vector:
            return self.vectors(plain(columns[0]), first_row)
        decoded = [self.column(place, cells, first_row, tally) for place, cells in enumerate(columns)]
        tally.count_gaps(block := np.ascontiguousarray(np.array(decoded).T))
        return block


def _category_codes(place: int, cells: Any, tally: CellCounts) -> Array:
    coded = pc.dictionary_encode(cells.cast(pa.large_string()).fill_null(""))
    texts = [text.strip()[:CATEGORY_CHARS] for text in coded.dictionary.to_pylist()]
    texts = ["" if text.casefold() in MISSING_WORDS else text for text in texts]
    indices, counts = coded.indices.to_numpy(), dict[str, int]()
    for text, n in zip(texts, np.bincount(indices).tolist(), strict=True):
        counts[text] = counts.get(text, 0) + n
    tally.add(CellCounts(texts={place: counts}))
    return np.array(list(map(category_code, texts)))[indices]


def column_values(column: Any) -> Array:
    column = plain(column)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        column = column.cast(pa.large_string())
    missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if column.null_count and pa.types.is_integer(column.type):
        column = column.fill_null(0)
    return with_gaps(column.to_numpy(zero_copy_only=False), missing)


def _chunks(column: Any) -> Iterator[Array]:
    return map(column_values, column.chunks)


def _as_table(table: Any) -> Any:
    """From Arrow's own tables and batches, or from polars."""
    table = table.collect() if hasattr(table, "collect") else table
    return table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)


def table_columns(table: Any) -> Columns:
    table = _as_table(table)
    return {
        name: partial(_chunks, column) for name, column in zip(table.schema.names, table.columns, strict=True)
    }


def index_names(schema: Any) -> list[str]:
    """The columns in which pandas saved its index."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]


class ArrowTable(Table):
    in_memory, name = True, "The table"

    def __init__(self, table: Any) -> None:
        check_matrix(self.name, table.shape, np.dtype(float))
        self.table, self.names, self.index = table, table.schema.names, index_names(table.schema)
        self.kinds = [kind_of(cells.type, partial(cells.slice, 0, 1 << 16)) for cells in table.columns]

    def read(self, tally: CellCounts) -> Iterator[Block]:
        decoder, table, first_row = Decoder(self), self.table.select(self.selection.positions), 0
        for batch in filter(len, table.to_batches(batch_rows(table.get_total_buffer_size() // len(table)))):
            yield decoder.block(batch.columns, first_row, tally)
            first_row += len(batch)

    def named_columns(self) -> Columns:
        return table_columns(self.table)


def open_object(table: Any, key: str | None) -> Table:
    return ArrowTable(_as_table(table))
