"""What lets a person recognise some rows: their numbers, their ids, and other columns of the data as text."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from largescale.blocks import Array
from largescale.engine.ids import StoredIds
from largescale.engine.origin import Origin, shown_columns
from largescale.io.formats.columns import Columns, values_at
from largescale.io.result_tables import Batch

Show: TypeAlias = str | Sequence[str] | None


def _picked(batches: Iterator[Array], rows: Array) -> list[Array]:
    """A column's values at ascending rows. It is read no further than the last of them."""
    found, count = [], 0
    for values in values_at(batches, rows):
        found.append(values)
        if (count := count + len(values)) == len(rows):
            break
    return found


def _text(value: Any) -> str | None:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).replace("T", " ")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if value is None else str(value)


@dataclass(frozen=True)
class RowContext:
    ids: StoredIds | None
    id_title: str | None
    shown: Columns
    #: Where the data is, which no output may overwrite.
    inputs: list[Any]

    @classmethod
    def of(
        cls,
        origin: Origin | None,
        ids: StoredIds | None,
        n_rows: int,
        show: Show,
        data: Any,
        taken: Collection[str],
    ) -> "RowContext":
        """`taken` holds the names of the columns that will stand beside these."""
        title = None if ids is None else f"{ids.name}_id" if ids.name in ("row", *taken) else ids.name
        shown = shown_columns(show, origin, ids, n_rows, data=data, taken=["row", title or "", *taken])
        return cls(ids, title, shown, [origin and origin.address, data])

    def at(self, rows: Array) -> Batch:
        """The columns `row`, the id if there is one, and those shown."""
        ascending, places = np.unique(rows, return_inverse=True)
        columns = {"row": rows}
        if self.ids is not None and self.id_title is not None:
            columns[self.id_title] = np.concatenate(_picked(self.ids(), ascending))[places]
        for title, batches in self.shown.items():
            texts = [_text(value) for values in _picked(batches(), ascending) for value in values]
            columns[title] = np.array(texts, object)[places]
        return columns


def lines_of(columns: Batch) -> list[dict[str, Any]]:
    """One dict of plain values for each row."""
    lines = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, line, strict=True)) for line in lines]
