import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import optimality_gap
from scipy import sparse

from largescale.linalg.nnls import reconstruction_weights

seeds = st.integers(0, 10_000)


@given(seeds, st.sampled_from([1, 2, 5, 40]), st.booleans(), st.booleans(), st.sampled_from([0, 0.01, 1]))
def test_the_s_step_is_optimal_with_few_features_repeats_and_warm_starts(seed, d, repeats, as_sparse, cost):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, d)) * (rng.random((30, d)) < 0.8)
    rows = np.repeat(rows[:10], 3, axis=0) if repeats else rows
    candidates = np.array([rng.permutation(np.delete(np.arange(30), i))[:12] for i in range(30)])
    centre, weights = rows.mean(axis=0) * as_sparse, None
    for _ in range(2):
        penalties = cost * rng.random(candidates.shape)
        given_rows = sparse.csr_array(rows) if as_sparse else rows
        weights, errors = reconstruction_weights(
            given_rows, np.arange(30), candidates, penalties, weights, centre
        )
        z = rows - centre
        for i in range(30):
            scale = max(1, weights[i].sum())
            assert optimality_gap(z[i], z[candidates[i]], penalties[i], weights[i]) < 1e-8 * scale
            assert errors[i] == pytest.approx(
                ((z[i] - weights[i] @ z[candidates[i]]) ** 2).sum(), abs=1e-8 * scale
            )
