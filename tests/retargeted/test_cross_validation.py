"""alpha="auto" and graph_weight="auto"."""

import numpy as np
import pytest
from problems import blobs, reveal
from scipy import sparse
from sklearn.datasets import make_moons

import largescale as ls
from largescale.engine.dataset import Dataset
from largescale.retargeted.cross_validation import CrossValidation, validation_sample

FAMILY = ["LSR", "DLSR", "ReLSR", "SSGReLSR", "SSGLReLSR"]


def right(model, truth):
    return (model.transduction_ == truth).mean()


@pytest.mark.parametrize("d", [4, 50])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("with_graph", [False, True])
def test_held_out_scores_are_those_of_a_refit_without_the_fold(d, intercept, layout, with_graph):
    X, codes, _ = blobs(24, d)
    root, shift, alphas = np.random.default_rng(0).normal(size=(d, d)), np.full(d, 0.5), np.array([0.01, 2.0])
    validation = CrossValidation(layout(X), shift, codes, intercept)
    found = validation.held_out_scores(validation.spectrum(root @ root.T if with_graph else None), alphas)
    A = np.column_stack([X - shift, np.full(24, float(intercept))])
    for alpha, scores in zip(alphas, found, strict=True):
        M = np.pad(alpha * (np.eye(d) + with_graph * root @ root.T), (0, 1))
        for fold in validation.folds:
            assert np.bincount(codes[fold]).tolist() == [1, 1, 1]
            rest = np.delete(np.arange(24), fold)
            W = np.linalg.lstsq(A[rest].T @ A[rest] + M, A[rest].T @ np.eye(3)[codes[rest]])[0]
            np.testing.assert_allclose(scores[fold], A[fold] @ W, atol=1e-7)


@pytest.mark.parametrize("name", FAMILY)
def test_alpha_falls_where_small_columns_matter_and_rises_where_they_are_noise(name):
    X, truth, y = blobs(400, 6, per_class=15, spread=3)
    X[:, 0] = 300 * np.random.default_rng(1).normal(size=400)
    model = getattr(ls, name)().fit(X, y)
    assert model.alpha_ < 0.01 and right(model, truth) > right(getattr(ls, name)(0.3).fit(X, y), truth) + 0.1
    X, truth, y = blobs(400, 40, per_class=15, spread=0.5)
    assert getattr(ls, name)().fit(X, y).alpha_ > 0.1


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_chosen_numbers_give_the_same_model(name, kernel):
    X, _, y = blobs(200, per_class=8)
    model = getattr(ls, name)(kernel=kernel, n_components=30).fit(X, y)
    chosen = {"alpha": model.alpha_} | ({"graph_weight": model.graph_weight_} if "SSG" in name else {})
    again = getattr(ls, name)(kernel=kernel, n_components=30, **chosen).fit(X, y)
    assert again.alpha_ == model.alpha_
    np.testing.assert_allclose(again.decision_function(X), model.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("given", [{}, {"alpha": 0.01}])
def test_a_true_graph_gets_more_weight_than_a_misleading_one(given):
    X, truth, y = blobs(600, 60, per_class=15, spread=0.35)
    pairs = sparse.random_array((600, 600), density=0.05, rng=0).toarray()
    true, false = (
        ls.SSGReLSR(graph=pairs * ((truth[:, None] == truth) == same), **given).fit(X, y)
        for same in (True, False)
    )
    assert true.graph_weight_ / true.alpha_ > 10 * false.graph_weight_ / false.alpha_
    assert true.alpha_ == given.get("alpha", true.alpha_)


def test_alpha_is_chosen_beside_the_graph_weight_that_was_given():
    X, _, y = blobs(300, 20, per_class=15, spread=0.5)
    none, heavy = (ls.SSGReLSR(graph_weight=weight).fit(X, y) for weight in (0, 0.5))
    assert none.alpha_ == pytest.approx(ls.ReLSR().fit(X, y).alpha_) and heavy.graph_weight_ == 0.5
    assert heavy.alpha_ != pytest.approx(none.alpha_, rel=0.05)


@pytest.mark.parametrize("name", FAMILY[3:])
def test_the_solver_has_no_say_in_the_choice(name):
    X, _, y = blobs(150, per_class=8)
    assembled, free = (getattr(ls, name)(solver=solver).fit(X, y) for solver in ("auto", "matrix_free"))
    assert (free.alpha_, free.graph_weight_) == pytest.approx((assembled.alpha_, assembled.graph_weight_))


@pytest.mark.parametrize("name", FAMILY[3:])
def test_with_the_rbf_kernel_the_graph_carries_labels_along_a_curve(name):
    X, truth = make_moons(600, noise=0.06, random_state=0)
    y, kernel = reveal(truth, 2), {"kernel": "rbf", "n_components": 600, "gamma": 8}
    model = getattr(ls, name)(**kernel).fit(X, y)
    assert right(model, truth) > 0.99 > right(ls.ReLSR(**kernel).fit(X, y), truth) + 0.05
    features = model._fitted.predictor.features
    np.testing.assert_array_equal(features.nystrom.landmarks, features.scaling(X[y < 0], np.float64))


@pytest.mark.parametrize(("name", "labelled"), [("LSR", 1000), ("ReLSR", 30), ("SSGReLSR", 30)])
def test_choosing_reads_no_more_rows(name, labelled, small_blocks, monkeypatch):
    X, truth, _ = blobs(1000)
    y, read, blocks = np.where(np.arange(1000) < labelled, truth, -1), [], Dataset.blocks
    monkeypatch.setattr(
        Dataset, "blocks", lambda data, numbers: read.extend(numbers) or blocks(data, numbers)
    )
    getattr(ls, name)(0.1, **({"graph_weight": 0.1} if "SSG" in name else {})).fit(X, y)
    given = len(read)
    getattr(ls, name)().fit(X, y)
    assert len(read) == 2 * given


def test_lsr_from_sums_chooses_on_the_same_rows_as_the_others(small_blocks):
    X, truth, _ = blobs(1500, spread=0.5)
    assert ls.LSR().fit(X, truth).alpha_ == pytest.approx(ls.ReLSR().fit(X, truth).alpha_)


def test_the_sample_is_bounded_and_holds_several_rows_of_each_class_in_it():
    codes = np.random.default_rng(0).permutation(200_000) % 5000
    sample = validation_sample(codes)
    assert len(sample) == 640 and set(np.unique(codes[sample], return_counts=True)[1]) == {10}


def test_a_heavy_graph_term_and_alpha_do_not_both_shrink_the_scores():
    X, codes, _ = blobs(30)
    validation = CrossValidation(X, np.zeros(6), codes, True)
    assert validation.alpha(999 * np.eye(6)) == pytest.approx(validation.alpha() / 1000)
