"""A short table of rows with a `label` column for someone to fill in."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.failures import retried
from largescale.io.formats.label_columns import open_columns
from largescale.io.formats.location import Location
from largescale.io.labels import is_labelled
from largescale.io.result_tables import Batch
from largescale.io.tables import SHEET_SUFFIXES, Path, check_destination, write_table
from largescale.review.context import lines_of


def check_replaceable(path: Path, inputs: Sequence[Any] = ()) -> None:
    """Refuse to write over anything but an empty file or a worksheet that nobody has filled in."""
    check_destination(path, inputs=inputs, suffixes=SHEET_SUFFIXES)
    target = Location.of(path)
    if not retried(target.kind) or not target.fs.size(target.path):
        return
    try:
        columns, _ = open_columns(path, 0)
        ours = {"row", "label", "predicted"} <= set(columns)
        with target.reading():
            filled = "label" in columns and any(is_labelled(batch).any() for batch in columns["label"]())
    except InputError:
        ours = filled = False
    if filled or not ours:
        problem = "holds labels that would be lost" if filled else "is not a table of suggestions"
        raise InputError(f"{target} already exists and {problem}. Choose another path.")


class Worksheet:
    """As a sequence or an array it is the row numbers, best first. Index it with a name for that column."""

    def __init__(self, columns: Batch) -> None:
        #: The table by column, as `pandas.DataFrame` takes it.
        self.columns = columns
        self.rows = columns["row"]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[int]:
        return iter(self.rows.tolist())

    def __getitem__(self, key: Any) -> Any:
        return self.columns[key] if isinstance(key, str) else self.rows[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.rows, dtype)

    def records(self) -> list[dict[str, Any]]:
        """One dict of plain values for each row."""
        return lines_of(self.columns)

    def write(self, path: Path) -> None:
        """Save as .csv, .tsv, .parquet or .xlsx. A table that holds labels is never replaced."""
        check_replaceable(path)
        write_table(path, [self.columns], len(self))

    def __repr__(self) -> str:
        """The table as CSV."""
        from largescale.io.formats import writers  # Loads pyarrow.

        text = io.BytesIO()
        writers.write_delimited(text, writers.pieces([self.columns], len(self)), ",")
        return text.getvalue().decode().removesuffix("\n")
