"""The labelled rows nearest to some others, for a model that kept no graph."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import joined
from largescale.engine.running import running
from largescale.errors import InputError
from largescale.io.data import open_data
from largescale.review.run import Run


def _nearest_in(start: int, block: Block, asked: Block, labelled: Array, n: int) -> tuple[Array, Array]:
    """For each asked row, the block's `n` nearest labelled rows and their distances."""
    from scipy.spatial.distance import cdist
    from sklearn.metrics import euclidean_distances

    here = labelled[slice(*np.searchsorted(labelled, (start, start + block.shape[0])))]
    # cdist takes differences, which keep the detail of rows far from the origin.
    distances = (euclidean_distances if sparse.issparse(block) else cdist)(asked, block[here - start])
    order = np.argsort(distances, axis=1, kind="stable")[:, :n]
    return here[order], np.take_along_axis(distances, order, axis=1)


def nearest_labels(run: Run, rows: Array, n: int, data: Any) -> dict[int, tuple[Array, Array]]:
    """For each of some ascending rows, the `n` nearest labelled rows and their euclidean distances.

    The features are read from `data`, or from where the run recorded them. Unless they are the run's, the
    result is empty.
    """
    model, origin, labelled = run.model, run.training.origin, run.labels.rows
    if not len(rows) or origin is None or (source := origin.address if data is None else data) is None:
        return {}
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        given = open_data(source, **origin.options)
        with running(None, None, None, False, given) as job:
            found = intake.as_fitted(job, given.source, model._schema, model.n_features_in_, "The model")
            if (features := intake.surveyed(job, found)).known.fingerprint != origin.fingerprint:
                return {}
            stage = job.passing()
            asked = joined(features.take(stage, "Reading rows", rows))
            parts = features.map(stage, "Comparing rows", _nearest_in, asked, labelled, n, holding=labelled)
            others, distances = map(np.hstack, zip(*parts, strict=True))
        order = np.argsort(distances, axis=1, kind="stable")[:, :n]
        return {row: (others[i, order[i]], distances[i, order[i]]) for i, row in enumerate(rows.tolist())}
    return {}
