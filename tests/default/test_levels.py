"""The default model on the graph hierarchy, and on graphs that users give."""

import sys

import numpy as np
import pytest
from problems import blobs, reveal
from scipy import sparse
from sklearn.datasets import load_digits

import largescale as ls
from largescale.base import labelling
from largescale.store import records
from largescale.store.lazy import LazyArray


def test_merged_rows_are_labelled_nearly_as_well(small_blocks):
    X, truth = load_digits(return_X_y=True)
    y = reveal(truth, 5)
    whole, capped = (
        ls.SemiSupervisedClassifier(max_anchors=n, patch_rows=700).fit(X, y) for n in (2000, 180)
    )
    assert capped.choices_["anchors"] <= 180 + 50
    assert (capped.transduction_ == truth).mean() > (whole.transduction_ == truth).mean() - 0.02 > 0.92
    np.testing.assert_array_equal(capped.transduction_[y >= 0], y[y >= 0])
    np.testing.assert_allclose(capped.confidence_, capped.label_distributions_.max(axis=1), atol=1e-5)

    hierarchy, features = (
        capped._fitted.training.anchors.hierarchy,
        np.asarray(LazyArray(capped._fitted.training.features), float),
    )
    top = hierarchy.top
    assert top.sizes.sum() == len(X) and np.mean(LazyArray(hierarchy.shares)[:, 1] > 0) > 0.9
    np.testing.assert_allclose(top.masses @ top.means, features.sum(axis=0), atol=1e-2)
    np.testing.assert_allclose(
        (top.means.T * top.masses) @ top.means + len(X) * top.within, features.T @ features, atol=1e-2
    )


@pytest.mark.parametrize("max_anchors", [899, 600, 300, 100])
def test_merging_makes_no_row_novel(max_anchors):
    X, _, y = blobs(1100, 30, per_class=15)
    model = ls.SemiSupervisedClassifier(max_anchors=max_anchors).fit(X[:900], y[:900])
    assert model.unreached_.mean() < 0.02 and (model.predict_novelty(X[900:]) > 0.5).mean() < 0.03


def test_new_labels_reuse_the_hierarchy(tmp_path):
    X, truth, y = blobs(1000)
    model = ls.SemiSupervisedClassifier(max_anchors=200, work_dir=tmp_path)
    assert "Grouping similar rows" in model.fit(X, y)._fitted.training.costs
    assert "Grouping similar rows" not in model.fit(X, reveal(truth, 9))._fitted.training.costs


def test_a_tight_limit_gives_the_same_labels(tmp_path, small_blocks):
    X, _, y = blobs(4000, spread=2)
    np.save(tmp_path / "rows.npy", X)
    model = ls.SemiSupervisedClassifier(max_anchors=500, patch_rows=900)
    roomy = model.fit(X, y).label_distributions_
    limit = model.plan(tmp_path / "rows.npy", y).memory + 1000
    assert model.set_params(memory_limit=limit).plan(tmp_path / "rows.npy", y).disk > 0
    np.testing.assert_array_equal(model.fit(tmp_path / "rows.npy", y).label_distributions_, roomy)
    with pytest.raises(ls.ResourceError, match=r"needs .* the limit is"):
        model.set_params(memory_limit=limit - 2000).fit(tmp_path / "rows.npy", y)


def test_the_saved_model_does_not_grow_with_the_unlabelled_rows():
    def size(m):
        X, _, y = blobs(m)
        return sum(
            map(len, records.encode(ls.SemiSupervisedClassifier(max_anchors=300).fit(X, y)._saved(False)))
        )

    assert size(6000) < 1.2 * size(600)


def test_only_the_likeliest_of_many_classes_are_kept(monkeypatch):
    monkeypatch.setattr(labelling, "KEPT_VALUES", 1000)
    X, truth, y = blobs(3000, 10, 60, 3, spread=6)
    model = ls.SemiSupervisedClassifier(max_anchors=1000).fit(X, y)
    assert model._fitted.training.labelling.classes.shape == (3000, 16)
    assert (model.label_distributions_.argmax(axis=1) == truth).mean() > 0.98
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [4, 40])
def test_a_graph_of_the_raw_rows_can_be_given(metric, k):
    X, truth = load_digits(return_X_y=True)
    model = ls.SemiSupervisedClassifier(graph=ls.knn_graph(X * 1000, k, metric)).fit(
        X * 1000, reveal(truth, 5)
    )
    assert (model.transduction_ == truth).mean() > 0.92 and model.graph_.n_neighbors == k


def random_graph(classes, seed=0):
    """Each row is joined to five random rows of its own class."""
    rng, n = np.random.default_rng(seed), len(classes)
    targets = [rng.choice(np.flatnonzero(classes == own), 5) for own in classes]
    return sparse.csr_array((np.ones(5 * n), (np.repeat(np.arange(n), 5), np.ravel(targets))), (n, n))


@pytest.mark.parametrize("max_anchors", [900, 899, 100])
@pytest.mark.parametrize("form", ["matrix", "lists", "no features"])
def test_a_perfect_graph_counts_when_the_features_are_noise(form, max_anchors):
    X, truth, y = blobs(900, 6, 10, 3, spread=0)
    graph = ls.knn_graph(20 * np.eye(10)[truth] + X[::-1, :1], 8) if form == "lists" else random_graph(truth)
    model = ls.SemiSupervisedClassifier(graph=graph, max_anchors=max_anchors, patch_rows=400)
    model.fit(None if form == "no features" else X, y)
    assert (model.transduction_ == truth).mean() > 0.995 and model.unreached_.mean() < 0.03
    if form == "matrix":
        assert (
            np.median(model.predict_proba(np.random.default_rng(5).normal(size=(200, 6))).max(axis=1)) < 0.5
        )


@pytest.mark.parametrize("max_anchors", [900, 300])
def test_a_useless_graph_counts_for_little(max_anchors):
    X, truth, y = blobs(900, 8, 4, 10, spread=1.2)
    # Groups along a useless graph say nothing of the features, which leaves what the labels alone can do.
    peer = ls.SemiSupervisedClassifier() if max_anchors == len(X) else ls.LSR()
    alone = (peer.fit(X, y).transduction_ == truth).mean()
    model = ls.SemiSupervisedClassifier(graph=random_graph(np.zeros(900)), max_anchors=max_anchors).fit(X, y)
    assert (model.transduction_ == truth).mean() > alone - 0.03


def test_retuning_a_constant_leaves_a_saved_model_alone(tmp_path, monkeypatch):
    X, _, y = blobs(300)
    X *= 10.0 ** np.arange(6)
    model = ls.SemiSupervisedClassifier().fit(X, y)
    model.save(tmp_path / "model")
    expected = model.predict_proba(X * 1.1), model.predict_novelty(X * 1.1)
    for name, module in list(sys.modules.items()):
        if name.startswith(("largescale.default.", "largescale.graph.")):
            for constant, value in list(vars(module).items()):
                if constant.isupper() and type(value) in (int, float) and constant != "LINE":
                    monkeypatch.setattr(module, constant, 2 * value)
    loaded = ls.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X * 1.1), expected[0])
    np.testing.assert_array_equal(loaded.predict_novelty(X * 1.1), expected[1])
