"""Which rows are asked for, and which labels explain a row."""

import numpy as np
from sklearn.datasets import make_blobs

import largescale as ls
from largescale.review import pool
from largescale.review.run import Run


def test_first_suggestions_visit_every_cluster():
    X, truth = make_blobs(800, 6, centers=8, cluster_std=0.5, random_state=0)
    assert set(truth[ls.suggest(ls.knn_graph(X), 8).rows]) == set(range(8))


def test_suggestions_are_doubtful_with_a_few_at_random():
    X = np.random.default_rng(0).uniform(size=(1500, 2))
    model = ls.SemiSupervisedClassifier().fit(X, np.where(np.arange(1500) < 100, X[:, 0] > 0.5, -1))
    sheet = ls.suggest(model, 40)
    gaps, drawn = np.abs(X[sheet.rows, 0] - 0.5), sheet["reason"] == "random"
    assert 4 <= drawn.sum() <= 12 and np.median(gaps[~drawn]) < 0.05 < np.median(gaps[drawn])
    assert sorted(ls.suggest(model, 9999)) == list(range(100, 1500))


def test_a_large_run_is_answered_from_its_sample(monkeypatch):
    monkeypatch.setattr("largescale.graph.hierarchy.SAMPLE_ROWS", 100)
    X, truth = make_blobs([1000, 1000, 20], centers=[[0, 0], [9, 0], [0, 40]], random_state=0, shuffle=False)
    given = {row: truth[row] for row in range(0, 2000, 40)}
    run = Run.of(ls.SemiSupervisedClassifier(max_anchors=200).fit(X, given), "suggest")
    with monkeypatch.context() as patch:
        patch.setattr("largescale.store.stores.MemoryStore.read_chunk", None)
        assert 2 in truth[pool.choose_rows_of(run, 10, 0, np.empty(0, int))[0]]
    assert len(set(pool.choose_rows_of(run, 900, 0, np.empty(0, int))[0]) - set(given)) == 900
    rows, weights = pool.weightiest_labels(run, 1501, 3)
    assert set(truth[rows]) == {1} and 0.2 < weights.sum() <= 1
    assert np.linalg.norm(X[rows[0]] - X[1501]) < np.median(np.linalg.norm(X[1000:2000:40] - X[1501], axis=1))
