"""The default model past its anchors."""

import numpy as np
import pytest
from problems import blobs, reveal
from sklearn.datasets import load_digits

import largescale as ls
from largescale.base import labelling
from largescale.store import records


def test_rows_outside_the_anchors_are_labelled_nearly_as_well(small_blocks):
    X, truth = load_digits(return_X_y=True)
    y = reveal(truth, 5)
    whole, capped = (
        ls.SemiSupervisedClassifier(max_anchors=n, patch_rows=700).fit(X, y) for n in (2000, 900)
    )
    assert (capped.transduction_ == truth).mean() > (whole.transduction_ == truth).mean() - 0.04 > 0.88
    np.testing.assert_array_equal(capped.transduction_[y >= 0], y[y >= 0])
    np.testing.assert_allclose(capped.confidence_, capped.label_distributions_.max(axis=1), atol=1e-5)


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
