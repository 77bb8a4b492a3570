"""An input together with the columns that hold its ids and its labels."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats import open_rows
from largescale.io.label_files import labels_from_column, read_labels
from largescale.io.labels import Labels, from_values


@dataclass(frozen=True)
class Data:
    #: The opened rows, or a dask collection.
    source: Any
    #: What the user gave, so that no output overwrites it.
    origin: Any
    label_column: str | None = None
    id_column: str | None = None

    @property
    def ids(self) -> Callable[[], Iterator[Array]] | None:
        return None if self.id_column is None else lambda: self.source.column(self.id_column)


def open_data(
    source: Any, *, key: str | None = None, label_column: str | None = None, id_column: str | None = None
) -> Data:
    """Name the parts of an input, to pass in place of X.

    `key` picks among several matrices. The two columns are left out of the features; the first supplies y,
    and the second names the rows in label tables and in results.
    """
    if isinstance(source, Data):
        return source
    if hasattr(source, "__dask_graph__"):
        if key or label_column or id_column:
            raise InputError("For dask input, select the feature columns yourself and pass the labels as y.")
        return Data(source, source)
    exclude = [name for name in (label_column, id_column) if name is not None]
    return Data(open_rows(source, key=key, exclude=exclude), source, label_column, id_column)


@dataclass(frozen=True)
class LabelFiles:
    """Several files of labels, to be merged."""

    paths: Sequence[Any]
    label_column: str | None = None


def with_label_files(data: Data, paths: Sequence[Any]) -> tuple[Data, LabelFiles | None]:
    """X and y for these files. The label column is the data's if it has one so named, or else theirs."""
    if not paths:
        return data, None
    try:
        if data.label_column is not None:
            next(data.source.column(data.label_column))
    except InputError:
        return replace(data, label_column=None), LabelFiles(paths, data.label_column)
    return data, LabelFiles(paths)


def labels_of(
    y: Any, n_rows: int, ids: Callable[[], Iterator[Array]] | None, id_column: str | None
) -> Labels:
    """Labels from anything that `fit` takes as y."""
    paths = y if isinstance(y, list | tuple) and y and all(isinstance(v, os.PathLike) for v in y) else None
    if isinstance(y, LabelFiles):
        return read_labels(y.paths, n_rows, ids=ids, label_column=y.label_column, id_column=id_column)
    is_table = hasattr(y, "columns") and len(y.columns) > 1
    if paths or is_table or isinstance(y, str | os.PathLike) or (isinstance(y, Mapping) and ids):
        return read_labels(paths or [y], n_rows, ids=ids, id_column=id_column)
    return from_values(y, n_rows)


def training_labels(data: Data, y: Any, n_rows: int) -> Labels:
    """The labels in the data's own column, those in y, or both together."""
    found = [] if y is None else [labels_of(y, n_rows, data.ids, data.id_column)]
    if data.label_column is not None:
        found.append(labels_from_column(data.source, data.label_column, n_rows))
    return found[0] if len(found) == 1 else read_labels(found, n_rows)
