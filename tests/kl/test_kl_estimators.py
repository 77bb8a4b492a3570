"""The KL-weighted estimators, as users meet them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.datasets import load_digits, load_sample_image
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import HuberRegressor, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import largescale as ls
from largescale.engine import dataset
from largescale.kl.classifiers.representatives import class_quota

ORL = Path(__file__).parents[3] / "shared" / "data" / "orl_112x92.npz"
CLASSIFIERS = ["GLR", "COLR", "FLR", "WGLR", "WCOLR", "WFLR"]


def exceptions(model):
    return {} if isinstance(model, ls.KLRegressor) else {"check_classifiers_classes": "-1 means unlabelled"}


@parametrize_with_checks(
    [getattr(ls, name)() for name in [*CLASSIFIERS, "KLRegressor"]], expected_failed_checks=exceptions
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def signals(n, seed, d=200):
    """Rows of five similar classes."""
    centres = 2 + 0.15 * np.random.default_rng(0).normal(size=(5, d))
    y = np.arange(n) % 5
    return centres[y] + 0.05 * np.random.default_rng(seed).normal(size=(n, d)), y


def damaged(rows):
    rows = rows.copy()
    rows[:, :80] = np.random.default_rng(9).uniform(4, 30, (len(rows), 80))
    return rows


def outliers(n=3000, d=10):
    rng = np.random.default_rng(0)
    X, coef, wrong = rng.normal(size=(n, d)), rng.normal(size=d), rng.random(n) < 0.3
    return X, X @ coef + 5 + 0.5 * rng.normal(size=n) + wrong * rng.uniform(10, 100, n), coef, wrong


@pytest.mark.parametrize("name", ["GLR", "COLR", "FLR"])
def test_weights_rescue_damaged_queries(name):
    train, (clean, truth) = signals(40, 1), signals(50, 2)
    plain, weighted = getattr(ls, name)().fit(*train), getattr(ls, f"W{name}")().fit(*train)
    assert plain.score(clean, truth) == weighted.score(clean, truth) == 1
    assert plain.score(damaged(clean), truth) < 0.6
    assert weighted.score(damaged(clean), truth) == 1


@pytest.mark.parametrize("name", ["WGLR", "WCOLR"])
def test_explanation_finds_the_damage_and_repairs_it(name):
    clean = signals(10, 2)[0]
    model = getattr(ls, name)().fit(*signals(40, 1))
    found = model.explain(damaged(clean))
    np.testing.assert_allclose(found.weights.sum(axis=1), 1)
    assert found.weights[:, :80].sum(axis=1).max() < 1e-3
    assert np.abs(found.reconstruction - clean).mean() < 0.1
    lengths = np.linalg.norm(damaged(clean), axis=1, keepdims=True)
    np.testing.assert_allclose(found.coefficients @ model.atoms_ * lengths, found.reconstruction)


@pytest.mark.parametrize("name", ["FLR", "WFLR"])
def test_masked_features_have_no_say(name, tmp_path):
    clean, prior = signals(10, 2)[0], np.arange(200) >= 80
    np.save(tmp_path / "prior.npy", prior)
    model = getattr(ls, name)(prior=prior).fit(*signals(40, 1))
    X, y = signals(40, 1)
    from_file = getattr(ls, name)(prior=tmp_path / "prior.npy").fit(damaged(X), y)
    np.testing.assert_allclose(from_file.predict_proba(damaged(clean)), model.predict_proba(clean), atol=1e-9)
    found = model.explain(damaged(clean))
    assert not found.weights[:, :80].any()
    assert np.abs(found.reconstruction - clean).mean() < 0.1


@pytest.mark.parametrize("prior", [np.ones(3), np.zeros(200), -np.ones(200), np.full(200, np.nan)])
def test_a_bad_prior_is_refused(prior):
    with pytest.raises(ls.InputError, match="prior"):
        ls.WGLR(prior=prior).fit(*signals(10, 1))


def test_fixed_settings_are_used_as_given():
    model = ls.WFLR(alpha=0.03, gamma=1e-4, fusion_weight=0.2).fit(*signals(40, 1))
    found = model.explain(signals(3, 2)[0])
    assert (model.alpha_, model.gamma_, model.fusion_weight_) == (0.03, 1e-4, 0.2)
    assert set(found.alpha) == {0.03} and set(found.gamma) == {1e-4}
    assert model.n_iter_ == len(model.objective_) and (np.diff(model.objective_) <= 1e-15).all()


def test_unlabelled_rows_are_labelled_but_are_not_atoms():
    X, truth = signals(60, 1)
    X[20:] = damaged(X[20:])
    model = ls.WGLR().fit(X, np.where(np.arange(60) < 20, truth, -1))
    assert len(model.atoms_) == 20
    np.testing.assert_array_equal(model.transduction_, truth)


@pytest.mark.parametrize(
    ("counts", "most", "quota"), [([2, 50, 100], 42, 20), ([3, 5], 8, 5), ([4, 4, 4], 2, 1)]
)
def test_class_quota(counts, most, quota):
    assert class_quota(np.array(counts), most) == quota


def test_large_classes_are_summarised_in_blocks(monkeypatch, tmp_path):
    X, y = load_digits(return_X_y=True)
    labels = np.where((y[:1500] == 0) & (np.arange(1500) > 50), -1, y[:1500])
    whole = ls.COLR(max_atoms=150).fit(X[:1500], labels)
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 256)
    zarr.create_array(tmp_path / "X.zarr", data=X[:1500], chunks=(100, 64))
    blocked = ls.COLR(max_atoms=150).fit(tmp_path / "X.zarr", labels)
    assert 130 <= len(whole.atoms_) <= 150
    assert np.sum(whole.atom_labels_ == 0) == np.sum(labels == 0)
    np.testing.assert_allclose(blocked.atoms_, whole.atoms_, atol=1e-6)
    assert whole.score(X[1500:], y[1500:]) > 0.88


def test_saved_model_serves_lazy_and_sparse_queries(tmp_path):
    model, queries = ls.WFLR().fit(*signals(40, 1, d=1100)), damaged(signals(10, 2, d=1100)[0])
    model.save(tmp_path / "model.zarr")
    loaded = ls.load(tmp_path / "model.zarr")
    np.testing.assert_allclose(loaded.predict_proba(sparse.csr_array(queries)), model.predict_proba(queries))
    lazy = loaded.explain(zarr.create_array(tmp_path / "queries.zarr", data=queries)).weights
    assert not isinstance(lazy, np.ndarray)
    np.testing.assert_allclose(lazy[2:5], model.explain(queries).weights[2:5])


@pytest.mark.skipif(not ORL.exists(), reason="needs the ORL faces")
def test_orl_faces_keep_their_accuracy_under_damage():
    with np.load(ORL) as file:
        X, y = file["X"], file["y"]
    first, rng = np.arange(400) % 10 < 5, np.random.default_rng(0)
    model, clean, truth = ls.WGLR().fit(X[first], y[first]), X[~first], y[~first]
    covered = clean.reshape(-1, 112, 92).copy()
    photograph = load_sample_image("china.jpg")[:360:5, 140:500:5].mean(axis=2)
    for face in covered:
        top, left = rng.integers((41, 21))
        face[top : top + 72, left : left + 72] = photograph
    random = np.where(rng.random(clean.shape) < 0.8, rng.integers(256, size=clean.shape), clean)
    assert model.score(clean, truth) >= 0.88
    assert model.score(covered.reshape(clean.shape), truth) >= 0.77
    assert model.score(random, truth) >= 0.85


def test_regressor_beats_huber_and_names_the_outliers():
    X, y, coef, wrong = outliers()
    model = ls.KLRegressor().fit(X, y)
    assert np.linalg.norm(model.coef_ - coef) < np.linalg.norm(HuberRegressor().fit(X, y).coef_ - coef)
    assert model.intercept_ == pytest.approx(5, abs=0.05)
    assert model.sample_weights_.sum() == pytest.approx(1)
    assert model.sample_weights_[wrong].max() < model.sample_weights_[~wrong].min()
    np.testing.assert_allclose(model.fitted_values_, X @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_regressor_with_a_large_gamma_is_ridge(fit_intercept):
    X, y, _, _ = outliers()
    model = ls.KLRegressor(30.0, gamma=1e15, fit_intercept=fit_intercept).fit(X + 3, y)
    ridge = Ridge(30.0, fit_intercept=fit_intercept).fit(X + 3, y)
    np.testing.assert_allclose(model.predict(X), ridge.predict(X), rtol=1e-7)


def test_regressor_leaves_out_missing_targets_and_a_zero_prior():
    X, y, _, _ = outliers()
    first = np.arange(3000) < 1000
    expected = ls.KLRegressor().fit(X[first], y[first])
    for model in (
        ls.KLRegressor().fit(X, np.where(first, y, np.nan)),
        ls.KLRegressor().fit(X, y, prior=first),
    ):
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-9)
        assert not model.sample_weights_[1000:].any()


def test_regressor_from_files_in_blocks(monkeypatch, tmp_path):
    X, y, _, _ = outliers()
    y[7] = -1
    expected = ls.KLRegressor().fit(X, y)
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 512)
    zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(300, 10))
    pd.DataFrame({"row": np.arange(3000), "price": y})[::-1].to_csv(tmp_path / "y.csv", index=False)
    ls.KLRegressor().fit(tmp_path / "X.zarr", tmp_path / "y.csv").save(tmp_path / "run", training=True)
    run = ls.load(tmp_path / "run")
    run.write_labels(tmp_path / "fitted.csv")
    run.predict(tmp_path / "X.zarr", out=tmp_path / "new.parquet")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "fitted.csv")["weight"], expected.sample_weights_, atol=1e-9
    )
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "new.parquet")["prediction"], expected.predict(X))


def test_regressor_warns_when_it_runs_out_of_rounds():
    with pytest.warns(ConvergenceWarning):
        ls.KLRegressor(tol=1e-12, max_iter=1).fit(*outliers()[:2])


def test_gamma_widens_where_classes_differ_in_few_features():
    X, y = load_digits(return_X_y=True)
    weighted, plain = (
        model.fit(X[:600], y[:600]).score(X[1500:], y[1500:]) for model in (ls.WGLR(), ls.GLR())
    )
    assert weighted > plain - 0.06
