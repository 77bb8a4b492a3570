import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from largescale.graph.step import graph_step

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 40))
def test_a_graph_step_matches_a_dense_one(seed, width):
    matrix, rng = (
        sparse.random_array((30, 30), density=0.1, rng=seed, format="csr"),
        np.random.default_rng(seed),
    )
    x, factors = rng.random((30, width)), rng.random(30)
    np.testing.assert_allclose(
        graph_step(matrix, x, factors), x + factors[:, None] * (matrix.toarray() @ x), rtol=1e-5
    )
