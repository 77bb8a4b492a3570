"""The raw columns of a label file, in any format."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from largescale.blocks import Array
from largescale.io.failures import retried
from largescale.io.formats import identify, reader
from largescale.io.formats.columns import Columns
from largescale.io.formats.location import Location


def _identified(location: Location) -> tuple[str, Any]:
    with location.reading():
        is_workbook = location.suffix in (".xlsx", ".xlsm") and location.kind() == "file"
        return ("delimited", location) if is_workbook else identify(location)


def check_label_file(path: Any) -> None:
    """Refuse a mistyped path now, and not after a long import of the rows."""
    retried(_identified, Location.of(path))


def _opened(location: Location, n_rows: int, declared: Sequence[str]) -> tuple[Columns, bool]:
    name, where = _identified(location)
    with location.reading():
        if name == "delimited":
            return reader("label_text").open_columns(where, list(declared), n_rows), True
        return reader(name).open_columns(where), False


def _resuming(location: Location, start: Callable[[], Iterator[Array]]) -> Iterator[Array]:
    """A pass over a column that takes up where it stopped, after a failure that may pass."""
    seen, reading = 0, list[Iterator[Array]]()

    def following() -> Array | None:
        with location.reading():
            batches = reading.pop() if reading else islice(start(), seen, None)
            batch = next(batches, None)
        reading.append(batches)
        return batch

    while (batch := retried(following)) is not None:
        seen += 1
        yield batch


def open_columns(path: Any, n_rows: int, declared: Sequence[str] = ()) -> tuple[Columns, bool]:
    """The columns by name, and whether their cells are text that someone may have typed."""
    location = Location.of(path)
    columns, typed = retried(_opened, location, n_rows, declared)
    return {name: partial(_resuming, location, start) for name, start in columns.items()}, typed
