"""Predictions for a dask array or DataFrame, as a dask collection with the same partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError


@dataclass(frozen=True)
class _Prediction:
    """What every partition is put through. It is in dask's graph once."""

    model: Any
    function: Any
    #: No rows of what `function` gives.
    empty: Array
    convert: Callable[[Array], Array]

    def of_rows(self, rows: Any) -> Array:
        if not rows.shape[0]:
            return self.convert(self.empty)
        dtype, width = self.empty.dtype, self.empty.shape[1:]
        return np.asarray(self.model._applied(rows, self.function, dtype, *width, convert=self.convert))

    def of_frame(self, frame: Any) -> Any:
        import pandas as pd

        if (values := self.of_rows(frame)).ndim == 2:
            return pd.DataFrame(values, frame.index, self.model.classes_)
        return pd.Series(values, frame.index, name="prediction")


def _of_block(block: Any, prediction: _Prediction) -> Array:
    return prediction.of_rows(block)


def _of_partition(frame: Any, prediction: _Prediction) -> Any:
    return prediction.of_frame(frame)


def _detached(model: Any) -> Any:
    """The predictor alone, which a later refit leaves as it is. dask shares out the cores."""
    copy = type(model)(**model._saved_params(), memory_limit=model.memory_limit, n_jobs=1)
    copy._adopt(replace(model._fitted, training=None), lazy=False)
    return copy


def by_partition(model: Any, X: Any, function: Any, empty: Array, convert: Callable[[Array], Array]) -> Any:
    """`convert(function(predictor, rows))` for each partition of X, when it is computed."""
    import dask

    if X.ndim != 2:
        raise InputError(f"Rows must be a 2-D array or a DataFrame, and this has {X.ndim} dimensions.")
    prediction = _Prediction(_detached(model), function, empty, convert)
    shared = dask.delayed(prediction, traverse=False)
    if hasattr(X, "columns"):
        return X.map_partitions(_of_partition, shared, meta=prediction.of_frame(X._meta))
    if X.shape[1] != model.n_features_in_ and not np.isnan(X.shape[1]):
        raise InputError(
            f"X has {X.shape[1]} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )
    meta, X = convert(empty), X if X.numblocks[1] == 1 else X.rechunk({1: -1})
    chunks = (X.chunks[0], *((size,) for size in meta.shape[1:]))
    return X.map_blocks(_of_block, shared, chunks=chunks, drop_axis=[1] if meta.ndim == 1 else [], meta=meta)
