"""The anchor level as a whole, on data whose answer is known."""

import json

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets

from largescale.graph.embedding import fit_embedding
from largescale.default.fit import fit_anchors
from largescale.graph.propagation import N_NEIGHBORS
from largescale.linalg.threads import using_threads
from largescale.neighbours.leaves import LeafIndex
from largescale.review.selection import choose_rows


def prepare(X):
    embedding = fit_embedding(X, "euclidean", 0)
    features, k = embedding.transform(X), min(N_NEIGHBORS, X.shape[0] - 1)
    return features, *LeafIndex.build(features[:, : embedding.search_width], k, 0).self_query(k)


def first_of_each(y, each):
    return np.concatenate([np.flatnonzero(y == label)[:each] for label in np.unique(y)])


def fit(X, y, rows, threads=1, **settings):
    with using_threads(threads):
        return fit_anchors(*prepare(X), y[rows], rows, y.max() + 1, **settings)


def accuracy(probabilities, y):
    return (probabilities.argmax(axis=1) == y).mean()


@pytest.fixture(scope="module")
def digits():
    X, y = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def test_two_labels_follow_curved_classes():
    X, y = datasets.make_moons(600, noise=0.05, random_state=0)
    assert accuracy(fit(X, y, first_of_each(y, 1)).probabilities, y) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_random_labels_of_overlapping_classes_do_about_as_well_as_the_majority(seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(1500) < 0.2).astype(int)
    X = rng.normal(size=(1500, 12)) + 0.15 * y[:, None]
    assert accuracy(fit(X, y, np.arange(60)).probabilities, y) > 0.75


@pytest.mark.parametrize("n_classes", [2, 60])
def test_hard_problems_stay_calibrated(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(4000) % n_classes
    X = rng.normal(size=(4000, 12)) + (0.25 if n_classes == 2 else 0.8) * rng.normal(size=(n_classes, 12))[y]
    found = fit(X, y, np.arange(600)).probabilities[600:]
    score = accuracy(found, y[600:])
    assert 1 - score > 0.4 * (1 - 1 / n_classes)
    assert found.max(axis=1).mean() == pytest.approx(score, abs=0.06)


def test_digits_are_labelled_calibrated_and_predicted(digits):
    X, y = digits
    result = fit(X[:1400], y[:1400], first_of_each(y[:1400], 10))
    score = accuracy(result.probabilities, y[:1400])
    assert score > 0.96
    assert result.probabilities.max(axis=1).mean() == pytest.approx(score, abs=0.04)
    assert result.accuracy[1] < score < result.accuracy[2]
    assert result.baseline_accuracy[0] < result.accuracy[0]
    assert json.loads(json.dumps(result.choices))["class shares"] == "about even"
    new = fit_embedding(X[:1400], "euclidean", 0).transform(X[1400:])
    predicted = result.predictor.probabilities(new)
    assert accuracy(predicted, y[1400:]) > score - 0.02
    for part in np.split(np.arange(60), [1, 3, 6, 13, 30]):
        np.testing.assert_array_equal(result.predictor.probabilities(new[part]), predicted[part])


def test_noisy_rows_whose_neighbours_mean_little():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    X = rng.normal(size=(1500, 100)) + 0.33 * rng.normal(size=(3, 100))[y]
    result = fit(X[:1200], y[:1200], first_of_each(y[:1200], 3))
    new = fit_embedding(X[:1200], "euclidean", 0).transform(X[1200:])
    assert accuracy(result.probabilities, y[:1200]) > 0.95
    assert accuracy(result.predictor.probabilities(new), y[1200:]) > 0.94


def test_even_labels_do_not_make_uneven_classes_even():
    X, y = datasets.make_blobs([1800, 150, 50], centers=[[0, 0], [5, 0], [0, 5]], random_state=0)
    result = fit(X, y, first_of_each(y, 5))
    assert accuracy(result.probabilities, y) > 0.96
    assert result.choices["class shares"].startswith("uneven")


def test_known_shares_move_the_boundary():
    X = np.random.default_rng(0).uniform(size=(800, 2))
    y = (X[:, 0] > 0.5).astype(int)
    rows = np.array([X[:, 0].argmin(), X[:, 0].argmax()])
    result = fit(X, y, rows, class_prior=np.array([0.8, 0.2]))
    assert 0.7 < (result.probabilities.argmax(axis=1) == 0).mean() < 0.9


def test_wrong_labels_are_the_most_doubted(digits):
    X, y = digits
    rows, given = np.arange(200), y.copy()
    given[:20] = (y[:20] + np.arange(20) % 9 + 1) % 10
    result = fit(X, given, rows)
    assert (np.argsort(-result.label_doubt)[:20] < 20).sum() >= 17
    assert (result.label_alternative[:20] == y[:20]).sum() >= 18
    assert accuracy(result.probabilities[200:], y[200:]) > 0.95


def test_rows_that_no_label_reaches_take_the_nearer_class():
    X, blob = datasets.make_blobs([100, 100, 40], centers=[[0, 0], [30, 0], [42, 0]], random_state=0)
    y = np.minimum(blob, 1)
    assert accuracy(fit(X, y, np.r_[first_of_each(blob, 3)[:6]]).probabilities, y) == 1


def test_a_solve_that_is_cut_short_says_so():
    X = np.linspace(0, 1, 500)[:, None]
    result = fit(X, (X[:, 0] > 0.5).astype(int), np.array([0, 499]), max_iter=3)
    assert (result.n_iter, result.converged) == (3, False)


def test_threads_do_not_change_the_result(digits):
    X, y = digits
    one, two = (fit(X[:600], y[:600], np.arange(80), threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.probabilities, two.probabilities)


def test_many_rows_and_many_labels(monkeypatch):
    monkeypatch.setattr("largescale.default.rehearsal.REHEARSAL_ROWS", 300)
    monkeypatch.setattr("largescale.default.ridge.LANDMARKS", 100)
    X, y = datasets.make_blobs(2000, 8, centers=40, random_state=0)
    assert accuracy(fit(X, y, np.arange(400)).probabilities, y) > 0.99


RNG = np.random.default_rng(0)
DEGENERATE = {
    "two rows": (np.array([[0.0], [1.0]]), 2),
    "every row labelled": (RNG.normal(size=(12, 3)), 12),
    "one row unlabelled": (RNG.normal(size=(12, 3)), 11),
    "all rows equal": (np.ones((30, 4)), 6),
    "duplicates": (np.repeat(RNG.normal(size=(3, 4)), 30, axis=0), 8),
    "more columns than rows": (RNG.normal(size=(10, 300)), 4),
    "huge values": (1e150 * RNG.normal(size=(40, 3)), 6),
    "tiny values": (1e-150 * RNG.normal(size=(40, 3)), 6),
    "empty sparse rows": (sparse.csr_array((30, 5000)), 6),
    "nearly empty sparse rows": (sparse.csr_array(sparse.eye_array(30, 5000, k=4990)), 6),
}


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_input_gives_distributions(case):
    X, n_labels = DEGENERATE[case]
    with np.errstate(all="raise", under="ignore"):
        result = fit(X, np.arange(X.shape[0]) % 2, np.arange(n_labels))
        predicted = result.predictor.probabilities(prepare(X)[0])
    for probabilities in result.probabilities, predicted:
        assert probabilities.dtype == np.float32
        assert probabilities.min() >= 0
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    for estimate, low, high in result.accuracy, result.baseline_accuracy:
        assert 0 <= low <= estimate <= high <= 1


def test_first_suggestions_visit_every_cluster():
    X, y = datasets.make_blobs(800, 6, centers=8, cluster_std=0.5, random_state=0)
    rows = choose_rows(*prepare(X)[1:], 8, np.array([], int), None, 0)
    assert set(y[rows]) == set(range(8))


def test_suggestions_are_doubtful_new_and_distinct():
    X = np.random.default_rng(0).uniform(size=(2500, 2))
    p = 1 / (1 + np.exp(30 * (X[:, 0] - 0.5)))
    lists = prepare(X)[1:]
    rows = choose_rows(*lists, 10, np.arange(50), np.c_[p, 1 - p], 0)
    assert np.abs(X[rows, 0] - 0.5).max() < 0.1
    rest = choose_rows(*lists, 9999, np.arange(2100), np.c_[p, 1 - p], 0)
    assert sorted(rest) == list(range(2100, 2500))
