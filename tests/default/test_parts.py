"""The parts of the default model, each against a slow or known answer."""

import numpy as np
import pytest
from scipy import sparse, special, stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from largescale.default.anchors import Anchors
from largescale.default.class_prior import ClassPrior, estimated_prior, refined_prior
from largescale.default.estimate import HeldOut, estimate_accuracy
from largescale.default.forest import grow_forest
from largescale.default.gaussians import ClassMoments, quadratic_scores
from largescale.default.labelled import LabelledNodes
from largescale.default.reach import fit_novelty
from largescale.default.ridge import kernel_ridge, linear_ridge
from largescale.default.stacking import cross_fitted, fit_stack


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def labels_of(codes):
    return LabelledNodes(np.arange(len(codes)), codes, codes.max() + 1)


def anchors_of(points, masses=None, within=None):
    n, d = points.shape
    masses = np.ones(n, np.float32) if masses is None else masses
    return Anchors(
        points, masses, np.zeros((d, d)) if within is None else within, sparse.eye_array(n, format="csr")
    )


def test_the_discriminants_are_gaussian_log_densities(rng):
    codes = np.arange(90) % 3
    points = (rng.normal(size=(90, 4)) * (1 + codes[:, None]) + codes[:, None]).astype(np.float32)
    means = [points[codes == k].mean(axis=0) for k in range(3)]
    own = [np.cov(points[codes == k].T, bias=True) for k in range(3)]
    pooled, memberships = np.mean(own, axis=0), np.eye(3, dtype=np.float32)[codes]

    def assert_densities(scores, covariances):
        densities = [
            stats.multivariate_normal(*pair).logpdf(points) for pair in zip(means, covariances, strict=True)
        ]
        assert np.ptp(scores - np.transpose(densities), axis=1).max() < 0.02

    linear = ClassMoments.of(anchors_of(points), memberships).discriminant()(points)
    assert_densities(linear, [pooled + 0.15 * np.trace(pooled) / 4 * np.eye(4)] * 3)
    shared = pooled + 0.05 * np.trace(pooled) / 4 * np.eye(4)
    shapes = [0.7 * (30 * one + 4 * shared) / 34 + 0.3 * shared for one in own]
    assert_densities(quadratic_scores(anchors_of(points), memberships), shapes)


def test_groups_give_the_moments_of_their_rows(rng):
    points, groups = (
        rng.normal(size=(200, 3)).astype(np.float32),
        np.r_[np.arange(20), rng.integers(20, size=180)],
    )
    means, memberships = (
        np.array([points[groups == g].mean(axis=0) for g in range(20)]),
        np.eye(2)[np.arange(20) % 2],
    )
    merged = anchors_of(
        means, np.bincount(groups).astype(np.float32), np.cov((points - means[groups]).T, bias=True)
    )
    found, expected = (
        ClassMoments.of(merged, memberships),
        ClassMoments.of(anchors_of(points), memberships[groups]),
    )
    np.testing.assert_allclose(found.means, expected.means, atol=1e-5)
    np.testing.assert_allclose(found.within, expected.within, atol=1e-5)


def test_the_ridge_regressions_agree_with_scikit_learn(rng):
    points, labels = rng.normal(3, 2, (200, 7)).astype(np.float32), labels_of(np.arange(40) % 3)
    targets = np.eye(3)[labels.codes]
    expected = Ridge(alpha=0.3 * 28).fit(points[:40], targets).predict(points)
    np.testing.assert_allclose(linear_ridge(points, 28, labels)(points), expected, atol=1e-4)
    peer = KernelRidge(alpha=0.05, kernel="rbf", gamma=1.5 / 28).fit(
        points[:40], targets - targets.mean(axis=0)
    )
    np.testing.assert_allclose(
        kernel_ridge(points, 28, labels)(points), peer.predict(points) + targets.mean(axis=0), atol=1e-3
    )


def test_out_of_bag_votes_have_not_seen_their_label(rng):
    points, codes = rng.normal(size=(300, 4)).astype(np.float32), rng.integers(2, size=300)
    forest, votes = grow_forest(points, codes, 2, np.eye(4, dtype=np.float32), 0)
    assert (forest(points).argmax(axis=1) == codes).mean() > 0.97
    assert (votes.argmax(axis=1) == codes).mean() < 0.6


def test_firm_shares_undo_most_of_a_bias_and_loose_ones_are_bayes_rule(rng):
    scores, shares = rng.normal(size=(5000, 3)) + np.array([2, 0, 0]), np.array([0.2, 0.3, 0.5])
    firm, loose = (
        ClassPrior(shares, firmness, shares).posterior(scores, np.ones(5000, np.float32))
        for firmness in (0.8, 0)
    )
    np.testing.assert_allclose(firm.mean(axis=0), shares, atol=0.08)
    np.testing.assert_allclose(loose, special.softmax(scores + np.log(shares), axis=1), atol=1e-5)


def test_small_differences_in_share_need_many_labels():
    shares = np.array([0.3, 0.28, 0.22, 0.2])
    np.testing.assert_allclose(estimated_prior(shares, labels_of(np.arange(8) % 4)).shares, 0.25, atol=0.02)
    np.testing.assert_allclose(
        estimated_prior(shares, labels_of(np.arange(2000) % 4)).shares, shares, atol=0.015
    )


def test_em_reveals_a_rare_class(rng):
    rows, labels = np.r_[rng.normal(-1, 1, 1800), rng.normal(1, 1, 200)], labels_of(np.arange(40) % 2)
    even = ClassPrior(np.full(2, 0.5), 0.8, labels.shares)
    assert refined_prior(
        even, np.c_[-rows, rows], np.ones(2000, np.float32), labels, np.arange(40) > 5
    ).shares[1] == pytest.approx(0.1, abs=0.05)


def test_the_stack_recovers_weights_offsets_and_noise(rng):
    evidence = 3 * rng.normal(size=(3, 4000, 4)).astype(np.float32)
    p = special.softmax(1.5 * evidence[0] + 0.5 * evidence[1] + [1, 0, 0, -1], axis=1)
    codes = (p.cumsum(axis=1)[:, :-1] < rng.random((4000, 1))).sum(axis=1)
    codes[:400] = rng.integers(4, size=400)
    stack = fit_stack(evidence, codes, np.full(4, 0.25), np.full(3, 0.5))
    np.testing.assert_allclose(stack.weights, [1.5, 0.5, 0], atol=0.2)
    np.testing.assert_allclose(stack.offsets, [1, 0, 0, -1], atol=0.25)
    assert stack.noise == pytest.approx(0.1, abs=0.03)


def test_cross_fitted_scores_gain_nothing_from_many_useless_experts(rng):
    evidence, codes = rng.normal(size=(60, 120, 2)).astype(np.float32), np.arange(120) % 2
    arguments = np.full(2, 0.5), np.full(60, 0.01)
    assert (fit_stack(evidence, codes, *arguments).scores(evidence).argmax(axis=1) == codes).mean() > 0.7
    assert (cross_fitted(evidence, codes, *arguments).argmax(axis=1) == codes).mean() < 0.6


def test_the_estimate_is_for_the_rows_and_not_for_the_labels(rng):
    hard, rows = rng.uniform(0.5, 0.9, 800), rng.uniform(0.8, 1, 5000)
    right, none = rng.random(800) < hard, np.zeros(5000)

    def estimate(right, novelty=none, at_random=True):
        held = HeldOut(hard, right, np.ones(800), np.full(800, at_random))
        return estimate_accuracy(held, np.array([380, 420]), rows, novelty)

    middle, low, high = estimate(right)
    assert right.mean() + 0.1 < low < 0.9 < high < low + 0.1
    assert estimate(right & (rng.random(800) < 0.7))[2] < 0.8
    assert estimate(right, none + 0.3)[1] < 0.7 * middle + 0.02
    assert estimate(right, at_random=False)[0] > middle + 0.02


def test_novelty_is_the_share_of_rows_that_labels_do_not_account_for(rng):
    reach, held = np.r_[rng.normal(0, 1, 4000), rng.normal(-6, 1, 1000)], labels_of(np.arange(200) % 2)
    arguments = np.arange(5000) % 2, np.ones(5000)
    curve = fit_novelty(reach, *arguments, rng.normal(0, 1, 200), held)
    assert curve(reach[4000:]).mean() > 0.95 and curve(reach[:4000]).mean() < 0.05
    assert fit_novelty(reach, *arguments, rng.choice(reach, 200), held)(reach).mean() < 0.01
