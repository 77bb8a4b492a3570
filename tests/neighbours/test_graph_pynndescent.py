"""Kept apart from the other graph tests, because pynndescent takes a while to compile."""

import pytest
from neighbours.test_graph import rows, true_recall
from scipy import sparse

import largescale as ls


@pytest.mark.parametrize(("metric", "known_as"), [("manhattan", "cityblock"), ("correlation", "correlation")])
def test_small_inputs_are_exact_under_other_metrics(metric, known_as):
    X = rows(200, 8)
    assert true_recall(ls.knn_graph(X, 5, metric), X, known_as) == 1


def test_sparse_rows_under_another_metric():
    X = sparse.random_array((150, 2000), density=0.05, rng=0, format="csr")
    assert true_recall(ls.knn_graph(X, 5, "manhattan"), X.toarray(), "cityblock") == 1


@pytest.mark.parametrize(("metric", "patch_rows"), [("euclidean", None), ("cosine", 900)])
def test_the_pynndescent_engine(metric, patch_rows):
    X = rows(2000, 10) + 1e6 * (metric == "euclidean")
    graph = ls.knn_graph(X, 10, metric, engine="pynndescent", patch_rows=patch_rows)
    assert (recall := true_recall(graph, X, metric)) > 0.9
    assert graph.recall == pytest.approx(recall, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "nearness"}, "Unknown metric"),
        ({"metric": "manhattan", "engine": "leaves"}, "serves euclidean"),
    ],
)
def test_a_metric_that_cannot_be_served_is_refused(options, message):
    with pytest.raises(ls.InputError, match=message):
        ls.knn_graph(rows(50, 3), **options)
