"""Label every anchor, and judge the result on labels that were held out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.anchors.embedding import SEARCH_WIDTH
from largescale.anchors.graph import heat_weights, spread, symmetric_graph
from largescale.anchors.predictor import Predictor
from largescale.blocks import Array
from largescale.numerics.kmeans import cell_means, nearest_centre

Interval = tuple[float, float, float]


@dataclass(frozen=True)
class AnchorFit:
    probabilities: Array
    predictor: Predictor
    #: The estimated accuracy on unlabelled rows, and the ends of its 90% interval.
    accuracy: Interval
    #: The same for a model that sees the labelled rows alone.
    baseline_accuracy: Interval
    choices: dict[str, Any]
    #: Per labelled row: higher when the given label is more likely wrong, and the class that others suggest.
    label_doubt: Array
    label_alternative: Array
    n_iter: int
    converged: bool


def _interval(right: Array) -> Interval:
    from scipy.special import betaincinv

    low, high = betaincinv(right.sum() + 0.5, (~right).sum() + 0.5, [0.05, 0.95])
    return float(np.clip(right.mean(), low, high)), float(low), float(high)


def fit_anchors(
    features: Array,
    indices: Array,
    distances: Array,
    labels: Array,
    labelled_rows: Array,
    n_classes: int,
    *,
    class_prior: Array | None = None,
    max_iter: int | None = None,
    seed: int = 0,
) -> AnchorFit:
    """Label the anchors from their neighbour lists and the `labels` of `labelled_rows`."""
    graph = symmetric_graph(indices, heat_weights(distances))
    prior = np.ones(n_classes, np.float32) if class_prior is None else np.asarray(class_prior, np.float32)

    def solve(used: Array) -> tuple[Array, int, bool]:
        sources = np.zeros((len(features), n_classes), np.float32)
        sources[labelled_rows[used], labels[used]] = 1
        solution = spread(graph, sources, 0.99, max_iter or 1000)
        scores = np.maximum(solution.x, 0)
        scores = (scores * prior / np.maximum(scores.mean(axis=0), 1e-20) + 1e-6) ** 2
        return scores / scores.sum(axis=1, keepdims=True), solution.n_iter, solution.converged

    folds = np.argsort(np.argsort(labels, kind="stable")) % 3
    held, plain = np.zeros((len(labels), n_classes)), np.zeros(len(labels), int)
    points = features[labelled_rows]
    for fold in range(3):
        out = folds == fold
        held[out] = solve(~out)[0][labelled_rows[out]]
        means, sizes = cell_means(points[~out], labels[~out], n_classes)
        plain[out] = (
            np.flatnonzero(sizes)[nearest_centre(points[out], means[sizes > 0])] if sizes.any() else 0
        )
    probabilities, n_iter, converged = solve(folds >= 0)
    width = features.shape[1]
    projection = np.eye(width, min(width, SEARCH_WIDTH), dtype=np.float32)
    return AnchorFit(
        probabilities,
        Predictor.build(features, projection, probabilities, 0.3, seed),
        _interval(held.argmax(axis=1) == labels),
        _interval(plain == labels),
        {"method": "spreading over the neighbour graph"},
        1 - held[np.arange(len(labels)), labels],
        held.argmax(axis=1),
        n_iter,
        converged,
    )
