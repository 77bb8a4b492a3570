"""A run's labels in an AnnData object, where scanpy looks for them."""

import warnings
from typing import Any

import numpy as np

from largescale.base.label_table import check_min_confidence, is_withheld
from largescale.base.labelling import SOURCES
from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats import library_of
from largescale.io.row_ids import REPEATED, digest, rows_of_ids
from largescale.review.run import Run
from largescale.store.lazy import LazyArray


def _rows_of(adata: Any, run: Run) -> Array:
    """The run's row for each observation, or -1."""
    if (ids := run.training.ids) is None:
        if adata.n_obs != run.n_rows:
            raise InputError(
                f"The AnnData has {adata.n_obs:,} observations, and the run {run.n_rows:,} rows and no "
                'ids to match them by. Fit with id_column="obs_names" (--id-column obs_names).'
            )
        return np.arange(run.n_rows)
    names = adata.obs.get(ids.name, adata.obs_names)
    if digest(ids) == digest(lambda: iter([np.asarray(names)])):
        return np.arange(run.n_rows)
    rows = rows_of_ids(ids, np.asarray(names))
    if len(repeated := np.asarray(names)[rows == REPEATED]):
        raise InputError(f"The run has several rows with the id {repeated[0]!r}, so it cannot be matched.")
    if (n_absent := int((rows < 0).sum())) == len(rows):
        raise InputError(f"None of the AnnData's observations is among the run's ids, from {ids.name!r}.")
    if n_absent:
        message = f"{n_absent:,} of the {len(rows):,} observations are not in the run, and get no label."
        warnings.warn(message, stacklevel=3)
    return rows


def annotate(
    adata: Any,
    model: Any,
    key: str = "largescale",
    *,
    min_confidence: float | None = None,
    graph: bool | str = False,
) -> None:
    """Put a run's labels in `adata.obs[key]`, with KEY_confidence, KEY_novelty, KEY_source, KEY_predicted.

    `model` is a fitted classifier or the path of a run. Observations are matched by its ids, if it has any.
    With `graph`, its graph goes into `obsp` too: as scanpy's default, or under a name for `neighbors_key`.
    """
    import pandas as pd

    if library_of(adata) != "anndata":
        raise InputError(f"annotate takes an AnnData and then a model, not a {type(adata).__name__} first.")
    check_min_confidence(min_confidence)
    run = Run.of(model, "annotate")
    if key in adata.obs and f"{key}_source" not in adata.obs:
        raise InputError(f"obs already has a column {key!r}, which would be lost. Choose another key.")
    rows = _rows_of(adata, run)
    if graph:
        if run.training.graph is None:
            raise InputError(f"This {type(run.model).__name__} has no graph. Make one with knn_graph.")
        run.model.graph_.to_anndata(adata, key=None if graph is True else graph)

    def values(column: LazyArray, gap: Any) -> Array:
        return np.where(rows < 0, gap, column[np.maximum(rows, 0)])

    codes, source = values(run.codes, np.int64(-1)), values(LazyArray(run.labelling.source), -1)
    confidence = values(run.confidence, np.nan)
    withheld = is_withheld(confidence, source, min_confidence)
    adata.obs[key] = pd.Categorical.from_codes(np.where(withheld, -1, codes), run.classes)
    adata.obs[f"{key}_confidence"] = confidence
    if run.labelling.novelty is not None:
        adata.obs[f"{key}_novelty"] = values(LazyArray(run.labelling.novelty), np.nan)
    elif f"{key}_novelty" in adata.obs:  # An earlier model's.
        del adata.obs[f"{key}_novelty"]
    adata.obs[f"{key}_source"] = pd.Categorical.from_codes(source, SOURCES)
    adata.obs[f"{key}_predicted"] = pd.Categorical.from_codes(codes, run.classes)
