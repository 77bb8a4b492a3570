"""`evaluate` and the splitter, against scikit-learn's metrics and model selection."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, cross_val_score

import largescale as ls
from largescale.cli.main import cli
from largescale.review import truth as truth_module

X, TRUTH = make_blobs(400, 5, centers=4, cluster_std=5, random_state=0)
Y = np.where(np.arange(400) < 40, TRUTH, -1)
NAMES = np.array(["ant", "bee", "cat", "dog"])


def fitted(names=None, rows=X):
    y = Y if names is None else dict(enumerate(np.array(names)[TRUTH[:40]].tolist()))
    return ls.LSR(n_jobs=1).fit(rows, y)


@pytest.mark.parametrize("name", ["SemiSupervisedClassifier", "ReLSR", "SSGReLSR", "GLR"])
def test_figures_agree_with_scikit_learn(name, monkeypatch):
    monkeypatch.setattr(truth_module, "BATCH", 64)
    model = getattr(ls, name)(n_jobs=1).fit(X, Y)
    result, pair = ls.evaluate(model, TRUTH), (TRUTH[40:], model.transduction_[40:])
    assert (result.n_rows, result["n_excluded"]) == (360, 40)
    assert result.accuracy == pytest.approx(metrics.accuracy_score(*pair))
    assert result.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(*pair))
    ours = [[of[key] for of in result.per_class.values()] for key in ("precision", "recall", "f1", "support")]
    np.testing.assert_allclose(ours, metrics.precision_recall_fscore_support(*pair, average=None))
    matrix = metrics.confusion_matrix(*pair)
    for mistake in result.confusions:
        matrix[mistake["true"], mistake["predicted"]] -= mistake["count"]
    np.testing.assert_array_equal(matrix, np.diag(matrix.diagonal()))
    assert json.loads(json.dumps(result, allow_nan=False))["accuracy"] == result.accuracy
    assert f"{result.accuracy:.1%}" in str(result)


def test_every_source_gives_the_same_figures(tmp_path):
    ids = [f"r{row}" for row in range(400)]
    model = fitted(NAMES, ls.open_data(pd.DataFrame(X).assign(sku=ids), id_column="sku"))
    names = NAMES[TRUTH]
    table = pd.DataFrame({"sku": ids, "kind": names, "note": "x"})[::-1]
    np.save(tmp_path / "truth.npy", names)
    table[["sku", "kind"]].to_csv(tmp_path / "truth.csv", index=False, sep=";")
    table.to_parquet(tmp_path / "truth.parquet", index=False)
    expected = ls.evaluate(model, names)
    sources = names.tolist(), dict(zip(ids, names, strict=True)), table.set_index("sku")["kind"]
    for source in (*sources, tmp_path / "truth.npy", str(tmp_path / "truth.csv")):
        assert ls.evaluate(model, source) == expected
    assert ls.evaluate(model, tmp_path / "truth.parquet", label_column="kind") == expected


def test_partial_truth_and_unseen_classes():
    model = fitted()
    result = ls.evaluate(model, {0: TRUTH[0], 50: model.transduction_[50], 51: 9})
    assert (result.accuracy, result.n_rows, result.n_excluded, result.unseen_classes) == (0.5, 2, 1, [9])
    assert result.per_class[9] == {"precision": None, "recall": 0, "f1": 0, "support": 1}
    assert "never saw: 9" in str(result)


def test_numbers_match_their_text():
    expected = ls.evaluate(fitted(), TRUTH).accuracy
    assert ls.evaluate(fitted(), TRUTH.astype(str)).accuracy == expected
    assert ls.evaluate(fitted(), TRUTH.astype(float)).accuracy == expected
    assert ls.evaluate(fitted(["0", "1", "2", "other"]), np.where(TRUTH < 3, TRUTH, -1)).unseen_classes == []
    assert ls.evaluate(fitted(["00", "01", "02", "03"]), TRUTH).accuracy == expected


def test_an_accent_matches_in_either_encoding():
    truth = np.array(["cafe\u0301", "b", "c", "d"])[TRUTH]
    result = ls.evaluate(fitted(["caf\u00e9", "b", "c", "d"]), truth)
    assert result.accuracy == ls.evaluate(fitted(), TRUTH).accuracy


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (np.array(["ant", "bee", "Cat", "dog"])[TRUTH], "differ only in case"),
        (TRUTH, "None of the true classes"),
        (NAMES[TRUTH][:-1], "399 labels for 400 rows"),
        (NAMES[np.r_[TRUTH, 0]], "401 labels for 400 rows"),
        ({0: "ant"}, "were trained on"),
        (np.full(400, -1), "No row has a true label"),
        (X[:, 0], "continuous"),
    ],
)
def test_bad_truth_is_refused(truth, cause):
    with pytest.raises(ls.InputError, match=cause):
        ls.evaluate(fitted(NAMES), truth)


def test_commands_take_a_run_and_refuse_other_stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = fitted()
    model.save("run", training=True)
    model.save("model")
    ls.KLRegressor(n_jobs=1).fit(X, X[:, 0] + TRUTH).save("regressor", training=True)
    ls.knn_graph(X, n_jobs=1).save("graph")
    np.save("truth.npy", TRUTH)
    result = CliRunner().invoke(cli, "evaluate run --truth truth.npy --json")
    assert json.loads(result.stdout)["accuracy"] == ls.evaluate(model, TRUTH).accuracy
    causes = {"model": "saved model alone", "regressor": "predicts numbers", "nothing": "does not exist"}
    for command in ("evaluate --truth truth.npy", "report", "suggest --suspect"):
        for path, cause in (causes | {"graph": "graph with no labels"}).items():
            result = CliRunner().invoke(cli, f"{command} {path}")
            assert (result.exit_code, result.stdout) == (2, "")
            assert cause in result.stderr


@pytest.mark.parametrize("y", [Y, np.where(Y < 0, None, NAMES[Y]), pd.Series(np.where(Y < 0, np.nan, Y))])
@pytest.mark.parametrize("shuffle", [{}, {"shuffle": True, "random_state": 1}])
def test_folds_are_stratified_and_keep_the_unlabelled_rows(y, shuffle):
    folds = list(ls.SemiSupervisedKFold(4, **shuffle).split(X, y))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(40))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(400))
        assert np.abs(np.bincount(TRUTH[test]) - np.bincount(TRUTH[:40]) / 4).max() < 1


def test_the_only_label_of_a_class_is_always_trained_on():
    y = np.r_[0, 0, 0, 1, 1, 1, 2, -1]
    assert all(6 in train for train, _ in ls.SemiSupervisedKFold(3).split(X[:8], y))
    with pytest.raises(ls.InputError, match="too few for 7 folds"):
        next(ls.SemiSupervisedKFold(7).split(X[:8], y))


def test_tuning_with_scikit_learn():
    cv = ls.SemiSupervisedKFold(3)
    scores = cross_val_score(ls.SemiSupervisedClassifier(n_jobs=1), X, Y, cv=cv, scoring="accuracy")
    assert len(scores) == 3
    assert scores.mean() > 0.6
    search = GridSearchCV(ls.SSGReLSR(n_jobs=1), {"alpha": [1e6, 0.1]}, cv=cv, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"alpha": 0.1}
