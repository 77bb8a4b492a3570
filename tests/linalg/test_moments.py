import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from largescale.linalg.moments import Moments, narrowest_dtype

seeds = st.integers(0, 10_000)


@given(seeds, st.sampled_from([0, 1e6]), st.integers(1, 29))
def test_moments_add_up_far_from_the_origin(seed, offset, cut):
    rows = np.random.default_rng(seed).normal(size=(30, 3)) + offset
    both = Moments.of(rows[:cut]) + Moments.of(rows[cut:])
    assert both.scatter == pytest.approx(30 * rows.var(axis=0).sum())
    np.testing.assert_allclose(both.total[0] / 30, rows.mean(axis=0))


@pytest.mark.parametrize(
    ("last", "dtype"), [(255, "uint8"), (256, "float32"), (-1, "float32"), (0.1, "float64")]
)
def test_rows_are_narrowed_only_without_loss(last, dtype):
    rows = np.ones((5000, 2))
    rows[-1, -1] = last
    assert narrowest_dtype(rows) == dtype


@given(seeds, st.integers(1, 299), st.sampled_from([0, 150, 298, 299]), st.sampled_from([0, 1e6]))
def test_the_fence_parts_a_wild_row_from_the_rest_wherever_the_blocks_end(seed, cut, row, offset):
    rows = np.random.default_rng(seed).normal(size=(300, 4)) + offset
    assert (Moments.of(rows[:cut]) + Moments.of(rows[cut:])).fence == np.inf
    rows[row, 1] += 2000
    for end in (cut, 298, 299):
        fence = (Moments.of(rows[:end]) + Moments.of(rows[end:])).fence
        assert np.flatnonzero(np.linalg.norm(rows - np.median(rows, axis=0), axis=1) > fence).tolist() == [
            row
        ]


def test_long_tails_and_distant_populations_are_not_wild():
    rng = np.random.default_rng(0)
    assert Moments.of(rng.lognormal(0, 2, (5000, 3))).fence == np.inf
    assert Moments.of(rng.normal(size=(5000, 3)) + 1e6 * (np.arange(5000) % 20 == 1)[:, None]).fence == np.inf
