"""pandas and dask DataFrames, used through their own methods so that neither library is imported here."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from largescale.blocks import Array, Block, slices
from largescale.errors import InputError
from largescale.io.formats.arrow import HEAD_CELLS, Decoder, kind_of
from largescale.io.formats.choice import Kind
from largescale.io.formats.columns import COLUMN_BATCH, Columns, with_gaps
from largescale.io.formats.matrix import batch_rows
from largescale.io.formats.memory import checked, open_array
from largescale.io.formats.table import CellCounts, Table
from largescale.io.rows import Source


def series_values(series: Any) -> Iterator[Array]:
    missing = np.asarray(series.isna())
    yield with_gaps(np.asarray(series.astype(object) if missing.any() else series), missing)


def frame_columns(frame: Any) -> Columns:
    """The columns, and the index if it has a name."""
    named = {} if frame.index.name is None else {frame.index.name: frame.index}
    return {str(name): partial(series_values, series) for name, series in (*named.items(), *frame.items())}


def _cells(series: Any) -> Any:
    series = series.sparse.to_dense() if hasattr(series.dtype, "fill_value") else series
    if hasattr(series.dtype, "categories") and series.dtype.categories.inferred_type == "interval":
        series = series.cat.rename_categories(str)  # The bins of pandas.cut, as they are printed.
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Objects of several types, as they would be saved.
        texts = [str(np.asarray(cell).tolist() if np.ndim(cell) else cell) for cell in series]
        return pa.array(texts, pa.string(), mask=np.asarray(series.isna()))


def _kind(series: Any) -> Kind:
    if series.dtype.kind == "c":
        raise InputError("Complex data not supported: features must be real numbers.")
    head = _cells(series.dropna().iloc[:HEAD_CELLS])
    return kind_of(head.type, lambda: head)


def _blocks(frame: Any, decoder: Decoder, tally: CellCounts) -> Iterator[Block]:
    """The selected columns. Plain numbers are not copied where pandas can avoid it."""
    positions, numbers = decoder.selection.positions, set(decoder.selection.kinds) == {Kind.NUMBER}
    frame = frame if positions == list(range(frame.shape[1])) else frame.iloc[:, positions]
    dtypes = set(frame.dtypes)
    if numbers and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        yield checked(frame.sparse.to_coo())
    elif numbers and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        tally.count_gaps(block := checked(frame.to_numpy(np.result_type(*dtypes))))
        yield block
    else:
        for rows in slices(len(frame), min(batch_rows(8 * frame.shape[1]), COLUMN_BATCH // 8)):
            columns = [_cells(series) for _, series in frame.iloc[rows].items()]
            yield decoder.block(columns, rows.start, tally)


class FrameTable(Table):
    in_memory, name = True, "The DataFrame"

    def __init__(self, frame: Any, head: Any) -> None:
        self.frame, self.names = frame, [str(name) for name in head.columns]
        self.kinds = [
            Kind.NUMBER if dtype.kind in "biuf" else _kind(head.iloc[:, j])
            for j, dtype in enumerate(head.dtypes)
        ]

    @property
    def named(self) -> bool:  # type: ignore[override]
        labels = self.frame.columns
        return all(isinstance(labels[j], str) for j in self.offered)

    def read(self, tally: CellCounts) -> Iterator[Block]:
        return _blocks(self.frame, Decoder(self), tally)

    def named_columns(self) -> Columns:
        return frame_columns(self.frame)


class DaskTable(FrameTable):
    """Nothing tells whether its rows have changed, so it is imported anew each time."""

    in_memory = False

    def __init__(self, frame: Any, head: Any) -> None:
        super().__init__(frame, head)
        self.first_row = head.iloc[:1]

    def partition_reader(self) -> Any:
        """A function of a partition and a tally, for dask's own workers to call."""
        decoder = Decoder(self)
        decoder.table = decoder.vectors.table = "a partition of the DataFrame"
        if self.selection.is_vector:  # Every task starts out knowing their length.
            list(_partition_blocks(decoder, self.first_row, CellCounts()))
        return partial(_partition_blocks, decoder)

    def read(self, tally: CellCounts) -> Iterator[Block]:
        read = self.partition_reader()
        return (block for part in self.frame.partitions for block in read(part.compute(), tally))

    def _column(self, name: Any, is_index: bool) -> Iterator[Array]:
        for part in (self.frame.index if is_index else self.frame[name]).partitions:
            yield from series_values(part.compute())

    def named_columns(self) -> Columns:
        index = {} if self.frame.index.name is None else {self.frame.index.name: True}
        places = index | dict.fromkeys(self.frame.columns, False)
        return {str(name): partial(self._column, name, is_index) for name, is_index in places.items()}


def _partition_blocks(decoder: Decoder, frame: Any, tally: CellCounts) -> Iterator[Block]:
    return _blocks(frame, decoder, tally) if len(frame) else iter(())


def open_object(frame: Any, key: str | None) -> Source:
    if not hasattr(frame, "__dask_graph__"):
        return open_array(frame) if frame.ndim != 2 or frame.empty else FrameTable(frame, frame)
    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return DaskTable(frame, frame._meta)
    heads = (part.head(1 << 14, npartitions=-1) for part in frame.partitions)
    return DaskTable(frame, next(filter(len, heads), frame._meta))
