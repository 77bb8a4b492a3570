"""A saved model of the papers' families keeps its answers when the code's constants are retuned."""

import dataclasses
import shutil
import sys
from pathlib import Path

import numpy as np
from problems import blobs

import largescale as ls
from largescale.kl.classifiers.tuning import Tuning

PACKAGES = tuple(
    f"largescale.{name}" for name in ("retargeted", "kl", "linalg.nystrom", "graph.interpolation")
)


def retuned(value):
    if isinstance(value, dict):
        return {key: retuned(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(retuned, value))
    if type(value) is int:
        return value // 2
    return value * 0.7 if isinstance(value, float | np.ndarray) else value


def retune_everything(monkeypatch):
    modules = [module for name, module in sys.modules.items() if name.startswith(PACKAGES)]
    for module in modules:
        for name, value in vars(module).items():
            if name.isupper():
                monkeypatch.setattr(module, name, retuned(value))
    monkeypatch.setattr(Tuning.__init__, "__defaults__", retuned(Tuning.__init__.__defaults__))


def test_retuning_changes_new_fits_and_no_saved_model(tmp_path, monkeypatch):
    X, _, y = blobs(60, 2500, per_class=8, spread=0.1)
    X += 3
    queries = np.where(np.random.default_rng(0).random((6, 2500)) < 0.3, 9, X[:6])
    models = [ls.ReLSR(), ls.SSGReLSR(kernel="rbf"), ls.SSGReLSR(kernel="graph"), ls.FLR(), ls.WFLR()]
    expected = [model.fit(X, y).predict_proba(queries) for model in models]
    for number, model in enumerate(models):
        model.save(tmp_path / str(number))
    retune_everything(monkeypatch)
    for number, model in enumerate(models):
        np.testing.assert_allclose(
            ls.load(tmp_path / str(number)).predict_proba(queries), expected[number], atol=1e-9
        )
        assert np.abs(model.fit(X, y).predict_proba(queries) - expected[number]).max() > 1e-6


def test_released_models_are_upgraded_with_the_values_of_their_release(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "released" / "format-1.zip", tmp_path)
    names = ["flr", "wflr", "knn", "nystrom", "learned"]
    paths = [tmp_path / f"{name}-model.npz" for name in names]
    released = dataclasses.asdict(Tuning())
    retune_everything(monkeypatch)
    assert dataclasses.asdict(Tuning()) != released
    for path in paths:
        with np.load(path) as kept:
            found = ls.load(path.with_suffix("")).predict_proba(kept["rows"])
            np.testing.assert_allclose(found, kept["predicted"], atol=1e-5, err_msg=path.stem)
