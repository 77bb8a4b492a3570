"""Arrow tables, in memory or read from Parquet: numeric columns, or one column of lists."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from largescale.blocks import Array, stack
from largescale.errors import InputError
from largescale.io.formats.columns import Columns, feature_columns, with_gaps
from largescale.io.formats.matrix import check_matrix, choose, refuse_key
from largescale.io.formats.memory import TableRows


def _numpy_type(kind: Any) -> np.dtype[Any] | None:
    if pa.types.is_decimal(kind):
        return np.dtype(float)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    return None


def _item_type(kind: Any) -> np.dtype[Any] | None:
    """The type of the numbers in a list column, or None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return _numpy_type(kind.value_type) if is_list else None


class Layout:
    """Where a table's features are, and how its batches become blocks."""

    def __init__(self, name: object, schema: Any, key: str | None, exclude: Sequence[str]) -> None:
        self.name = name
        lists = [f.name for f in schema if _item_type(f.type) is not None and f.name not in exclude]
        self.is_list = bool(lists)
        #: For a list column, the length of its first list.
        self.width = 0
        if lists:
            self.fields = [choose(name, lists, lists, key)]
            return
        refuse_key(name, key)
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        numeric = [_numpy_type(kind) is not None for kind in schema.types]
        kept = feature_columns(
            name, schema.names, numeric, [*exclude, *(n for n in index if isinstance(n, str))]
        )
        self.fields, self.width = [schema.names[j] for j in kept], len(kept)

    def dtype(self, name: object, schema: Any) -> np.dtype[Any]:
        """The type that holds all the features of a table with this layout."""
        kinds = set()
        for field in self.fields:
            position, of = schema.get_field_index(field), _item_type if self.is_list else _numpy_type
            if position < 0 or (kind := of(schema.field(position).type)) is None:
                raise InputError(f"{name} must have exactly one numeric column called {field!r}.")
            kinds.add(kind)
        return np.result_type(*kinds)

    def _complete(self, batch: Any, field: str, first_row: int) -> Any:
        if (column := batch.column(field)).null_count:
            row = first_row + pc.index(column.is_null(), True).as_py()
            raise InputError(f"Row {row} of {self.name} has no value in column {field!r}.")
        return column

    def numbers(self, batch: Any, field: str, dtype: np.dtype[Any], first_row: int) -> Array:
        return np.asarray(self._complete(batch, field, first_row).to_numpy(zero_copy_only=False), dtype)

    def block(self, batch: Any, dtype: np.dtype[Any], first_row: int) -> Array:
        if not self.is_list:
            columns = [self.numbers(batch, field, dtype, first_row) for field in self.fields]
            return np.ascontiguousarray(np.array(columns).T)
        column = self._complete(batch, self.fields[0], first_row)
        lists = getattr(column, "storage", column)
        lengths = pc.list_value_length(lists).to_numpy()
        self.width = self.width or int(lengths[0])
        if len(odd := np.flatnonzero(lengths != self.width)):
            raise InputError(
                f"Row {first_row + odd[0]} of {self.name} has {lengths[odd[0]]} values in "
                f"{self.fields[0]!r}, but the first row has {self.width}."
            )
        check_matrix(self.name, (len(lengths), self.width), dtype)
        if (values := lists.flatten()).null_count:
            row = first_row + pc.index(values.is_null(), True).as_py() // self.width
            raise InputError(f"Row {row} of {self.name} has a missing value in {self.fields[0]!r}.")
        return np.array(values.to_numpy(zero_copy_only=False), dtype).reshape(-1, self.width)


def column_values(column: Any) -> Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_binary(column.type):
        column = column.cast(pa.string())
    missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if column.null_count and pa.types.is_integer(column.type):
        column = column.fill_null(0)
    return with_gaps(column.to_numpy(zero_copy_only=False), missing)


def _chunks(column: Any) -> Iterator[Array]:
    return map(column_values, column.chunks)


def table_columns(table: Any) -> Columns:
    table = pa.table(table)
    return {
        name: partial(_chunks, column) for name, column in zip(table.schema.names, table.columns, strict=True)
    }


def open_object(table: Any, key: str | None, exclude: Sequence[str]) -> TableRows:
    name, table = "The Arrow table", pa.table(table)
    check_matrix(name, table.shape, np.dtype(float))
    layout = Layout(name, table.schema, key, exclude)
    dtype, blocks, first_row = layout.dtype(name, table.schema), [], 0
    for batch in filter(len, table.to_batches()):
        blocks.append(layout.block(batch, dtype, first_row))
        first_row += len(batch)
    return TableRows(name, stack(blocks), None if layout.is_list else layout.fields, table_columns(table))
