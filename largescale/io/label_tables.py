"""Anything that holds a value for some rows, as one kind of table: arrays, mappings, frames and files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from largescale.blocks import Array, slices
from largescale.errors import InputError
from largescale.io.class_names import is_missing, spelling
from largescale.io.formats import library_of, reader
from largescale.io.formats.columns import (
    COLUMN_BATCH,
    ID_NAME,
    INDEX_NAME,
    LABEL_NAME,
    ROW_NAME,
    UNNAMED_KEY,
    Columns,
    find,
    folded,
    with_gaps,
)
from largescale.io.formats.label_columns import open_columns
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import listing
from largescale.io.row_ids import id_text, in_runs, sample_of

#: The column that stands for the unnamed index of a Series or DataFrame.
FRAME_INDEX = "its index"
#: The cells of `source` in a result table that mark a label as the model's own.
GUESSED = ("inferred", "unreached")
#: The columns that follow `row` in a sheet or a result table which has no ids.
RESULT_COLUMNS = ("label", "predicted", "confidence")
#: Columns are compared in runs of this many lines, few enough for long names.
RUN = 1 << 14


@dataclass
class KeyedTable:
    name: str
    columns: Columns
    #: The column that holds the labels.
    label: str
    #: Whether the values are cells of text, which have no type and may have slips of the hand.
    typed: bool = False
    #: Whether the caller holds it, and so expects classes of the same type.
    in_memory: bool = False
    #: The columns that are named levels of a pandas index.
    index_names: tuple[str, ...] = ()

    @cached_property
    def length(self) -> int:
        return sum(map(len, self.columns[self.label]()))

    def _beside(self, word: str) -> str | None:
        """The column that largescale writes beside its labels, in a table or in an AnnData's obs."""
        return find(word if folded(self.label) == "label" else f"{self.label}_{word}", self.columns)

    @cached_property
    def _source(self) -> str | None:
        """In a result table, the column that tells given labels from guesses."""
        if (name := self._beside("source")) is None:
            return None
        cells = {id_text(cell).casefold() for cell in sample_of(self.columns[name])}
        return name if cells & {"given", *GUESSED} else None

    @property
    def is_result(self) -> bool:
        return self._source is not None

    @property
    def is_sheet(self) -> bool:
        """Whether `suggest` wrote it, to be filled in."""
        return _has_sheet_columns(self.columns) and not self.is_result

    def values(self) -> Iterator[Array]:
        """The label of each line, in batches. The model's own guesses are None."""
        seen = 0
        for batch in self._without_guesses() if self.is_result else self.columns[self.label]():
            batch = np.strings.decode(batch, "utf-8") if batch.dtype.kind == "S" else batch
            yield from (batch[part] for part in slices(len(batch), COLUMN_BATCH))
            seen += len(batch)
        self.length = seen

    def _without_guesses(self) -> Iterator[Array]:
        copy = self._beside("predicted")
        names = (self.label, self._source, copy or self.label)
        for labels, sources, guesses in zip(*(in_runs(self.columns[n](), RUN) for n in names), strict=True):  # type: ignore[index]
            kinds = {cell: id_text(cell).casefold() in GUESSED for cell in set(sources.tolist())}
            guessed = np.fromiter(map(kinds.__getitem__, sources.tolist()), bool, len(sources))
            if copy is None and not all(map(is_missing, set(labels[guessed].tolist()))):
                raise self._guesses_refused("has no column 'predicted' to show which of them you changed")
            for i in np.flatnonzero(guessed & (labels.astype(object) != guesses.astype(object))).tolist():
                if is_missing(guesses[i]) and not is_missing(labels[i]):
                    raise self._guesses_refused("an emptied cell of 'predicted' hides which you changed")
                guessed[i] = spelling(labels[i]) == spelling(guesses[i])
            yield with_gaps(labels, guessed)

    def _guesses_refused(self, problem: str) -> InputError:
        return InputError(
            f"{self.name} is a result table: it holds the model's own guesses, and {problem}. Set 'source' "
            "to 'given' on the lines that you have checked and delete the others, or, to count every line, "
            "keep only the columns row (or the id) and label."
        )

    def check_filled(self, n_labels: int, n_rows: int) -> None:
        """Refuse a whole result table that has lost the column which marks its guesses."""
        names = set(map(folded, self.columns))
        keyed = "row" in names or len(names - {FRAME_INDEX, *RESULT_COLUMNS}) <= 1
        looks_like_one = folded(self.label) == "label" and "confidence" in names and keyed
        if looks_like_one and n_labels == n_rows and not self.is_result and "reason" not in names:
            raise self._guesses_refused("has no column 'source' to tell them from given labels")


def _has_sheet_columns(columns: Columns) -> bool:
    names = set(map(folded, columns))
    return {"row", "label"} <= names and bool(names & {"reason", "predicted"})


def is_key_name(name: str) -> bool:
    """Whether a column's name says that it tells rows apart."""
    patterns = (ID_NAME, ROW_NAME, INDEX_NAME)
    return name in (FRAME_INDEX, UNNAMED_KEY, "obs_names") or any(p.fullmatch(folded(name)) for p in patterns)


def _label_name(table: str, columns: Columns, label_column: str | None, id_column: str | None) -> str:
    names = [name for name in columns if name != FRAME_INDEX]
    declared, usual = find(label_column, names), find("label", names)
    # A sheet may show a column of the data that has the declared name.
    if declared and usual and _has_sheet_columns(columns) and len(sample_of(columns[usual])):
        return usual
    if found := declared or usual:
        return found
    keys = [name for name in names if name and is_key_name(name)] + [find(id_column, names)]
    others = [name for name in names if name not in keys]
    for candidates in (
        [name for name in others if LABEL_NAME.fullmatch(folded(name.rpartition("/")[2]))],
        [name for name in others if name],
        others,
        names if len(columns) > len(names) else [],  # A Series is the labels, whatever its name.
    ):
        if len(candidates) == 1 and (label_column is None or len(names) == 1):
            if folded(candidates[0]) in ("predicted", "prediction") and find("row", names):
                break
            return candidates[0]
    problem = f"no column {label_column!r}" if label_column else "no column called 'label'"
    raise InputError(
        f"{table} has {problem}. It has: {listing(names)}. Name the one that holds the labels with "
        "--label-column NAME (label_column= in Python)."
    )


def _as_array(values: Any) -> Array:
    """Like np.asarray, but masked values become None, and a list keeps -1 and NaN beside names."""
    if isinstance(values, list | tuple):
        kinds = set(map(type, values))
        if type(np.ma.masked) in kinds or any(issubclass(kind, str) for kind in kinds):
            return np.fromiter((None if v is np.ma.masked else v for v in values), object, len(values))
    values = values.compute() if hasattr(values, "__dask_graph__") else values
    if np.ma.isMaskedArray(values):
        return with_gaps(values.data, np.ma.getmaskarray(values))
    return np.asarray(values)


def _vector_batches(values: Any) -> Iterator[Array]:
    # A lazy array is read in long runs, as each read has a cost of its own.
    size = 1 << 22 if hasattr(values, "chunks") else COLUMN_BATCH
    return (_as_array(values[part]) for part in slices(values.shape[0], size))


def _vector(values: Any) -> Any:
    """Something with one dimension, that can be sliced."""
    sliceable = hasattr(values, "chunks") or isinstance(values, np.ndarray)
    if not (sliceable and values.ndim == 1 and values.shape[0] == values.shape[0]):
        values = _as_array(values)
    if values.ndim == 2 and values.shape[1] == 1:
        from sklearn.utils.validation import column_or_1d  # Slow to import, and rarely needed.

        values = column_or_1d(values, warn=True)
    if values.ndim != 1:
        raise InputError(
            f"y should be a 1d array with one label per row, not an array of shape {values.shape}."
        )
    return values


def columns_in_memory(source: Any) -> Columns | None:
    """The columns of a frame, a Series or an Arrow table. None for anything else."""
    package = type(source).__module__.partition(".")[0]
    if hasattr(source, "__dask_graph__") and hasattr(source, "divisions"):
        return columns_in_memory(source.compute())
    if package == "polars":
        return columns_in_memory((source.collect() if hasattr(source, "collect") else source).to_arrow())
    if package == "pyarrow":
        import pyarrow as pa

        return reader("arrow").table_columns(
            source if hasattr(source, "schema") else pa.table({"label": source})
        )
    if library_of(source) != "pandas":
        return None
    frames = reader("frames")
    if not hasattr(source, "index"):  # A Categorical, an Index or another of pandas' arrays.
        return {"label": partial(frames.series_values, source)}
    columns = dict(frames.frame_columns(source.to_frame("label") if source.ndim == 1 else source))
    if (index := source.index).nlevels > 1:
        levels = {str(name): index.get_level_values(name) for name in index.names if name is not None}
        columns = {name: partial(frames.series_values, level) for name, level in levels.items()} | columns
    if index.name is None:
        columns[FRAME_INDEX] = partial(index_values, index)
    return columns


def index_values(index: Any) -> Iterator[Array]:
    index = index.to_flat_index()
    for part in slices(len(index), COLUMN_BATCH):
        yield from reader("frames").series_values(index[part])


def table_of(
    source: Any, n_rows: int, label_column: str | None = None, id_column: str | None = None, name: str = "y"
) -> KeyedTable:
    """`source` is a path, a table, a Series, a mapping, or anything with one value per row."""
    if isinstance(source, str | os.PathLike):
        location = Location.of(source)
        stored, typed = open_columns(
            source, n_rows, [column for column in (label_column, id_column) if column]
        )
        return KeyedTable(
            location.name, stored, _label_name(location.name, stored, label_column, id_column), typed
        )
    if isinstance(source, Mapping):
        keys, values = np.fromiter(source, object, len(source)), _vector(list(source.values()))
        return KeyedTable(
            name,
            {UNNAMED_KEY: lambda: iter([keys]), "label": lambda: iter([values])},
            "label",
            in_memory=True,
        )
    if (columns := columns_in_memory(source)) is not None:
        label = _label_name("The label table", columns, label_column, id_column)
        levels = getattr(getattr(source, "index", None), "names", ())
        return KeyedTable(name, columns, label, in_memory=True, index_names=tuple(map(str, levels)))
    table = KeyedTable(
        name, {"label": partial(_vector_batches, values := _vector(source))}, "label", in_memory=True
    )
    table.length = values.shape[0]
    return table
