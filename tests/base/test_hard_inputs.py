"""Labels, geometry and numbers that break other tools."""

import numpy as np
import pytest
from problems import blobs, reveal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import largescale as ls

GRAPH_MODELS = ["SemiSupervisedClassifier", "SSGReLSR", "SSGLReLSR"]


@pytest.mark.parametrize("dtype", [object, str])
def test_minus_one_is_never_a_class_among_names(dtype):
    X, _, y = blobs()
    labels = np.array([["cat", "dog", "emu"][label] if label >= 0 else -1 for label in y], object).astype(
        dtype
    )
    model = ls.ReLSR().fit(X, labels)
    assert list(model.classes_) == ["cat", "dog", "emu"] and set(model.predict(X)) == set(model.classes_)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.tile([-1, 1], 30), "-1 means unlabelled"),
        (np.full(60, -1), "No row is labelled"),
        (np.zeros(60), "one class"),
        (np.arange(59) % 2, "59 labels for 60 rows"),
        ({3: "a", 60: "b"}, "row 60"),
    ],
)
def test_labels_that_cannot_be_learned_from(y, message):
    with pytest.raises(ls.InputError, match=message):
        ls.SemiSupervisedClassifier().fit(blobs(60)[0], y)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "1e\\+200")])
@pytest.mark.parametrize("width", [5, 2000])
def test_a_bad_value_is_named_by_its_row(value, word, width, small_blocks):
    X, _, y = blobs(700, width)
    model = ls.LSR().fit(X, y)
    X[613, 2] = value
    for call in (model.predict, lambda rows: model.fit(rows, y), ls.knn_graph):
        with pytest.raises(ls.InputError, match=f"Row 613 holds {word}.* in column 2"):
            call(X if width == 5 else sparse.csr_array(X))


@pytest.mark.parametrize("name", GRAPH_MODELS)
@pytest.mark.parametrize("patch_rows", [None, 340])
def test_a_blob_without_labels_is_flagged(name, patch_rows, small_blocks):
    X, truth, y = blobs(900, spread=100)
    with pytest.warns(ls.GraphWarning, match="No label reaches 300 of"):
        model = getattr(ls, name)(patch_rows=patch_rows).fit(X, np.where(y == 2, -1, y))
    np.testing.assert_array_equal(model.unreached_, truth == 2)
    np.testing.assert_array_equal(model.transduction_[truth < 2], truth[truth < 2])
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1)


def test_a_long_chain_with_few_iterations_warns_and_does_not_default_to_the_first_class():
    X, y = np.arange(2000.0)[:, None], {0: "near", 1999: "far"}
    with pytest.warns(ConvergenceWarning):
        model = ls.SemiSupervisedClassifier(max_iter=5).fit(X, y)
    assert not model.converged_
    assert set(model.transduction_[:800]) == {"near"} and set(model.transduction_[1200:]) == {"far"}


def test_a_row_whose_edges_weigh_nothing_is_flagged_and_keeps_a_distribution():
    X, _, y = blobs(100)
    X[np.argmin(y)] += 1000
    with pytest.warns(ls.GraphWarning, match="reaches 1 of"):
        model = ls.SSGReLSR(bandwidth=5.0, rescale=False).fit(X, y)
    assert np.flatnonzero(model.unreached_).tolist() == [np.argmin(y)]
    assert model.label_distributions_[np.argmin(y)].sum() == pytest.approx(1)


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_a_label_on_an_outlier_still_spreads_to_its_blob(name):
    X = np.random.default_rng(0).normal(size=(201, 2)) + np.repeat(
        [[0, 0], [60, 0], [70, 0]], [100, 100, 1], axis=0
    )
    model = getattr(ls, name)().fit(X, {0: 0, 200: 1})
    # The default model may call a blob's own furthest rows outliers.
    assert model.unreached_.sum() <= (3 if name == "SemiSupervisedClassifier" else 0)
    np.testing.assert_array_equal(model.transduction_, np.arange(201) >= 100)


def test_two_cliques_given_as_a_graph_are_used_as_they_are():
    S = sparse.block_diag([np.ones((20, 20)) - np.eye(20)] * 2, format="lil")
    S[19, 20] = S[20, 19] = 1
    model = ls.SSGReLSR(1e-3, graph=S, graph_weight=1.0).fit(sparse.eye_array(40), {0: "a", 39: "b"})
    assert "".join(model.transduction_) == "a" * 20 + "b" * 20
    assert (model.graph_.to_scipy() != S).nnz == 0


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (-sparse.eye_array(60, k=1), "negative"),
        (sparse.eye_array(50), "60 rows"),
        (sparse.csr_array(([1.0], [-1], [0] + [1] * 60), (60, 60)), "not a valid"),
        ("knnn", "does not exist"),
    ],
)
def test_a_bad_graph_is_refused(graph, message):
    X, _, y = blobs(60)
    with pytest.raises(ls.InputError, match=message):
        ls.SSGReLSR(graph=graph).fit(X, y)


@pytest.mark.parametrize("name", GRAPH_MODELS)
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_unscaled_pixels_pass_with_numpy_set_to_raise(name, n_jobs):
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    X = (rng.integers(200, size=(3, 784))[truth] + rng.integers(56, size=(300, 784))).astype(np.uint8)
    with np.errstate(all="raise"):
        model = getattr(ls, name)(n_jobs=n_jobs).fit(X, reveal(truth, 2))
        np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), truth)
    assert model.graph_.to_scipy().max() > 0.01


def test_a_bandwidth_that_wipes_out_the_weights_is_reported():
    X, _, y = blobs()
    with pytest.raises(ls.InputError, match="vanish"):
        ls.SSGReLSR(bandwidth=1e-6).fit(X, y)


def test_weights_under_cosine_are_not_negative():
    X, _, y = blobs(40)
    assert (
        ls.SSGReLSR(metric="cosine", n_neighbors=39).fit(X - X.mean(axis=0), y).graph_.to_scipy().data.min()
        > 0
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ls.SSGReLSR(n_neighbors=500), "below the 500 rows"),
        (ls.SSGLReLSR(n_candidates=None, patch_rows=400), "one patch"),
        (ls.SemiSupervisedClassifier(class_prior=[0.5, 0.5]), "3 positive shares"),
        (ls.SemiSupervisedClassifier(class_prior={0: 1, 1: 1, 7: 1}), "exactly these classes"),
        (ls.ReLSR(alpha=-1), "'alpha'"),
    ],
)
def test_settings_that_do_not_suit_the_data(model, message):
    X, _, y = blobs(500)
    with pytest.raises(ls.InputError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("name", [*GRAPH_MODELS, "LSR", "ReLSR"])
@pytest.mark.parametrize("X", [np.ones((30, 3)), np.array([[0.0], [1.0]])], ids=["constant", "two rows"])
def test_degenerate_rows_give_finite_answers(name, X):
    model = getattr(ls, name)().fit(X, {0: "a", 1: "b"})
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert list(model.transduction_[:2]) == ["a", "b"]


def test_a_job_too_large_for_its_classes_says_how_many_there_are():
    X, prices = np.random.default_rng(0).random((60_000, 2)), np.arange(60_000) % 39_000
    with pytest.raises(ls.InputError, match="39,000 classes"):
        ls.SemiSupervisedClassifier(memory_limit="1GB").plan(X, prices)
