import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import optimality_gap, targets
from scipy import sparse

from largescale.retargeted import t_step as retarget
from largescale.retargeted.s_step import Costs, represent_exactly

seeds = st.integers(0, 10_000)
RULES = {"LSR": retarget.fixed_targets, "DLSR": retarget.dragged_targets, "ReLSR": retarget.margin_targets}


@given(seeds, st.sampled_from(list(RULES)), st.integers(2, 7), st.sampled_from([0.1, 1, 10]))
def test_the_t_step_is_the_projection_and_knows_its_curvature(seed, model, c, size):
    rng = np.random.default_rng(seed)
    scores, labels, change = size * rng.normal(size=(9, c)), rng.integers(c, size=9), rng.normal(size=(9, c))
    found = RULES[model](scores, labels)
    np.testing.assert_allclose(found.values, targets(model, scores, labels), atol=1e-9)
    moved = targets(model, scores + 1e-7 * change, labels)
    np.testing.assert_allclose(found.curvature(change), change - (moved - found.values) / 1e-7, atol=1e-5)


@pytest.mark.parametrize("d", [2, 30])
@pytest.mark.parametrize("as_sparse", [False, True])
def test_the_exact_s_step_is_optimal_over_all_rows(d, as_sparse):
    rng = np.random.default_rng(0)
    rows, scores = rng.normal(size=(90, d)), rng.normal(size=(90, 3)) / 5
    shift, first = rows.mean(axis=0) * as_sparse, (np.arange(90)[:, None] + [1, 2]) % 90
    found = represent_exactly(
        sparse.csr_array(rows) if as_sparse else rows, shift, first, Costs(0.01, scores), None
    )
    for i in range(90):
        weights = np.bincount(found.candidates[i].clip(0), found.weights[i], 90)
        others, penalties = np.arange(90) != i, 0.01 + ((scores - scores[i]) ** 2).sum(axis=1)
        assert weights[i] == 0
        assert (
            optimality_gap(rows[i] - shift, rows[others] - shift, penalties[others], weights[others]) < 1e-8
        )
