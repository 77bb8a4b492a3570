"""Each part of the search for a start, and of the choices on held-out rows, on a case that needs it."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import largescale as ls
from largescale.kl.classifiers.decision import ResidualClassifier, fuse
from largescale.kl.classifiers.dictionary import build_dictionary
from largescale.kl.classifiers.match import best_atoms
from largescale.kl.classifiers.search import search
from largescale.kl.classifiers.selection import FUSIONS, USUAL_FUSION, _calibrate
from largescale.kl.classifiers.tuning import Tuning


def unrelated_classes(covered):
    """Forty classes of two rows each, and for each a query whose first features blend all classes."""
    rng = np.random.default_rng(0)
    centres, codes = rng.uniform(0, 1, (40, 300)), np.arange(40).repeat(2)
    queries = centres + 0.02 * rng.normal(size=(40, 300))
    queries[:, :covered] = (0.5 + rng.normal(size=(40, 40)) @ (centres - 0.5) / 5)[:, :covered]
    return build_dictionary(centres[codes] + 0.02 * rng.normal(size=(80, 300)), codes), queries


def test_the_start_from_one_atom_finds_a_class_that_the_mean_misses():
    dictionary, queries = unrelated_classes(180)
    with_atom, without = (
        (ResidualClassifier(dictionary, tuning).probabilities(queries).argmax(axis=1) == range(40)).mean()
        for tuning in (Tuning(), Tuning(least_agreement=1))
    )
    assert with_atom > 0.9 and without < with_atom - 0.15


def test_the_gain_undoes_a_change_of_brightness():
    dictionary, queries = unrelated_classes(100)
    unit, lengths = dictionary.queries(0.3 * queries)
    drawn = best_atoms(dictionary, Tuning(), unit, lengths)[0] @ dictionary.whole.vectors
    assert np.abs(np.median(drawn[:, 100:] / unit[:, 100:], axis=1) - 1).mean() < 0.02


def test_a_penalty_that_begins_high_admits_lighting_before_the_occluder():
    rng = np.random.default_rng(0)
    face, light = 2 + rng.uniform(0, 1, 120), np.linspace(-2, 2, 120)
    rows, clean = (
        face + rng.normal(size=(n, 1)) * light + 0.1 * rng.normal(size=(n, 120)) for n in (100, 20)
    )
    dictionary, queries = build_dictionary(rows, np.arange(100) % 2), clean + 0.5 * (np.arange(120) >= 80)

    def error(**changes):
        found = ResidualClassifier(dictionary, Tuning(least_agreement=1, **changes)).explain(queries)
        return np.abs(found.reconstruction - clean).mean()

    assert error() < 0.95 * error(mean_alphas=(0.0,) * 10) < 0.8 * error(mean_alphas=())


def test_a_noisy_query_gets_a_larger_alpha_and_gamma():
    dictionary, clean = unrelated_classes(0)
    noisy = clean + 0.3 * np.random.default_rng(1).normal(size=clean.shape)
    low, high = (
        search(dictionary, Tuning(least_agreement=1), *dictionary.queries(x)) for x in (clean, noisy)
    )
    assert (high.alpha > 2 * low.alpha).all() and (high.gamma > 10 * low.gamma).all()


def test_fusion_gives_both_fits_the_same_spread():
    evidence = np.array([[[0, -2, -4], [-0.002, 0, -0.001]]])
    np.testing.assert_allclose(fuse(evidence, 0.25), [0.75 * evidence[0, 0] + 0.25 * np.array([-4, 0, -2])])


@pytest.mark.parametrize("useful", [0, 1])
def test_held_out_rows_move_the_fusion_towards_the_fit_that_is_right(useful):
    rng, codes = np.random.default_rng(0), np.arange(128) % 4
    evidence = rng.normal(size=(128, 2, 4))
    evidence[np.arange(128), useful, codes] += 2
    evidence -= evidence.max(axis=2, keepdims=True)
    assert (_calibrate(evidence, codes, FUSIONS)[0] - USUAL_FUSION) * (2 * useful - 1) > 0.1


def test_a_fit_uses_what_its_held_out_rows_chose_and_then_keeps_them_as_atoms():
    X, y = load_digits(return_X_y=True)
    model, new = ls.FLR().fit(X[:600], y[:600]), slice(600, 900)
    assert model.fusion_weight_ > USUAL_FUSION and len(model.atoms_) == 600
    confidence = model.predict_proba(X[new]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X[new], y[new]), abs=0.05)


def test_a_summarised_class_keeps_its_modes():
    rng = np.random.default_rng(0)
    modes, which = np.kron(np.eye(4), np.ones(5)), np.arange(400) % 4
    model = ls.COLR(max_atoms=12).fit(modes[which] + 0.05 * rng.normal(size=(400, 20)), which % 2)
    assert ((model.atoms_ @ modes.T).max(axis=0) > 0.99 * 5**0.5).all()
