"""The default model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from largescale.base.classifier import Classifier
from largescale.base.fitted import Fitted, Training
from largescale.base.model import POSITIVE_INT, Model
from largescale.blocks import Array, Block
from largescale.default.two_levels import EmbeddedPredictor, TwoLevels
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.running import seed_of
from largescale.engine.stage import Stage
from largescale.errors import InputError
from largescale.graph.embedded import embed
from largescale.graph.knn_graph import Graph, given_lists
from largescale.graph.propagation import N_NEIGHBORS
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
    `graph` supplies neighbour lists in place of the model's own search.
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
        metric = Metric("euclidean" if self.metric in EMBEDDED_METRICS else self.metric)
        return Search(min(N_NEIGHBORS, data.shape[0] - 1), metric, "auto", self.patch_rows, seed)

    def _levels(self, labels: Labels, seed: int = 0) -> TwoLevels:
        return TwoLevels(self.max_anchors, self._prior(labels.classes), self.max_iter, seed)

    def _needs(self, data: Dataset, targets: Labels) -> Needs:
        search, levels = self._search(data), self._levels(targets)
        if self.graph is not None:
            given_lists(self.graph, data.shape[0])
            return levels.needs(data, targets, None)
        search.check(data)
        if self.metric in EMBEDDED_METRICS:
            return levels.needs(data, targets, search)
        return levels.needs(data, targets, None) + search.needs(data)

    def _fit(self, job: Job, data: Dataset, targets: Labels) -> Fitted:
        seed = seed_of(self.random_state)
        embedded = embed(job, data, "cosine" if self.metric == "cosine" else "euclidean", seed)
        if self.graph is not None:
            lists = job.adopt(given_lists(self.graph, data.shape[0]))
        else:
            searched = (
                embedded.dataset(embedded.embedding.search_width) if self.metric in EMBEDDED_METRICS else data
            )
            lists = neighbour_lists(job, searched, self._search(data, seed))
        levels = self._levels(targets, seed)

        def build(stage: Stage) -> Fitted:
            fit, labelling, n_components = levels.fit(stage, embedded, lists, targets)
            attributes = {
                "classes_": targets.classes,
                "estimated_accuracy_": fit.accuracy,
                "baseline_accuracy_": fit.baseline_accuracy,
                "choices_": {**embedded.embedding.choices, **fit.choices},
                "n_iter_": max(fit.n_iter, 1),
                "converged_": fit.converged,
                "n_graph_components_": n_components,
            }
            doubts = {
                "label_doubt_": fit.label_doubt,
                "label_alternative_": targets.classes[fit.label_alternative],
            }
            training = Training(targets, labelling, Graph(lists), embedded.features, attributes=doubts)
            fitted = Fitted(EmbeddedPredictor(embedded.embedding, fit.predictor), attributes, training)
            return replace(fitted, memory=1200 * len(fit.probabilities) + 4e7)

        return job.stage("default", (embedded.features, lists, targets, levels), build)

    def decision_function(self, X: Any) -> Any:
        """(n, c) log probabilities; for two classes, the log odds of the second."""
        c = len(getattr(self, "classes_", ()))
        return self._applied(X, _log_probabilities, np.float64, *([] if c == 2 else [c]))
