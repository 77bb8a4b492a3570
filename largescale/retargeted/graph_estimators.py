"""The retargeted models that learn from unlabelled rows through a graph: SSGReLSR and SSGLReLSR."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from largescale.base.fitted import Fitted
from largescale.base.model import AUTO, NON_NEGATIVE, POSITIVE, POSITIVE_INT, number_or_none
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.running import seed_of
from largescale.engine.stage import Stage
from largescale.engine.wild import without_wild_cells
from largescale.errors import InputError
from largescale.graph.components import find_components
from largescale.graph.edges import ListEdges
from largescale.graph.embedded import embed, planned_features
from largescale.graph.embedding import SEARCH_WIDTH
from largescale.graph.given import GivenGraph
from largescale.graph.knn_graph import Graph
from largescale.graph.tiles import Edges
from largescale.graph.weights import Heat
from largescale.io.labels import Labels
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import NeighbourLists, Search, neighbour_lists
from largescale.retargeted.estimators import LinearModel
from largescale.retargeted.graph_kernel import (
    GraphKernelPredictor,
    graph_kernel,
    graph_kernel_needs,
    planned_graph_features,
)
from largescale.retargeted.graph_passes import GraphFit, GraphRegression, graph_needs

#: Defaults for the length of the lists. Unlike a number that the user gives, they shrink to fit tiny inputs.
#: A kernel's features can follow single edges, so they get the shorter lists, with fewer between classes.
NEIGHBOURS, CANDIDATES = 10, 32
#: The default cost of a unit of weight in the "sparse" graph, as a share of the rows' mean square norm.
SPARSITY = 0.01
#: kernel="graph" groups rows along this many of their neighbours. Further ones often cross between classes.
KERNEL_NEIGHBOURS = 15


class GraphModel(LinearModel):
    graph: Any
    graph_weight: Any
    n_candidates: Any
    metric: str
    metric_params: dict[str, Any] | None
    engine: str
    patch_rows: int | None
    solver: str

    _rule = "margin"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LinearModel._parameter_constraints,
        "kernel": [StrOptions({"linear", "rbf", "graph"})],
        "graph": "no_validation",
        "graph_weight": [NON_NEGATIVE, AUTO],
        "n_candidates": [POSITIVE_INT, AUTO, None],
        "metric": [str],
        "metric_params": [dict, None],
        "engine": [str],
        "patch_rows": [POSITIVE_INT, None],
        "solver": [StrOptions({"auto", "matrix_free"})],
    }

    def _list_length(self) -> tuple[Any, int]:
        """The setting for the number of neighbours, and its default."""
        return self.n_candidates, CANDIDATES if self.kernel == "linear" else NEIGHBOURS

    def _search(self, data: Dataset, seed: int = 0) -> Search:
        setting, default = self._list_length()
        k = min(default, data.shape[0] - 1) if setting in ("auto", None) else setting
        if self._searches_embedding():
            return Search(k, Metric("euclidean"), self.engine, self.patch_rows, seed, distinct=True)
        return Search(k, Metric(self.metric, self.metric_params or {}), self.engine, self.patch_rows, seed)

    def _searches_embedding(self) -> bool:
        """Whether neighbours are found as the default model finds them, among principal components."""
        return self.kernel == "graph" and self.metric in ("euclidean", "cosine")

    def _edges(self, lists: NeighbourLists) -> ListEdges:
        setting, held = self._list_length()[0], lists.indices.shape[1]
        if setting not in ("auto", None) and setting > held:
            raise InputError(
                f"The graph holds {held} neighbours for each row, fewer than the {setting} asked for."
            )
        automatic = held if self.kernel == "linear" else min(held, NEIGHBOURS)
        return ListEdges(lists, automatic if setting in ("auto", None) else setting)

    def _sizes(self, data: Dataset) -> tuple[int, float, Needs]:
        """The rows in a patch, the edges of a row, and what finding them needs."""
        search = self._search(data)
        patch_rows = search.patch_size(data)
        if self._graph is None:
            search.check(data)
            return patch_rows, search.n_neighbors, search.needs(data)
        if isinstance(self._graph, GivenGraph):
            return patch_rows, self._graph.degree, self._graph.needs(patch_rows)
        edges = self._edges(self._graph)
        return min(edges.patch_rows, patch_rows), edges.degree, Needs()

    def _needs(self, data: Dataset, targets: Labels) -> Needs:
        searched = planned_features(data, SEARCH_WIDTH) if self._searches_embedding() else data
        patch_rows, degree, searching = self._sizes(searched)
        kernel = Needs()
        if self.kernel == "graph":
            kernel = graph_kernel_needs(data, patch_rows, degree, self.n_components)
            data = planned_graph_features(data, self.n_components)
            patch_rows = min(patch_rows, self._search(data).patch_size(data))
        if self._list_length()[0] is None and data.shape[0] > patch_rows:
            raise InputError(
                f"n_candidates=None compares every pair of rows, so it is limited to one patch of "
                f"{patch_rows:,} rows, and there are {data.shape[0]:,}. Give a number of candidates."
            )
        model = self._regression()
        own = graph_needs(data, model, patch_rows, degree, len(targets.classes))
        # The search's scratch is gone before the tiles are made.
        own = replace(own, stored=max(own.stored - searching.stored, 0) + 8 * degree * data.shape[0])
        return searching + kernel + own + model.needs(data, targets, graph=True)

    def _graph_of(self, job: Job, data: Dataset, seed: int) -> tuple[Edges, Graph]:
        """The edges to cut into tiles, and the graph to show for them."""
        search = self._search(data, seed)
        if isinstance(self._graph, GivenGraph):
            return self._graph.edges(job, search.patch_size(data)), Graph(None, given=self._graph)
        lists = neighbour_lists(job, data, search) if self._graph is None else job.adopt(self._graph)
        edges = self._edges(lists)
        return edges, Graph(lists, degree=edges.degree)

    def _fit(self, job: Job, data: Dataset, targets: Labels) -> Fitted:
        seed = seed_of(self.random_state)
        if self.kernel != "graph":
            if self._graph is not None and data.known.spread == 0:
                raise InputError(
                    "The rows have no features that tell them apart. To label them from the graph alone, "
                    "use kernel='graph' (--kernel graph)."
                )
            data = without_wild_cells(job, data, targets) if self.rescale else data
            return self._fit_on(job, data, targets, seed, *self._graph_of(job, data, seed))
        embedded = embed(job, data, "cosine" if self.metric == "cosine" else "euclidean", seed)
        searched = embedded.dataset(embedded.embedding.search_width) if self._searches_embedding() else data
        edges, graph = self._graph_of(job, searched, seed)
        nearest = edges
        if isinstance(edges, ListEdges):
            nearest = replace(edges, degree=min(edges.degree, KERNEL_NEIGHBOURS))
        kernel, features = graph_kernel(job, embedded, nearest, graph, self.n_components, seed)
        fitted = self._fit_on(job, features, targets, seed, edges, graph)
        memory = fitted.memory + kernel.nbytes
        return replace(fitted, predictor=GraphKernelPredictor(kernel, fitted.predictor), memory=memory)

    def _fit_on(self, job: Job, data: Dataset, labels: Labels, seed: int, edges: Any, graph: Graph) -> Fitted:
        model, weight = self._regression(seed), number_or_none(self.graph_weight)
        # These rows may be wider than those among which the edges were found.
        bound = "most_rows" if isinstance(edges, ListEdges) else "patch_rows"
        edges = replace(edges, **{bound: self._search(data).patch_size(data)})

        def build(stage: Stage) -> Fitted:
            regression = GraphRegression(
                stage, data, labels, model, edges, self.solver == "matrix_free", weight
            )
            result, weighted = self._solve(regression, graph)
            reach = find_components(stage, regression.tiles, weighted.heat, labels.rows)
            fitted = self._labelled(stage, data, labels, result.features, result.fit, reach)
            fitted.attributes.update(
                graph_weight_=result.graph_weight, n_graph_components_=reach.n_components
            )
            if result.reconstruction_weight is not None:
                fitted.attributes.update(reconstruction_weight_=result.reconstruction_weight)
            assert fitted.training is not None
            return replace(fitted, training=replace(fitted.training, graph=weighted))

        settings = self._saved_params()
        return job.stage(
            type(self).__name__.lower(), (data.known.fingerprint, labels, model, graph, settings), build
        )

    def _solve(self, regression: GraphRegression, graph: Graph) -> tuple[GraphFit, Graph]:
        raise NotImplementedError


class SSGReLSR(GraphModel):
    """ReLSR plus graph_weight·Tr(WᵀZᵀLZW), for the Laplacian L of a fixed graph over all rows Z.

    `graph` is "knn", "sparse", a `Graph`, or your own: a matrix, an edge list or an AnnData `obsp` entry.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GraphModel._parameter_constraints,
        "n_neighbors": [POSITIVE_INT, AUTO],
        "weights": [StrOptions({"auto", "heat", "heat_unsquared", "mutual"})],
        "bandwidth": [POSITIVE, AUTO],
        "sparsity": [NON_NEGATIVE, AUTO],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        graph: Any = "knn",
        graph_weight: float | str = "auto",
        n_neighbors: int | str = "auto",
        weights: str = "auto",
        bandwidth: float | str = "auto",
        n_candidates: int | str | None = "auto",
        sparsity: float | str = "auto",
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        engine: str = "auto",
        patch_rows: int | None = None,
        solver: str = "auto",
        fit_intercept: bool = True,
        rescale: bool = True,
        kernel: str = "linear",
        n_components: int = 1000,
        gamma: float | None = None,
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    n_neighbors: Any
    weights: str
    bandwidth: Any
    sparsity: Any

    def _is_sparse(self) -> bool:
        return isinstance(self.graph, str) and self.graph == "sparse"

    def _list_length(self) -> tuple[Any, int]:
        return super()._list_length() if self._is_sparse() else (self.n_neighbors, NEIGHBOURS)

    def _heat(self, data: Dataset, lists: NeighbourLists) -> Heat:
        power = 1 if self.weights == "heat_unsquared" else 2
        if (bandwidth := number_or_none(self.bandwidth)) is None:
            return Heat.adapted(lists.typical, power)
        rescaled = self.rescale and lists.metric.name in ("euclidean", "l2")
        heat = Heat(bandwidth * (data.known.scaling.scale**power if rescaled else 1), power)
        if heat(np.array(lists.typical)) < 1e-100:
            suitable = bandwidth * Heat.adapted(lists.typical, power).width / heat.width
            raise InputError(
                f"bandwidth={bandwidth:g} is so narrow that the edge weights vanish to zero. "
                f"About {suitable:.3g} suits these rows; 'auto' chooses it."
            )
        return heat

    def _solve(self, regression: GraphRegression, graph: Graph) -> tuple[GraphFit, Graph]:
        survey = regression.data.known
        if graph.lists is None:
            return regression.fit_given(), graph
        if not self._is_sparse():
            heat = self._heat(regression.data, graph.lists)
            mutual = self.weights == "mutual" or (self.weights == "auto" and self.kernel == "rbf")
            result = regression.fit_heat(graph.lists.indices, heat, mutual)
            return result, replace(graph, learned=result.learned) if mutual else replace(graph, heat=heat)
        if (sparsity := number_or_none(self.sparsity)) is None:
            unit = self.rescale or self.kernel != "linear"
            sparsity = SPARSITY * (1 if unit else survey.spread**2 + survey.mean @ survey.mean)
        result = regression.fit_sparse(sparsity, self.n_candidates is None)
        return result, replace(graph, learned=result.learned)


class SSGLReLSR(GraphModel):
    """ReLSR with a graph S that is learned with it.

    Adds graph_weight·Σᵢⱼ‖Wᵀzᵢ − Wᵀzⱼ‖²Sᵢⱼ + reconstruction_weight·‖Zᵀ − ZᵀS‖². Each row is rebuilt from its
    `n_candidates` nearest, which `graph` may supply, or with None from all rows.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GraphModel._parameter_constraints,
        "reconstruction_weight": [POSITIVE, AUTO],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        graph: Any = None,
        graph_weight: float | str = "auto",
        reconstruction_weight: float | str = "auto",
        n_candidates: int | str | None = "auto",
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        engine: str = "auto",
        patch_rows: int | None = None,
        solver: str = "auto",
        fit_intercept: bool = True,
        rescale: bool = True,
        kernel: str = "linear",
        n_components: int = 1000,
        gamma: float | None = None,
        tol: float = 1e-2,
        max_iter: int = 50,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    reconstruction_weight: Any

    def _needs(self, data: Dataset, targets: Labels) -> Needs:
        if isinstance(self._graph, GivenGraph):
            raise InputError(
                "SSGLReLSR learns its own weights, so its graph must be a Graph from knn_graph, or the "
                "path of a saved graph or of a run with one. SSGReLSR takes a matrix or an edge list."
            )
        return super()._needs(data, targets)

    def _solve(self, regression: GraphRegression, graph: Graph) -> tuple[GraphFit, Graph]:
        result = regression.fit_learned(self.n_candidates is None, number_or_none(self.reconstruction_weight))
        return result, replace(graph, learned=result.learned, symmetric=False)
