"""An input together with what names its rows and what holds its labels."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io import row_ids
from largescale.io.class_matcher import ClassMatcher
from largescale.io.class_names import Naming, spelling
from largescale.io.formats import library_of, open_rows
from largescale.io.formats.choice import Kind
from largescale.io.formats.columns import ID_NAME, INDEX_NAME, Columns, Tabular, find, folded
from largescale.io.formats.matrix import refuse_key
from largescale.io.formats.table import Table
from largescale.io.key_columns import OWN_INDEX, RowNames
from largescale.io.label_files import matchers_of, training_set, truth_batches
from largescale.io.label_tables import KeyedTable, index_values
from largescale.io.labels import Labels
from largescale.io.matching import Matcher
from largescale.io.row_ids import Ids


@dataclass(frozen=True)
class Data:
    #: The opened rows, or a dask array.
    source: Any
    #: What the user gave, so that no output overwrites it.
    origin: Any
    label_column: str | None = None
    #: What the ids are called.
    id_column: str | None = None
    #: The ids, if the user named none: the data's own index, or a column called like ids.
    own_ids: Ids | None = None
    naming: Naming = field(default_factory=Naming)
    #: The arguments of `open_data` that open the same features again.
    options: dict[str, Any] = field(default_factory=dict)
    #: The bytes that reading the labels may take.
    room: float = math.inf

    @property
    def ids(self) -> Ids | None:
        if self.own_ids is not None or self.id_column is None:
            return self.own_ids
        return partial(self.source.column, self.id_column)

    @property
    def ids_declared(self) -> bool:
        return self.id_column is not None and self.own_ids is None

    @property
    def columns(self) -> Columns:
        return self.source.named_columns() if isinstance(self.source, Tabular) else {}

    def row_names(self, n_rows: int) -> RowNames:
        columns = self.columns
        index = (
            partial(index_values, self.origin.index) if _is_frame(self.origin) else columns.get("obs_names")
        )
        return RowNames(n_rows, self.ids, self.id_column, self.ids_declared, columns, index)

    def named_by(self, id_column: str) -> "Data":
        return replace(self, id_column=id_column, own_ids=None)


def _is_frame(source: Any) -> bool:
    return library_of(source) == "pandas" and getattr(source, "ndim", None) == 2


def _is_table(data: Data) -> bool:
    """Whether all its columns have a value for each row, which the vectors of an archive need not."""
    return isinstance(data.source, Table) or hasattr(data.origin, "columns")


def _with_own_ids(data: Data) -> Data:
    """Name the rows by the data's own index, unless it only counts them, or by a column like ids."""
    columns, found = data.columns, list[tuple[str, Ids, bool]]()
    if _is_frame(data.origin):
        name = data.origin.index.name
        found += [
            (OWN_INDEX if name is None else str(name), partial(index_values, data.origin.index), not name)
        ]
    elif "obs_names" in columns:
        found += [("obs_names", columns["obs_names"], True)]
    elif _is_table(data):
        found += [
            (OWN_INDEX, ids, True) for name, ids in columns.items() if INDEX_NAME.fullmatch(folded(name))
        ][:1]
    if _is_table(data):
        features = {data.label_column, *(data.options.get("columns") or ())}
        likely = [name for name in columns if ID_NAME.fullmatch(folded(name)) and name not in features]
        found += [(name, columns[name], False) for name in sorted(likely, key=len)[:3]]
    for name, ids, may_count in found:
        first = next(ids(), np.empty(0))[: row_ids.SAMPLE]
        if (
            not all(isinstance(value, str | int) for value in first.tolist())
            or first.dtype.kind not in "iuOUT"
        ):
            continue
        is_index = name in (OWN_INDEX, "obs_names")
        distinct = is_index or len(np.unique(row_ids.id_codes(first))) == len(first)
        if distinct and not (may_count and row_ids.are_counting(first)):
            return replace(data, id_column=name, own_ids=ids)
    for name in _text_columns(data)[:3]:
        if row_ids.are_codes(next(columns[name](), np.empty(0))[: row_ids.SAMPLE]):
            return replace(data, id_column=name, own_ids=columns[name])
    return data


def _text_columns(data: Data) -> list[str]:
    """The columns of text that the user has said nothing of, those that hardly repeat first."""
    if not isinstance(table := data.source, Table) or table.choice.columns is not None or not table.named:
        return []
    offered = table.offered
    return [table.names[j] for kind in (Kind.FREE_TEXT, Kind.TEXT) for j in offered if table.kinds[j] == kind]


def row_names_in_memory(X: Any) -> RowNames:
    """What tells apart the rows of something that is sliced by position: a DataFrame's index, at most."""
    data = Data(None, X)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    return (_with_own_ids(data) if _is_frame(X) else data).row_names(n_rows)


def _plain(names: Any) -> Any:
    return names if names is None or isinstance(names, str) else list(map(str, names))


def open_data(
    source: Any,
    *,
    key: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    columns: Sequence[str] | None = None,
    drop_columns: Sequence[str] = (),
    unlabelled: Any = (),
    keep_classes: Any = (),
    rename: Mapping[Any, Any] | None = None,
    usual_id: str | None = None,
) -> Data:
    """Name the parts of an input, to pass in place of X.

    `key` picks among several matrices, and `columns` or `drop_columns` among the columns of a table.
    The label and id columns are left out of the features; the first supplies y,
    and the second names the rows in label tables and in results. `usual_id` is the id column if there is
    one so called and `id_column` is None.

    In the labels for these rows, the names in `unlabelled` mean no label, those in `keep_classes` are
    classes however they look, and `rename` maps old names to new ones.
    """
    naming = Naming.of(unlabelled, keep_classes, rename)
    if isinstance(source, Data):
        data = source if naming == Naming() else replace(source, naming=source.naming.then(naming))
    elif hasattr(source, "__dask_graph__") and not hasattr(source, "columns"):
        refuse_key("A dask array", key)
        if label_column or id_column or columns or drop_columns:
            raise InputError(
                "For a dask array, select the feature columns yourself and pass the labels as y."
            )
        return Data(source, source, naming=naming)
    else:
        exclude = [name for name in (label_column, id_column or usual_id) if name is not None]
        options: dict[str, Any] = {"key": key, "label_column": label_column, "id_column": id_column}
        options |= {"columns": _plain(columns), "drop_columns": _plain(drop_columns)}
        rows = open_rows(source, key=key, exclude=exclude, columns=columns, drop_columns=drop_columns)
        data = Data(rows, source, label_column, naming=naming, options=options)
        if id_column is not None:
            return data.named_by(id_column)
        # Looking into a dask DataFrame would compute it.
        data = data if hasattr(source, "__dask_graph__") else _with_own_ids(data)
    if (
        usual_id in (None, data.id_column)
        or data.ids_declared
        or (name := find(usual_id, data.columns)) is None
    ):
        return data
    return replace(data.named_by(name), options=data.options | {"id_column": name})


@dataclass(frozen=True)
class LabelFiles:
    """Several files of labels, to be merged."""

    paths: Sequence[Any]
    label_column: str | None = None


def with_label_files(data: Data, paths: Sequence[Any]) -> tuple[Data, LabelFiles | None]:
    """X and y for these files. The label column is the data's if it has one so named, or else theirs."""
    if not paths:
        return data, None
    if data.label_column is not None and find(data.label_column, data.columns) is None:
        return replace(data, label_column=None), LabelFiles(paths, data.label_column)
    return data, LabelFiles(paths)


def label_sources(y: Any) -> tuple[Sequence[Any], str | None]:
    """The files, tables or arrays that y stands for, and the name of their label column."""
    if isinstance(y, LabelFiles):
        return y.paths, y.label_column

    def is_table(item: Any) -> bool:
        return isinstance(item, os.PathLike | Mapping) or hasattr(item, "columns")

    return y if isinstance(y, list | tuple) and y and all(map(is_table, y)) else [y], None


def label_matchers(data: Data, y: Any, n_rows: int) -> list[Matcher]:
    """The data's own label column and all that is in y, ready to be read."""
    sources, column = label_sources(y)
    matchers = [] if y is None else matchers_of(sources, data.row_names(n_rows), column)
    if (name := data.label_column) is None:
        return matchers
    # Of the other columns, only those that tell a label from a guess matter.
    beside = {f"{prefix}{word}" for prefix in ("", f"{folded(name)} ") for word in ("source", "predicted")}
    columns = {other: values for other, values in data.columns.items() if folded(other) in beside}
    columns[name] = partial(data.source.column, name)
    table = KeyedTable(f"column {name!r}", columns, name, getattr(data.source, "typed_text", False))
    return [*matchers, Matcher(table, RowNames(n_rows))]


def training_labels(data: Data, y: Any, n_rows: int) -> Labels:
    """The labels in the data's own column, those in y, or both together."""
    return (
        y if isinstance(y, Labels) else training_set(label_matchers(data, y, n_rows), data.naming, data.room)
    )


def truth_naming(given: Naming, classes: Array, trained: Labels | None) -> Naming:
    """How true labels are read: as the training labels were, and with no doubt of the model's classes."""
    naming = trained.naming if trained else Naming()
    return replace(naming, kept=(*naming.kept, *map(spelling, classes.tolist()))).then(given)


def true_labels(data: Data, y: Any, n_rows: int, classes: Array, trained: Labels | None = None) -> Labels:
    """Labels to score a model by. Those of its `classes` are spelt as it spells them."""
    matchers = label_matchers(data if y is None else replace(data, label_column=None), y, n_rows)
    if not matchers:
        raise InputError("Give the true labels as y, or name their column with open_data(label_column=).")
    (truth,) = truth_batches(matchers, truth_naming(data.naming, classes, trained), math.inf)
    matcher = ClassMatcher(classes)
    positions = [matcher.position(name) for name in truth.classes.tolist()]
    names = classes if len(matcher.names) == len(classes) else np.array(matcher.names, object)
    return replace(truth, classes=names[positions])
