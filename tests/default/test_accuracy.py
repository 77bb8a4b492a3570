"""The default model as a whole, on data whose answer is known."""

import json

import numpy as np
import pytest
from problems import reveal
from scipy import sparse
from sklearn import datasets

import largescale as ls

pytestmark = pytest.mark.filterwarnings("ignore::largescale.GraphWarning")


def fit(X, y, **settings):
    return ls.SemiSupervisedClassifier(**{"n_jobs": 1, **settings}).fit(X, y)


def first(truth, n):
    return np.where(np.arange(len(truth)) < n, truth, -1)


def accuracy(model, truth, y):
    return (model.transduction_ == truth)[y < 0].mean()


@pytest.fixture(scope="module")
def digits():
    X, y = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def test_two_labels_follow_curved_classes():
    X, truth = datasets.make_moons(600, noise=0.05, random_state=0)
    assert accuracy(fit(X, y := reveal(truth, 1)), truth, y) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_random_labels_of_overlapping_classes_do_about_as_well_as_the_majority(seed):
    rng = np.random.default_rng(seed)
    truth = (rng.random(1500) < 0.2).astype(int)
    X = rng.normal(size=(1500, 12)) + 0.15 * truth[:, None]
    assert accuracy(fit(X, y := first(truth, 60)), truth, y) > 0.75


@pytest.mark.parametrize("n_classes", [2, 60])
def test_hard_problems_stay_calibrated(n_classes):
    rng = np.random.default_rng(0)
    truth = np.arange(2400) % n_classes
    X = (
        rng.normal(size=(2400, 12))
        + (0.25 if n_classes == 2 else 0.8) * rng.normal(size=(n_classes, 12))[truth]
    )
    model = fit(X, y := first(truth, 600))
    score = accuracy(model, truth, y)
    assert 1 - score > 0.4 * (1 - 1 / n_classes)
    assert model.confidence_[600:].mean() == pytest.approx(score, abs=0.06)
    assert model.estimated_accuracy_[0] == pytest.approx(score, abs=0.05)


def test_digits_are_labelled_calibrated_and_predicted(digits):
    X, truth = digits
    model = fit(X[:1400], y := reveal(truth[:1400], 10))
    score = accuracy(model, truth[:1400], y)
    assert score > 0.96
    assert model.confidence_.mean() == pytest.approx(score, abs=0.04)
    assert model.estimated_accuracy_[1] < score < model.estimated_accuracy_[2]
    assert model.baseline_accuracy_[0] < model.estimated_accuracy_[0]
    assert json.loads(json.dumps(model.choices_))["class shares"] == "about even"
    assert model.unreached_.mean() < 0.03
    assert model.score(X[1400:], truth[1400:]) > score - 0.02
    predicted = model.predict_proba(X[1400:])
    for part in np.split(np.arange(60), [1, 3, 6, 13, 30]):
        np.testing.assert_array_equal(model.predict_proba(X[1400 + part]), predicted[part])


def test_noisy_rows_whose_neighbours_mean_little():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=1500)
    X = rng.normal(size=(1500, 100)) + 0.33 * rng.normal(size=(3, 100))[truth]
    model = fit(X[:1200], y := reveal(truth[:1200], 3))
    assert accuracy(model, truth[:1200], y) > 0.95
    assert model.score(X[1200:], truth[1200:]) > 0.94


def test_the_learned_metric_sees_past_a_wide_nuisance():
    X, truth = datasets.make_moons(1500, noise=0.06, random_state=0)
    X = np.c_[X, 0.7 * np.random.default_rng(0).normal(size=(1500, 5))]
    assert accuracy(fit(X, y := first(truth, 150)), truth, y) > 0.9


def test_the_forest_finds_a_rule_on_one_column_of_a_table():
    X = np.random.default_rng(0).normal(size=(1500, 10))
    truth = (np.abs(X[:, 0] - 0.3) < 0.5).astype(int)
    X *= 10.0 ** np.arange(10)
    model = fit(X[:1200], y := first(truth[:1200], 150))
    assert accuracy(model, truth[:1200], y) > 0.95 and model.score(X[1200:], truth[1200:]) > 0.95


def test_even_labels_do_not_make_uneven_classes_even():
    X, truth = datasets.make_blobs([1800, 150, 50], centers=[[0, 0], [5, 0], [0, 5]], random_state=0)
    model = fit(X, y := reveal(truth, 5))
    assert accuracy(model, truth, y) > 0.96
    assert model.choices_["class shares"].startswith("uneven")


def test_known_shares_move_the_boundary():
    X = np.random.default_rng(0).uniform(size=(800, 2))
    model = fit(X, {X[:, 0].argmin(): 0, X[:, 0].argmax(): 1}, class_prior=[0.8, 0.2])
    assert 0.7 < (model.transduction_ == 0).mean() < 0.9


def test_wrong_labels_are_the_most_doubted(digits):
    X, truth = digits
    y = first(truth, 200)
    y[:20] = (truth[:20] + np.arange(20) % 9 + 1) % 10
    model = fit(X, y)
    assert (np.argsort(-model.label_doubt_)[:20] < 20).sum() >= 17
    assert (model.label_alternative_[:20] == truth[:20]).sum() >= 18
    assert accuracy(model, truth, y) > 0.95


def test_a_solve_that_is_cut_short_says_so():
    with pytest.warns(match="before it converged"):
        model = fit(np.linspace(0, 1, 500)[:, None], {0: 0, 499: 1}, max_iter=3)
    assert (model.n_iter_, model.converged_) == (3, False)


def test_threads_do_not_change_the_result(digits):
    X, truth = digits
    one, two = (fit(X[:600], first(truth[:600], 80), n_jobs=n, max_anchors=300) for n in (1, 2))
    np.testing.assert_array_equal(one.label_distributions_, two.label_distributions_)


def test_many_rows_and_many_labels(monkeypatch):
    monkeypatch.setattr("largescale.default.ridge.LANDMARKS", 100)
    X, truth = datasets.make_blobs(2000, 8, centers=40, random_state=0)
    assert accuracy(fit(X, y := first(truth, 400)), truth, y) > 0.99


@pytest.mark.parametrize("order", ["by spread", "reversed"])
def test_the_order_of_the_columns_does_not_matter(order):
    X, truth = datasets.load_wine(return_X_y=True)
    y, columns = reveal(truth, 3), np.argsort(-X.std(axis=0)) if order == "by spread" else np.arange(13)[::-1]
    assert (fit(X[:, columns], y).transduction_ == fit(X, y).transduction_).mean() > 0.99


@pytest.mark.parametrize("units", [1, 10.0 ** (np.arange(64) % 4)])
@pytest.mark.parametrize(
    "cell", [(0, 20), (700, 20), (700, 0)], ids=["labelled", "unlabelled", "constant column"]
)
def test_a_wild_cell_leaves_the_other_rows_alone(digits, units, cell):
    X, truth = digits[0][:900] * units, digits[1][:900]
    clean = accuracy(fit(X, y := first(truth, 120)), truth, y)
    X[cell] = -1e9
    assert accuracy(fit(X, y), truth, y) > clean - 0.015


RNG = np.random.default_rng(0)
DEGENERATE = {
    "two rows": (np.array([[0.0], [1.0]]), 2),
    "every row labelled": (RNG.normal(size=(12, 3)), 12),
    "one row unlabelled": (RNG.normal(size=(12, 3)), 11),
    "all rows equal": (np.ones((30, 4)), 6),
    "duplicates": (np.repeat(RNG.normal(size=(3, 4)), 30, axis=0), 8),
    "more columns than rows": (RNG.normal(size=(10, 300)), 4),
    "huge values": (1e25 * RNG.normal(size=(40, 3)), 6),
    "tiny values": (1e-150 * RNG.normal(size=(40, 3)), 6),
    "empty sparse rows": (sparse.csr_array((30, 5000)), 6),
    "nearly empty sparse rows": (sparse.csr_array(sparse.eye_array(30, 5000, k=4990)), 6),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("max_anchors", [1, 5, 1000])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_input_gives_distributions(case, max_anchors):
    X, n_labels = DEGENERATE[case]
    model = fit(X, first(np.arange(X.shape[0]) % 2, n_labels), max_anchors=max_anchors)
    for probabilities in model.label_distributions_, model.predict_proba(X):
        assert probabilities.min() >= 0
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    for novelty in model.novelty_, model.predict_novelty(X):
        assert ((novelty >= 0) & (novelty <= 1)).all()
    for estimate, low, high in model.estimated_accuracy_, model.baseline_accuracy_:
        assert 0 <= low <= estimate <= high <= 1
    assert len(ls.suggest(model, 3)) == min(3, X.shape[0] - n_labels)


def test_a_large_fit_checks_one_fold_and_still_doubts_every_label(digits, monkeypatch):
    monkeypatch.setattr("largescale.default.cross_validation.PARALLEL_SCORES", 0)
    monkeypatch.setattr("largescale.default.cross_validation.ENOUGH_LABELS", 70)
    X, truth = digits[0][:700], digits[1][:700]
    y = first(truth, 300)
    y[:20] = (truth[:20] + 1) % 10
    model = fit(X, y)
    assert model.choices_["labels used to check"] == 75
    assert (np.argsort(-model.label_doubt_)[:20] < 20).sum() >= 16
