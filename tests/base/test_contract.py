"""scikit-learn's contract, and the kinds of input and result that every classifier shares."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from problems import blobs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import largescale as ls
from largescale.engine.progress import Watcher, watched_by

NAMES = ["SemiSupervisedClassifier", "LSR", "DLSR", "ReLSR", "SSGReLSR", "SSGLReLSR"]
EXCEPTIONS = {"check_classifiers_classes": "It uses -1 as a class, and -1 means unlabelled."}


@parametrize_with_checks([getattr(ls, name)() for name in NAMES], expected_failed_checks=lambda _: EXCEPTIONS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_five_named_classes_survive_saving_and_pickling(name, tmp_path):
    X, truth, y = blobs(300, 8, 5, spread=8)
    names = np.array(["ant", "bee", "cow", "doe", "eel"], object)
    model = getattr(ls, name)().fit(X, np.where(y < 0, -1, names[y]))
    assert (model.transduction_ == names[truth]).mean() > 0.99
    assert model.label_distributions_.shape == (300, 5)
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1)
    model.save(tmp_path / "model.zarr")
    model.save(tmp_path / "run.zarr", training=True)
    alone, run = ls.load(tmp_path / "model.zarr"), ls.load(tmp_path / "run.zarr")
    for copy in (alone, run, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert copy.get_params() == model.get_params()
    assert not hasattr(alone, "transduction_") and not hasattr(alone, "label_distributions_")
    np.testing.assert_array_equal(run.transduction_, model.transduction_)


@pytest.mark.parametrize("name", ["SemiSupervisedClassifier", "SSGReLSR"])
def test_every_container_gives_the_same_result_and_lazy_input_a_lazy_one(name, tmp_path, small_blocks):
    X, _, y = blobs(700)
    X = np.round(X * 10 + 100)
    expected = getattr(ls, name)().fit(X, y)
    np.save(tmp_path / "rows.npy", X.astype(np.uint8))
    np.save(tmp_path / "labels.npy", y)
    padded = da.from_array(np.insert(X, [5, 5, 400], -1, axis=0), chunks=(90, 4))
    lazy = [
        (zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(50, 6), shards=(600, 6)), da.from_array(y)),
        (str(tmp_path / "rows.npy"), tmp_path / "labels.npy"),
        (padded[padded[:, 0] >= 0], {row: y[row] for row in np.flatnonzero(y >= 0)}),
    ]
    for rows, labels in [*lazy, (pd.DataFrame(X), pd.Series(y)), (X.tolist(), y.tolist())]:
        model = getattr(ls, name)().fit(rows, labels)
        for result in (model.transduction_, model.predict(rows), model.graph_.indices):
            assert isinstance(result, np.ndarray) == isinstance(rows, pd.DataFrame | list)
        np.testing.assert_array_equal(model.label_distributions_, expected.label_distributions_)
        np.testing.assert_array_equal(model.predict(rows), expected.predict(X))


def test_a_search_in_a_pipeline_builds_its_graph_once(tmp_path):
    class Searches(Watcher):
        count = 0

        def advance(self, title, done, total):
            self.count += title == "Finding neighbours" and done == total

    X, _, y = blobs(per_class=10, spread=3)
    pipeline = make_pipeline(StandardScaler(), ls.SSGReLSR(work_dir=tmp_path))
    with watched_by(searches := Searches()):
        search = GridSearchCV(pipeline, {"ssgrelsr__alpha": [0.01, 0.1, 1]}, cv=2).fit(X, y)
    assert searches.count == 3 and search.best_score_ > 0.9


@pytest.mark.parametrize("name", ["SemiSupervisedClassifier", "SSGReLSR"])
def test_a_fit_on_a_given_graph_is_cached_too(name, tmp_path, capsys):
    X, _, y = blobs()
    model = getattr(ls, name)(graph=ls.knn_graph(X), work_dir=tmp_path, verbose=True)
    for built in (True, False):
        model.fit(X, y)
        log = capsys.readouterr().err
        assert ("Labelling rows" in log) == built and "rebuilding" not in log


def test_a_later_fit_leaves_an_earlier_one_readable(tmp_path):
    X, _, y = blobs()
    np.save(tmp_path / "rows.npy", X)
    first = ls.SSGReLSR(work_dir=tmp_path / "work").fit(tmp_path / "rows.npy", y)
    labels = np.asarray(first.transduction_)
    second = clone(first).fit(tmp_path / "rows.npy", np.where(y < 0, -1, 2 - y))
    np.testing.assert_array_equal(first.transduction_, labels)
    np.testing.assert_array_equal(second.transduction_, 2 - labels)


def test_changed_data_never_meets_a_stale_stage(tmp_path):
    X, _, y = blobs()
    ls.SSGReLSR(work_dir=tmp_path).fit(X, y)
    X[-1] += 5
    np.testing.assert_array_equal(
        ls.SSGReLSR(work_dir=tmp_path).fit(X, y).coef_, ls.SSGReLSR().fit(X, y).coef_
    )


def test_predict_writes_a_table_and_never_over_its_input(tmp_path, small_blocks):
    X, _, y = blobs(700)
    model = ls.ReLSR().fit(X, y)
    stored = zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(70, 6))
    returned = model.predict(stored, out=tmp_path / "labels.csv", probabilities=True)
    table = pd.read_csv(tmp_path / "labels.csv")
    np.testing.assert_array_equal(table["label"], model.predict(X))
    np.testing.assert_array_equal(returned, table["label"])
    np.testing.assert_allclose(table[["p_0", "p_1", "p_2"]], model.predict_proba(X), atol=1e-4)
    with pytest.raises(ls.InputError, match="also the input"):
        model.predict(stored, out=tmp_path / "rows.zarr")
    np.testing.assert_array_equal(stored, X)
