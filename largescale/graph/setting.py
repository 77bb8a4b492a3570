"""What a model's `graph` stands for, checked against the data's rows or matched to them."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, slices
from largescale.engine.job import Job
from largescale.errors import InputError
from largescale.graph.entries import Entries, blocks_of, checked_matrix, list_entries, matrix_entries
from largescale.graph.given import GivenGraph, stored_graph
from largescale.graph.knn_graph import Graph
from largescale.io import row_ids
from largescale.io.class_names import Naming
from largescale.io.data import Data, label_sources, open_data
from largescale.io.edge_lists import EdgeList, array_edges, edge_list, refuse_distances
from largescale.io.formats import FORMATS, library_of
from largescale.io.formats.columns import COLUMN_BATCH, Columns, Tabular, find
from largescale.io.formats.location import COMPRESSIONS, Location
from largescale.io.key_columns import OWN_INDEX, RowNames
from largescale.io.label_tables import index_values
from largescale.io.row_ids import Ids
from largescale.io.rows import ArrayRows, Rows
from largescale.neighbours.search import NeighbourLists
from largescale.store import runs

#: The values of `graph` that ask a model to find its own.
SEARCHED = ("knn", "sparse")
CONNECTIVITIES = "obsp/connectivities"


def is_given(graph: Any) -> bool:
    return graph is not None and not (isinstance(graph, str) and graph in SEARCHED)


def _is_anndata(location: Location) -> bool:
    with location.reading():
        return location.suffix == ".h5ad" or location.fs.isdir(f"{location.path}/obs")


def _is_saved(location: Location) -> bool:
    """Whether a path is meant for a graph or a run that largescale saved."""
    with location.reading():
        if location.holds("zarr.json"):
            return location.fs.isdir(f"{location.path}/{runs.STAGES}") or location.suffix != ".zarr"
        return location.suffix not in (*FORMATS, *COMPRESSIONS) and not location.fs.exists(location.path)


def _saved(path: Any) -> Graph:
    kind, saved = runs.read(path)
    if kind == "graph":
        return saved
    if (training := saved.fitted.training) is None or training.graph is None:
        raise InputError(f"{runs.shown(path)} holds no graph. Give a saved graph, or a run with one.")
    return replace(training.graph, ids=training.ids)


def _obsp(adata: Any, key: str, **options: Any) -> Data:
    if key.endswith("distances"):
        raise refuse_distances(key, f"Use {key.removesuffix('distances')}connectivities.")
    return open_data(adata, key=key, **options)


def _opened(graph: Any, key: str | None = None, **options: Any) -> Graph | EdgeList | Data:
    """A graph of ours, a list of edges, or the rows of a matrix. `options` are those of `open_data`."""
    if isinstance(graph, Data):
        key = graph.options.get("key") or ""
        return _obsp(graph, key) if key.startswith("obsp/") else graph
    if isinstance(graph, Graph):
        return graph
    if library_of(graph) == "anndata":
        return _obsp(graph, key or CONNECTIVITIES, **options)
    if isinstance(graph, str | os.PathLike):
        path, inside, name = os.fspath(graph).rpartition("/obsp/")
        if inside and _is_anndata(Location.of(path)):
            return _obsp(path, f"obsp/{name}", **options)
        if _is_anndata(location := Location.of(graph)):
            return _obsp(graph, key or CONNECTIVITIES, **options)
        return _saved(graph) if _is_saved(location) else edge_list(graph) or open_data(graph, key=key)
    shape: Any = getattr(graph, "shape", ())
    is_square = len(shape) == 2 and shape[0] == shape[1] > 3
    if not is_square and (edges := edge_list(graph)) is not None:
        return edges
    if library_of(graph) == "pandas":  # Its rows and its columns both have names.
        if set(graph.columns) == set(graph.index) and graph.index.is_unique:
            graph = graph[graph.index]
        counts = row_ids.are_counting(next(index_values(graph.index)))
        ids = None if counts else partial(index_values, graph.index)
        return Data(ArrayRows(checked_matrix(graph)), graph, None, None if counts else OWN_INDEX, ids)
    if not sparse.issparse(graph) and len(shape := np.shape(graph)) == 2 and _lists_edges(shape):
        return array_edges("The edge list", np.asarray(graph))
    return Data(ArrayRows(checked_matrix(graph)), graph)


def _lists_edges(shape: tuple[int, ...]) -> bool:
    return shape[0] != shape[1] and (shape[1] in (2, 3) or shape[0] == 2)


def _as_edges(graph: Graph | EdgeList | Data) -> Graph | EdgeList | Data:
    """A stored array of two or three columns lists edges."""
    if not isinstance(graph, Data) or graph.source.sparse:
        return graph
    blocks = blocks_of(graph.source)
    if (
        (first := next(blocks)).shape[1] > 3
        and len(first) != 2
        and getattr(graph.source, "shape", [0])[0] != 2
    ):
        return graph
    whole = np.concatenate([first, *blocks])
    return array_edges(_name(graph), whole) if _lists_edges(whole.shape) else graph


def _name(graph: Data) -> str:
    return (
        f"The graph in {Location.of(graph.origin)}"
        if isinstance(graph.origin, str | os.PathLike)
        else "The graph"
    )


def _id_name(graph: Graph) -> str | None:
    return None if graph.ids is None else graph.ids.name


def _comparable(own: Ids | None, name: str | None, data: RowNames) -> RowNames:
    """The data with those ids that a graph's can be compared with, or with none."""
    if own is not None and name != data.name and (column := find(name, data.columns)) is not None:
        return replace(data, ids=data.columns[column], name=column)
    if own is None or data.ids is None or name == data.name:
        return data
    shared = (row_ids.rows_of_ids(data.ids, row_ids.sample_of(own)) != row_ids.ABSENT).any()
    return data if shared else replace(data, ids=None)


def _checked_lists(graph: Graph, data: RowNames) -> NeighbourLists:
    assert graph.lists is not None
    if graph.n_rows != data.n_rows:
        raise InputError(f"The graph has {graph.n_rows:,} rows, but the data has {data.n_rows:,}.")
    ids = _comparable(graph.ids, _id_name(graph), data).ids
    if graph.ids is not None and ids is not None and row_ids.digest(graph.ids) != row_ids.digest(ids):
        raise InputError(
            f"The graph was made for other rows, or for these in another order: its ids ({graph.ids.name}) "
            "differ from the data's. Make the graph again from this data."
        )
    return graph.lists


def _entries(graph: Graph | EdgeList | Data, data: RowNames) -> Entries:
    if isinstance(graph, EdgeList):
        return list_entries(graph, data)
    if isinstance(graph, Graph):
        rows: Any = graph.given.rows if graph.given else ArrayRows(graph.to_scipy())
        return matrix_entries("The graph", rows, graph.ids, _comparable(graph.ids, _id_name(graph), data))
    if (column := find(data.name, graph.columns)) is not None and not graph.ids_declared and data.declared:
        graph = graph.named_by(column)
    elif graph.ids is None and "obs_names" in graph.columns and "obs_names" in data.columns:
        graph = graph.named_by("obs_names")
    return matrix_entries(
        _name(graph), graph.source, graph.ids, _comparable(graph.ids, graph.id_column, data)
    )


def open_graph(job: Job, graph: Any, given: Data, n_rows: int) -> NeighbourLists | GivenGraph | None:
    """None if the model is to find its own graph. The user's own is read and stored here, once."""
    if not is_given(graph):
        return None
    data = given.row_names(n_rows)
    if isinstance(graph, str) and graph.startswith("obsp/"):
        if "obs_names" not in given.columns:
            raise InputError(f"The data is not an AnnData, so it has no {graph!r}. Give FILE.h5ad/{graph}.")
        return stored_graph(job, matrix_entries(graph, _obsp(given.origin, graph).source, None, data))
    opened = _as_edges(_opened(graph))
    if isinstance(opened, Graph) and opened.lists is not None:
        return _checked_lists(opened, data)
    return stored_graph(job, _entries(opened, data))


class NoFeatures(Tabular, Rows):
    """One column of zeros, for rows that are known only by their edges."""

    dtype = np.dtype(np.uint8)

    name = "The graph"

    def __init__(self, n_rows: int, in_memory: bool, columns: Columns) -> None:
        self.shape, self.in_memory, self._columns = (n_rows, 1), in_memory, columns

    def __reduce__(self) -> tuple[Any, ...]:
        return NoFeatures, (self.shape[0], self.in_memory, {})  # Tasks need no ids.

    def named_columns(self) -> Columns:
        return self._columns

    def read(self, start: int, stop: int) -> Array:
        return np.zeros((min(stop, self.shape[0]) - start, 1), self.dtype)


def _nodes(edges: EdgeList, least: int) -> tuple[int, Ids]:
    """The number of rows and their ids. Whole numbers that leave few gaps are row numbers."""
    nodes = edges.nodes()
    n = sum(map(len, nodes))
    if not all(batch.dtype.kind in "iu" or row_ids.are_whole(batch) for batch in nodes):
        return n, lambda: (batch.astype("T").astype(object) for batch in nodes)
    numbers = np.sort(np.concatenate([row_ids.id_codes(batch) for batch in nodes]).astype(np.int64))
    if numbers[0] >= 0 and (edges.numbered or numbers[-1] < max(2 * n, least)):
        n = max(int(numbers[-1]) + 1, least)
        return n, partial(row_ids.counting, n)
    return n, lambda: (numbers[part] for part in slices(n, COLUMN_BATCH))


def graph_rows(
    graph: Any,
    y: Any = None,
    *,
    key: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    **naming: Any,
) -> Data:
    """The rows of a graph that comes with no features, to pass in place of X.

    If y has one label for each row, it counts the last rows too, should they have no edges.
    """
    if not is_given(graph):
        raise InputError(
            "Without data, the rows come from a graph: give one with --graph (graph= in Python)."
        )
    opened = _as_edges(_opened(graph, key, label_column=label_column, id_column=id_column))
    in_memory, names = not isinstance(graph, str | os.PathLike), Naming.of(**naming)
    if isinstance(opened, Data):
        source = NoFeatures(next(blocks_of(opened.source)).shape[1], opened.source.in_memory, opened.columns)
        return replace(opened, source=source, naming=opened.naming.then(names))
    ids: Ids | None
    if isinstance(opened, Graph):
        n, ids, id_column = opened.n_rows, opened.ids, _id_name(opened)
        graph = opened  # A run may be refitted on its own graph, so its path is not an input to protect.
    else:
        one_per_row = isinstance(y, list | np.ndarray) and label_sources(y)[0] is not y
        (n, ids), id_column = _nodes(opened, len(y) if one_per_row else 0), id_column or "id"
    columns = {id_column: ids} if id_column and ids else {}
    return Data(NoFeatures(n, in_memory, columns), graph, label_column, id_column, naming=names)
