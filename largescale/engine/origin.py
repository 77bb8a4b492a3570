"""Where a run's data was, so that its other columns can be shown beside results, for the same rows."""

import os
import uuid
import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.ids import StoredIds
from largescale.engine.running import running
from largescale.errors import InputError
from largescale.io.data import Data, open_data
from largescale.io.formats import library_of, reader
from largescale.io.formats.columns import Columns, Tabular, find, folded
from largescale.io.formats.label_columns import open_columns
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import listing
from largescale.io.row_ids import digest
from largescale.store import records

#: The tables in memory that were fitted on, by their origin's stamp, for as long as their owners keep them.
_IN_MEMORY = weakref.WeakValueDictionary[str, Any]()
NAME_IT = "with --data (data= in Python)"


@dataclass(frozen=True)
class Origin:
    #: An absolute path, or a URL without its credentials. None for data in memory.
    address: str | None
    #: The arguments of `open_data`.
    options: dict[str, Any]
    #: While this stays the same the files are untouched, and need not be read to be checked.
    stamp: str
    #: The shape and the fingerprint of the features.
    shape: tuple[int, int]
    fingerprint: str
    #: Whether the data had named columns.
    tabular: bool

    @classmethod
    def of(cls, given: Data, data: Dataset) -> "Origin":
        """`data` holds the surveyed rows of `given`."""
        address, stamp, tabular = None, "", isinstance(given.source, Tabular)
        if isinstance(given.origin, str | os.PathLike):
            location = Location.of(given.origin)
            address, stamp = location.public, _stamp(location) if tabular else ""
        elif tabular:
            _IN_MEMORY[stamp := uuid.uuid4().hex] = given.origin
        return cls(address, given.options, stamp, data.shape, data.known.fingerprint, tabular)


def _stamp(location: Location) -> str:
    return records.fingerprint(location.stamps())


def _has_same_features(given: Data, origin: Origin) -> bool | None:
    """None if its features are not as many as the run's, so that they cannot be compared."""
    with running(None, None, 1, False, given) as job:
        data = intake.readable(job, given.source, origin.shape[1])
        if data.shape[1] != origin.shape[1]:
            return None
        return (
            data.shape == origin.shape and intake.surveyed(job, data).known.fingerprint == origin.fingerprint
        )


def _has_same_ids(columns: Columns, ids: StoredIds | None) -> bool | None:
    """None if either has no ids."""
    if ids is None or (name := find(ids.name, columns)) is None:
        return None
    return digest(ids) == digest(columns[name])


def _recorded_source(origin: Origin) -> Any:
    if not origin.tabular:
        raise InputError(f"The data had no named columns. Name a table with a line for each row {NAME_IT}.")
    if (source := origin.address or _IN_MEMORY.get(origin.stamp)) is None:
        raise InputError(f"The data was in memory, and is gone. Name it {NAME_IT}.")
    return source


def _recorded_columns(origin: Origin | None, ids: StoredIds | None) -> Columns:
    if origin is None:
        raise InputError(f"This result does not record where its data was. Name the data {NAME_IT}.")
    source = _recorded_source(origin)
    try:
        given = open_data(source, **origin.options)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. If the data has moved, name it {NAME_IT}.") from None
    untouched = origin.address is not None and _stamp(Location.of(source)) == origin.stamp
    columns = given.columns
    if not untouched and (_has_same_ids(columns, ids) is False or not _has_same_features(given, origin)):
        raise InputError(
            f"{origin.address or 'The data'} has changed, so its rows may not be this result's. "
            f"Fit again, or name the data as it was {NAME_IT}."
        )
    return columns


def _once(values: Any) -> Iterator[Array]:
    yield np.asarray(values)


def _plain_columns(table: Any, names: list[str], n_rows: int) -> Columns:
    """The columns of a table that need not hold any features."""
    if isinstance(table, str | os.PathLike):
        return open_columns(table, n_rows, [*names, *",".join(names).split(",")])[0]
    if isinstance(table, Mapping):
        return {str(name): partial(_once, values) for name, values in table.items()}
    if (library := library_of(table)) == "pandas":
        return reader("frames").frame_columns(table.to_frame() if table.ndim == 1 else table)
    return reader("arrow").table_columns(table) if library == "pyarrow" else open_data(table).columns


def _given_columns(
    data: Any, names: list[str], origin: Origin | None, ids: StoredIds | None, n_rows: int
) -> Columns:
    """The columns of the data in its new place, or of another table with a line for each of its rows."""
    columns, same_features = None, None
    with suppress(InputError):  # A table with no features is read below, which also reports a bad path.
        given = open_data(data, **(origin.options if origin else {}))
        columns = given.columns
        same_features = origin and _has_same_features(given, origin)
    columns = _plain_columns(data, names, n_rows) if columns is None else columns
    name = Location.of(data).name if isinstance(data, str | os.PathLike) else "The table given as data"
    if columns and not same_features and (length := sum(map(len, next(iter(columns.values()))()))) != n_rows:
        raise InputError(f"{name} has {length:,} rows, and this result has {n_rows:,}.")
    for part, same in (("features", same_features), ("ids", _has_same_ids(columns, ids))):
        if same is False:
            raise InputError(f"{name} does not hold this result's rows in their order: its {part} differ.")
    return columns


def shown_columns(
    show: str | Sequence[str] | None,
    origin: Origin | None,
    ids: StoredIds | None,
    n_rows: int,
    *,
    data: Any = None,
    taken: Collection[str] = (),
) -> Columns:
    """The columns of the data that `show` names, once the data is known to hold the same rows.

    `data` stands in for the recorded data. A column whose name is `taken`, or could be read as the labels',
    is called data_NAME. The id column is left out, as every table has it already.
    """
    if not (names := [show] if isinstance(show, str) else list(map(str, () if show is None else show))):
        return {}
    with warnings.catch_warnings(action="ignore"):  # The fit has said what it left out of the features.
        if data is None:
            columns = _recorded_columns(origin, ids)
        else:
            columns = _given_columns(data, names, origin, ids, n_rows)
    label_column = origin.options.get("label_column") if origin else None
    used = {folded(name) for name in (*taken, label_column, ids and ids.name) if name}
    found = {}
    for name in names:
        # Commas separate names, unless they are part of one.
        for part in [name] if find(name, columns) else filter(None, map(str.strip, name.split(","))):
            if (column := find(part, columns)) is None:
                raise InputError(f"The data has no column {part!r}. Its columns are: {listing(columns)}.")
            found[column] = columns[column]
    found.pop(find(ids.name, columns) or "" if ids else "", None)
    shown = {}
    for title, values in found.items():
        while folded(title) in used:
            title = f"data_{title}"
        used.add(folded(title))
        shown[title] = values
    return shown
