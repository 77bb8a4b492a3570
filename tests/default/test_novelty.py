"""Rows that are unlike every label: finding them, keeping them from the others, and the estimate."""

import numpy as np
import pytest
from problems import blobs, reveal
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs

import largescale as ls
from largescale.default.estimate import HeldOut, estimate_accuracy

pytestmark = pytest.mark.filterwarnings("ignore::largescale.GraphWarning")
X, TRUTH = load_digits(return_X_y=True)


def fit(X, y, **settings):
    return ls.SemiSupervisedClassifier(n_jobs=1, **settings).fit(X, y)


def at_random(truth, among, n):
    y, rows = np.full(len(truth), -1), np.random.default_rng(0).permutation(np.flatnonzero(among))[:n]
    y[rows] = truth[rows]
    return y


@pytest.mark.parametrize("max_anchors", [2000, 500])
def test_classes_with_no_label_are_flagged_doubted_and_asked_for(max_anchors):
    unknown = np.isin(TRUTH, [4, 7])
    model = fit(X, y := at_random(TRUTH, ~unknown, 200), max_anchors=max_anchors)
    assert model.unreached_[unknown].mean() > 0.8 and model.unreached_[~unknown].mean() < 0.05
    assert (model.confidence_[unknown] >= 0.9).mean() < 0.05
    np.testing.assert_array_equal(model.unreached_, model.novelty_ > 0.5)
    assert (model.predict_novelty(X[unknown] + 0.1) > 0.5).mean() > 0.8
    assert (model.transduction_ == TRUTH)[~unknown].mean() > 0.96
    assert model.estimated_accuracy_[1] < (model.transduction_ == TRUTH)[y < 0].mean() + 0.01
    sheet = ls.suggest(model, 6)
    assert {4, 7} <= set(TRUTH[sheet.rows]) and sheet["reason"][0] == "unlike any labelled row"


def test_a_batch_with_no_label_gets_what_predicting_it_would_give():
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 2000, p=[0.6, 0.25, 0.1, 0.05])
    rows, later = 2.5 * np.eye(10)[truth] + 0.6 * rng.normal(size=(2000, 10)), np.arange(2000) >= 1000
    rows[later, 9] += 7
    y = at_random(truth, ~later, 150)
    model, predicted = fit(rows, y), fit(rows[~later], y[~later]).score(rows[later], truth[later])
    assert (model.transduction_ == truth)[later].mean() > predicted - 0.03 > 0.9
    assert model.unreached_[later].mean() > 0.95
    assert model.estimated_accuracy_[2] - model.estimated_accuracy_[1] > 0.3


def test_far_rows_and_scattered_outliers_are_novel():
    rows, _, y = blobs(600, 12, 3, 8, spread=3)
    rng = np.random.default_rng(1)
    rows[np.flatnonzero(y < 0)[:5]] = 15 * rng.normal(size=(5, 12))
    model = fit(rows, y)
    assert model.unreached_[np.flatnonzero(y < 0)[:5]].all() and model.unreached_.mean() < 0.03
    far = np.repeat(10 * rng.normal(size=(6, 12)), 10, axis=0) + rng.normal(size=(60, 12))
    assert model.predict_novelty(far).min() > 0.5 and model.predict_proba(far).max() < 0.7


@pytest.mark.parametrize("max_anchors", [2000, 300])
@pytest.mark.parametrize("centred", [False, True], ids=["at the edge", "near every row"])
def test_blank_rows_cost_the_others_nothing(centred, max_anchors):
    rows, y = X[:900] - centred * X.mean(axis=0), reveal(TRUTH[:900], 5)
    clean = (fit(rows, y, max_anchors=max_anchors).transduction_ == TRUTH[:900]).mean()
    model = fit(np.r_[rows, np.zeros((8000, 64))], np.r_[y, np.full(8000, -1)], max_anchors=max_anchors)
    assert (model.transduction_[:900] == TRUTH[:900]).mean() > clean - 0.02
    assert model.unreached_[900:].all() and model.unreached_[:900].mean() < 0.05
    assert model.estimated_accuracy_[1] < 0.3


def test_rows_from_another_encoder_are_novel():
    rng, truth = np.random.default_rng(0), np.arange(4000) % 3
    rows = (rng.normal(size=(4000, 100)) + 3 * np.eye(100)[truth]) @ rng.normal(size=(100, 600))
    rows += rng.normal(size=rows.shape)
    model = fit(rows[:3000], reveal(truth[:3000], 20))
    assert (model.predict_novelty(rows[3000:]) > 0.5).mean() < 0.03
    assert (model.predict_novelty(rows[3000:, ::-1]) > 0.5).mean() > 0.95


def test_the_estimate_is_not_misled_by_labels_that_were_picked_for_being_hard():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=2000)
    rows = rng.normal(size=(2000, 4))
    rows[:, 0] += 2.6 * (truth - 0.5)
    hard = at_random(truth, np.abs(rows[:, 0]) < 0.6, 150)
    model = fit(rows, y := np.maximum(hard, at_random(truth, truth >= 0, 60)))
    assert (model.label_alternative_ == y[y >= 0]).mean() < 0.8
    assert model.estimated_accuracy_[0] == pytest.approx(
        (model.transduction_ == truth)[y < 0].mean(), abs=0.05
    )


def test_the_interval_allows_for_an_unknown_class_that_is_only_suspected():
    held = HeldOut(np.full(300, 0.99), np.ones(300, bool), np.ones(300), np.ones(300, bool))
    novelty = np.where(np.arange(1000) < 200, 0.2, 0)
    estimate, low, high = estimate_accuracy(held, np.array([100, 200]), np.full(1000, 0.99), novelty)
    assert low < 0.8 and 0.93 < estimate < 0.98 < high


def test_one_label_per_class_gives_a_wide_interval_and_flags_nothing():
    model = fit(X, reveal(TRUTH, 1))
    assert model.estimated_accuracy_[2] - model.estimated_accuracy_[1] > 0.25
    assert model.unreached_.mean() < 0.03 and (model.transduction_ == TRUTH).mean() > 0.75


def test_a_few_labels_that_lie_together_by_chance_flag_nothing():
    for seed in range(20):
        rows, truth = make_blobs([1800, 150, 50], centers=[[0, 0], [5, 0], [0, 5]], random_state=seed)
        assert fit(rows, reveal(truth, 5)).unreached_.mean() < 0.03


def test_many_labels_of_one_class_do_not_make_the_others_novel():
    y = np.maximum(reveal(TRUTH, 1), np.where(np.isin(TRUTH, [0, 4]), reveal(TRUTH, 80), -1))
    assert fit(X, y).unreached_.mean() < 0.25


def test_rows_that_a_graph_alone_does_not_connect_to_a_label_are_unreached():
    pairs = sparse.block_diag([np.ones((2, 2))] * 50)
    model = fit(None, {0: 0, 2: 1, 4: 0, 6: 1}, graph=pairs)
    np.testing.assert_array_equal(model.unreached_, np.arange(100) >= 8)


def test_labelling_every_copy_of_a_row_proves_nothing_more():
    y, copies = reveal(TRUTH[:400], 2), np.repeat(np.arange(400), 4)
    once, repeated = fit(X[:400], y), fit(X[copies], y[copies])
    assert repeated.choices_["labels used to check"] == 20 and len(repeated.label_doubt_) == 80
    np.testing.assert_allclose(repeated.estimated_accuracy_, once.estimated_accuracy_, atol=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_are_noise_earn_no_confidence(seed):
    truth = np.random.default_rng(seed).integers(3, size=600)
    model = fit(X[:600], reveal(truth, 6))
    assert (model.confidence_ >= 0.9).mean() < 0.1 and model.estimated_accuracy_[1] < 0.5
