"""A column with a vector in each cell: lists, Spark's vectors, or either printed as text."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError

#: Spark's VectorUDT. Type 0 is sparse; type 1 is dense, and has values alone.
SPARK_FIELDS = ["type", "size", "indices", "values"]
#: What Python and R print around numbers: array([1.5], dtype=float32), [np.float32(1.5)], c(1.5).
CALLS = r"[A-Za-z][\w.]*\(|,\s*(dtype|device)=[^,)]*"


def is_list(kind: Any) -> bool:
    return str(kind).startswith(("list", "large_list", "fixed_size_list"))


def is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == SPARK_FIELDS


def _numpy(cells: Any) -> Array:
    return cells.to_numpy(zero_copy_only=False)


class VectorReader:
    """Reads the batches of one column. The first row that it meets sets the width and the layout."""

    def __init__(self, table: str, column: str) -> None:
        self.table, self.column, self.width, self.sparse = table, column, 0, False

    def __call__(self, cells: Any, first_row: int) -> Block:
        def refusal(row: int, held: str) -> InputError:
            return InputError(f"Row {first_row + row} of {self.table} has {held} in {self.column!r}.")

        if cells.null_count:
            raise refusal(pc.index(cells.is_null(), True).as_py(), "no vector")
        if is_spark_vector(cells.type):
            return self._spark(cells, refusal)
        lists = cells if is_list(cells.type) else _parsed(cells, refusal)
        self._check_lengths(_numpy(pc.list_value_length(lists)), refusal)
        if (values := lists.flatten()).null_count:
            raise refusal(pc.index(values.is_null(), True).as_py() // self.width, "a missing value")
        return np.array(_numpy(values), float if pa.types.is_decimal(values.type) else None).reshape(
            -1, self.width
        )

    def _check_lengths(self, lengths: Array, refusal: Callable[[int, str], InputError]) -> None:
        self.width = self.width or int(lengths[0])
        if len(odd := np.flatnonzero((lengths != self.width) | (lengths == 0))):
            raise refusal(odd[0], f"{lengths[odd[0]]} values, where the first row has {self.width},")

    def _spark(self, cells: Any, refusal: Callable[[int, str], InputError]) -> Block:
        kind, size, indices, values = cells.flatten()
        is_dense, lengths = _numpy(kind) == 1, _numpy(pc.list_value_length(values))
        self.sparse = self.sparse if self.width else not is_dense[0]
        self._check_lengths(np.where(is_dense, lengths, _numpy(size.fill_null(0))), refusal)
        starts = np.r_[0, np.cumsum(lengths)]
        columns = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
        columns[np.repeat(~is_dense, lengths)] = _numpy(indices.filter(~is_dense).flatten())
        block = sparse.csr_array(
            (np.array(_numpy(values.flatten())), columns, starts), (len(cells), self.width)
        )
        block.check_format(full_check=True)
        return block if self.sparse else block.toarray()


def _parsed(cells: Any, refusal: Callable[[int, str], InputError]) -> Any:
    """Text such as "[0.1, 0.2]" as lists of floats."""
    if re.search(CALLS, cells[0].as_py()):
        cells = pc.replace_substring_regex(cells, rf"{CALLS}|\)", "")
    bare = pc.utf8_trim(cells, " \t\r\n[](){}")
    for mark in ",;|":
        bare = pc.replace_substring(bare, mark, " ")
    lists = pc.ascii_split_whitespace(bare)
    try:
        return pc.cast(lists, pa.list_(pa.float64()))
    except pa.ArrowInvalid:
        for row, words in enumerate(lists):
            try:
                pc.cast(words.values, pa.float64())
            except pa.ArrowInvalid:
                text = cells[row].as_py()
                held = (
                    "a vector cut short by '...'" if "..." in text else f"{text[:40]!r} for a list of numbers"
                )
                raise refusal(row, held) from None
        raise
