"""The raw columns of a label file, in any format."""

from collections.abc import Sequence
from typing import Any

from largescale.io.formats import identify, reader
from largescale.io.formats.columns import Columns
from largescale.io.formats.location import Location


def open_columns(path: Any, n_rows: int, declared: Sequence[str] = ()) -> tuple[Columns, bool]:
    """The columns by name, and whether their cells are text that someone may have typed."""
    location = Location.of(path)
    with location.reading():
        name, where = identify(location)
        if name == "delimited":
            return reader("label_text").open_columns(where, list(declared), n_rows), True
        return reader(name).open_columns(where), False
