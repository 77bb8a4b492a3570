"""The default model."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from largescale.base.classifier import Classifier
from largescale.base.fitted import Fitted, Training
from largescale.base.model import POSITIVE_INT, Model
from largescale.blocks import Array, Block
from largescale.default.cross_validation import FitSettings
from largescale.default.passes import label_all, label_needs, predictor_bytes, top_size
from largescale.default.predictor import EmbeddedPredictor
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.running import seed_of
from largescale.engine.stage import Stage
from largescale.errors import InputError
from largescale.graph.edges import ListEdges
from largescale.graph.embedded import embed, embedding_needs, planned_features
from largescale.graph.embedding import SEARCH_WIDTH
from largescale.graph.given import GivenGraph
from largescale.graph.hierarchy import build_hierarchy, hierarchy_needs
from largescale.graph.knn_graph import Graph
from largescale.graph.propagation import N_NEIGHBORS
from largescale.graph.tiles import Edges
from largescale.io.labels import Labels
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import Search, neighbour_lists

#: Under these metrics the neighbours are searched among the embedded rows; under others, among the raw ones.
EMBEDDED_METRICS = ("euclidean", "cosine")


def _log_probabilities(predictor: EmbeddedPredictor, rows: Block) -> Array:
    logs = np.log(np.maximum(predictor.probabilities(rows), 1e-300, dtype=np.float64))
    return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs


class SemiSupervisedClassifier(Classifier):
    """Labels every row from a few, choosing its scaling, graph and blend from the data.

    `class_prior` gives known class shares, in the order of the sorted classes or as {class: share}.
    `graph` is a graph of your own: neighbour lists, a matrix of weights, an edge list or an AnnData's `obsp`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Model._parameter_constraints,
        "metric": [str],
        "class_prior": ["array-like", Mapping, None],
        "graph": "no_validation",
        "max_anchors": [POSITIVE_INT],
        "max_iter": [POSITIVE_INT],
        "patch_rows": [POSITIVE_INT, None],
    }
    metric: str
    class_prior: Any
    graph: Any
    max_anchors: int
    max_iter: int
    patch_rows: int | None
    random_state: Any

    def __init__(
        self,
        *,
        metric: str = "euclidean",
        class_prior: Any = None,
        graph: Any = None,
        max_anchors: int = 100_000,
        max_iter: int = 1000,
        patch_rows: int | None = None,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _prior(self, classes: Array) -> Array | None:
        if (prior := self.class_prior) is None:
            return None
        if isinstance(prior, Mapping):
            by_name = {str(name): share for name, share in prior.items()}
            if set(by_name) != set(names := [str(name) for name in classes.tolist()]):
                raise InputError(
                    f"class_prior must give a share for exactly these classes: {', '.join(names)}."
                )
            prior = [by_name[name] for name in names]
        shares = np.asarray(prior, np.float64)
        if shares.shape != classes.shape or not (np.isfinite(shares) & (shares > 0)).all():
            raise InputError(f"class_prior must hold {len(classes)} positive shares, one for each class.")
        return shares / shares.sum()

    def _search(self, data: Dataset, seed: int = 0) -> Search:
        embedded = self.metric in EMBEDDED_METRICS
        metric, k = Metric("euclidean" if embedded else self.metric), min(N_NEIGHBORS, data.shape[0] - 1)
        return Search(k, metric, "auto", self.patch_rows, seed, distinct=embedded)

    def _n_groups(self, data: Dataset, labels: Labels) -> int:
        return top_size(data.shape[0], labels, self.max_anchors, isinstance(self._graph, GivenGraph))

    def _needs(self, data: Dataset, targets: Labels) -> Needs:
        self._prior(targets.classes)
        search, n_groups = self._search(data), self._n_groups(data, targets)
        features, searched = planned_features(data), planned_features(data, SEARCH_WIDTH)
        patch_rows, degree = search.patch_size(searched), float(N_NEIGHBORS)
        if isinstance(self._graph, GivenGraph):
            edges, degree = self._graph.needs(patch_rows), self._graph.degree
        elif self._graph is not None:
            edges = Needs()
        else:
            search.check(data)
            edges = search.needs(searched if self.metric in EMBEDDED_METRICS else data)
        grouping = hierarchy_needs(features, patch_rows, degree, n_groups)
        return embedding_needs(data) + edges + grouping + label_needs(features, n_groups, targets)

    def _edges(self, job: Job, data: Dataset, searched: Dataset, seed: int) -> tuple[Edges, Graph]:
        search = self._search(data, seed)
        if isinstance(self._graph, GivenGraph):
            return self._graph.edges(job, search.patch_size(searched)), Graph(None, given=self._graph)
        if self._graph is not None:
            lists = job.adopt(self._graph)
        else:
            lists = neighbour_lists(job, searched if self.metric in EMBEDDED_METRICS else data, search)
        degree = min(N_NEIGHBORS, lists.indices.shape[1])
        return ListEdges(lists, degree, search.patch_size(searched)), Graph(lists)

    def _fit(self, job: Job, data: Dataset, targets: Labels) -> Fitted:
        seed = seed_of(self.random_state)
        embedded = embed(job, data, "cosine" if self.metric == "cosine" else "euclidean", seed)
        embedding, features = embedded.embedding, embedded.dataset()
        searched = embedded.dataset(embedding.search_width)
        edges, graph = self._edges(job, data, searched, seed)
        hierarchy = build_hierarchy(job, features, searched, edges, graph, self._n_groups(data, targets))
        table_axes = embedding.axes if embedding.is_table else None
        settings = FitSettings(
            self._prior(targets.classes), self._graph is not None, table_axes, self.max_iter, seed
        )

        def build(stage: Stage) -> Fitted:
            fit, top_level, labelling = label_all(stage, features, hierarchy, targets, settings)
            attributes = {
                "classes_": targets.classes,
                "estimated_accuracy_": fit.accuracy,
                "baseline_accuracy_": fit.baseline_accuracy,
                "choices_": (embedding.choices if data.known.spread else {}) | fit.choices,
                "n_iter_": max(fit.n_iter, 1),
                "converged_": fit.converged,
                "n_graph_components_": hierarchy.n_components,
            }
            doubts = {
                "label_doubt_": fit.label_doubt,
                "label_alternative_": targets.classes[fit.label_alternative],
            }
            training = Training(
                targets, labelling, graph, embedded.features, attributes=doubts, anchors=top_level
            )
            predictor = EmbeddedPredictor(embedding, fit.hand_down.predictor)
            return Fitted(predictor, attributes, training, predictor_bytes(fit.choices["anchors"]))

        return job.stage("default", (hierarchy.groups, targets, settings), build)

    def decision_function(self, X: Any) -> Any:
        """(n, c) log probabilities; for two classes, the log odds of the second."""
        c = len(getattr(self, "classes_", ()))
        return self._applied(X, _log_probabilities, np.float64, *([] if c == 2 else [c]))
