"""The rounds that a run, or an estimator that is refitted, remembers."""

import numpy as np
import pandas as pd
import pytest
from problems import blobs, reveal

import largescale as ls

X, TRUTH, _ = blobs(200, spread=0.7)
FEW, MORE, MOST = (reveal(TRUTH, per_class) for per_class in (2, 5, 12))


def labelled(y):
    return ls.LSR().fit(X, y).transduction_


def curve(model):
    return [(each.n_labelled, each.changed) for each in model.rounds_]


def test_each_refit_with_other_labels_is_a_round():
    model = ls.LSR().fit(X, FEW).fit(X, MORE)
    expected = [(6, None), (15, np.mean(labelled(FEW) != labelled(MORE)))]
    assert curve(model) == expected and expected[1][1] > 0
    assert curve(model.fit(X, MORE)) == expected
    corrected = np.where(np.arange(200) == MORE.argmax(), 0, MORE)
    assert curve(model.fit(X, corrected)) == [*expected, (15, np.mean(labelled(MORE) != labelled(corrected)))]


def test_other_data_starts_again():
    other, _, y = blobs(200, seed=1)
    assert curve(ls.LSR().fit(X, FEW).fit(X, MORE).fit(other, y)) == [(12, None)]


def test_a_run_continues_whoever_saves_to_it(tmp_path):
    ls.LSR().fit(X, FEW).save(tmp_path / "run", training=True)
    ls.LSR().fit(X, MORE).save(tmp_path / "run", training=True)
    model = ls.load(tmp_path / "run").fit(X, MOST).fit(X, TRUTH)
    for _ in range(2):
        model.save(tmp_path / "run", training=True)
        assert [each.n_labelled for each in ls.load(tmp_path / "run").rounds_] == [6, 15, 36, 200]
    model.save(tmp_path / "model")
    assert not hasattr(ls.load(tmp_path / "model"), "rounds_")


def test_rows_are_followed_by_id_and_classes_through_a_new_name():
    frame = pd.DataFrame(X).add_prefix("x").assign(sku=[f"s{row}" for row in range(200)])
    model = ls.LSR().fit(ls.open_data(frame[:180], id_column="sku"), FEW[:180])
    before, order = model.transduction_, np.random.default_rng(0).permutation(200)
    moved = ls.open_data(frame.iloc[order], id_column="sku")
    assert len(model.fit(moved, np.where(np.arange(200) < 180, FEW, -1)[order]).rounds_) == 1
    model = ls.LSR().fit(ls.open_data(frame[:180], id_column="sku"), FEW[:180])
    model.fit(moved, np.array(["a", "b", "c", ""])[MORE[order]])
    after = np.searchsorted(["a", "b", "c"], model.transduction_)[np.argsort(order)]
    assert model.rounds_[1].changed == pytest.approx(np.mean(before != after[:180]))


def test_the_default_model_keeps_its_estimates():
    model = ls.SemiSupervisedClassifier(n_jobs=1)
    estimates = [model.fit(X, y).estimated_accuracy_ for y in (MORE, MOST)]
    assert [each.estimated_accuracy for each in model.rounds_] == estimates
