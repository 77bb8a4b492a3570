"""pynndescent as a search engine, and exact search under its metrics. Importing this takes seconds."""

import inspect
import threading
import warnings
from numbers import Real
from typing import Any

import numba
import numpy as np
from pynndescent import NNDescent
from pynndescent.distances import named_distances
from pynndescent.sparse import sparse_named_distances, sparse_need_n_features
from scipy import sparse

from largescale.blocks import Array, Block, slices
from largescale.errors import InputError
from largescale.linalg.scaling import Scaling, power_of_two_scaling
from largescale.linalg.threads import map_rows, parallel_map
from largescale.neighbours.lists import Neighbours

#: numba's fallback thread pool aborts the process when two threads enter it at once.
_one_at_a_time = threading.Lock()
#: Metrics that scale with the rows and ignore a shift, so rows can be centred before float32 rounds them.
SHIFTLESS = (
    "euclidean",
    "manhattan",
    "taxicab",
    "l1",
    "chebyshev",
    "linfinity",
    "linfty",
    "linf",
    "minkowski",
)
LARGEST = float(np.finfo(np.float32).max)


def check_metric(name: str, params: dict[str, Any], is_sparse: bool) -> None:
    # The bit_ metrics take packed bytes, not features.
    known = sorted(
        n for n in (sparse_named_distances if is_sparse else named_distances) if not n.startswith("bit_")
    )
    if name not in known:
        rows = "sparse rows" if is_sparse else "rows"
        raise InputError(f"Unknown metric {name!r} for these {rows}. Choose from: {', '.join(known)}.")
    _in_order(name, params, is_sparse)


def _in_order(metric: str, params: dict[str, Any], is_sparse: bool) -> dict[str, Any]:
    """The metric's arguments as its function takes them: pynndescent passes them on by position."""
    function = (sparse_named_distances if is_sparse else named_distances)[metric]
    arguments = list(inspect.signature(getattr(function, "py_func", function)).parameters.values())
    arguments = [one for one in arguments[4 if is_sparse else 2 :] if one.name != "n_features"]
    names = [one.name for one in arguments]
    if unknown := sorted(params.keys() - set(names)):
        takes = f"takes {', '.join(names)}" if names else "takes none"
        raise InputError(f"metric_params has {unknown[0]!r}, but the {metric} metric {takes}.")
    # The defaults of arrays are placeholders for two columns.
    if missing := [
        one.name for one in arguments if one.name not in params and not isinstance(one.default, Real)
    ]:
        raise InputError(f"The {metric} metric needs {missing[0]!r} in metric_params.")
    values = {one.name: params.get(one.name, one.default) for one in arguments}
    return {
        name: np.asarray(value, np.float64) if isinstance(value, list) else value
        for name, value in values.items()
    }


def _scaling(rows: Block, metric: str) -> Scaling:
    if metric in SHIFTLESS and not sparse.issparse(rows):
        return power_of_two_scaling(rows[:4096])
    return Scaling(np.zeros(1, np.float32), 1.0)


def _single(rows: Block, scaling: Scaling) -> Block:
    if not sparse.issparse(rows):
        return map_rows(scaling, rows)
    rows = sparse.csr_matrix(rows, dtype=np.float32, copy=True)
    rows.sort_indices()
    return rows


def descend(rows: Block, k: int, metric: str, params: dict[str, Any], seed: int) -> Neighbours:
    """About the k nearest of each row, which may include itself. Lists can be short."""
    n, scaling = rows.shape[0], _scaling(rows, metric)
    with _one_at_a_time, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        # One thread, because its result depends on the number. Wider lists than asked for raise the recall.
        index = NNDescent(
            _single(rows, scaling),
            metric,
            _in_order(metric, params, sparse.issparse(rows)),
            n_neighbors=min(k + 8, n - 1) if n > k + 1 else k,
            random_state=seed,
            n_jobs=1,
        )
        indices, distances = index.neighbor_graph
    found = Neighbours.empty(n, k)
    found.offer(np.arange(n), indices, np.nan_to_num(distances * scaling.scale, nan=LARGEST, posinf=LARGEST))
    return found


@numba.njit(nogil=True)
def _dense_table(distance: Any, queries: Array, rows: Array, arguments: Any, out: Array) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = distance(queries[i], rows[j], *arguments)


@numba.njit(nogil=True)
def _sparse_table(distance: Any, queries: Any, rows: Any, arguments: Any, out: Array) -> None:
    for i in range(out.shape[0]):
        a, b = queries[0][i], queries[0][i + 1]
        for j in range(out.shape[1]):
            c, d = rows[0][j], rows[0][j + 1]
            out[i, j] = distance(queries[1][a:b], queries[2][a:b], rows[1][c:d], rows[2][c:d], *arguments)


def exact_search(queries: Block, rows: Block, k: int, metric: str, params: dict[str, Any]) -> Neighbours:
    scaling, arguments = (
        _scaling(queries, metric),
        tuple(_in_order(metric, params, sparse.issparse(rows)).values()),
    )
    queries, rows = _single(queries, scaling), _single(rows, scaling)
    found = Neighbours.empty(queries.shape[0], k)

    def search(part: slice) -> None:
        table = np.empty((part.stop - part.start, rows.shape[0]), np.float32)
        if sparse.issparse(rows):
            width = (rows.shape[1],) if metric in sparse_need_n_features else ()
            both = [(matrix.indptr, matrix.indices, matrix.data) for matrix in (queries[part], rows)]
            _sparse_table(sparse_named_distances[metric], *both, (*arguments, *width), table)
        else:
            _dense_table(named_distances[metric], queries[part], rows, arguments, table)
        table = np.nan_to_num(table * scaling.scale, nan=LARGEST, posinf=LARGEST)
        found.offer(
            np.arange(part.start, part.stop), np.broadcast_to(np.arange(rows.shape[0]), table.shape), table
        )

    parallel_map(search, slices(queries.shape[0], 16))
    return found
