"""pandas objects, used through their own methods so that pandas is never imported here."""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.io.formats.columns import Columns, feature_columns, with_gaps
from largescale.io.formats.matrix import choose, refuse_key
from largescale.io.formats.memory import TableRows, checked

NAME = "The DataFrame"


def series_values(series: Any) -> Iterator[Array]:
    missing = np.asarray(series.isna())
    yield with_gaps(np.asarray(series.astype(object) if missing.any() else series), missing)


def frame_columns(frame: Any) -> Columns:
    """The columns, and the index if it has a name."""
    named = {} if frame.index.name is None else {frame.index.name: frame.index}
    return {str(name): partial(series_values, series) for name, series in (*named.items(), *frame.items())}


def _first_cells(frame: Any) -> list[Any]:
    """What each column holds, judged by its dtype or, for objects and categories, by its first value."""
    return [
        0
        if dtype.kind in "biufc"
        else None
        if dtype.kind != "O"
        else next(iter(frame.iloc[:, j].dropna()), None)
        for j, dtype in enumerate(frame.dtypes)
    ]


def open_object(frame: Any, key: str | None, exclude: Sequence[str]) -> TableRows:
    if frame.ndim != 2 or frame.empty:
        return TableRows(NAME, checked(frame), None, {})
    names, cells = [str(name) for name in frame.columns], _first_cells(frame)
    if lists := [
        name for name, cell in zip(names, cells, strict=True) if isinstance(cell, list | np.ndarray)
    ]:
        vectors = frame.iloc[:, names.index(choose(NAME, lists, lists, key))]
        return TableRows(NAME, checked(vectors.tolist()), None, frame_columns(frame))
    refuse_key(NAME, key)
    kept = feature_columns(NAME, names, [isinstance(cell, Number) for cell in cells], exclude)
    features = frame if len(kept) == len(names) else frame.iloc[:, kept]
    named = all(isinstance(name, str) for name in features.columns)
    if all(getattr(dtype, "fill_value", None) == 0 for dtype in features.dtypes):
        matrix = features.sparse.to_coo()
    elif all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in features.dtypes):
        matrix = features.to_numpy(np.result_type(*set(features.dtypes)))
    else:
        matrix = features
    return TableRows(NAME, checked(matrix), list(features.columns) if named else None, frame_columns(frame))
