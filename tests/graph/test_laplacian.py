import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from problems import laplacian
from scipy import sparse

from largescale.graph.laplacian import quadratic_form

seeds = st.integers(0, 10_000)


@given(seeds, st.booleans())
def test_the_quadratic_form_matches_a_dense_laplacian(seed, as_sparse):
    rng = np.random.default_rng(seed)
    edges, rows = rng.random((20, 20)) * (rng.random((20, 20)) < 0.2), rng.normal(size=(20, 4))
    found = quadratic_form(sparse.csr_array(edges), sparse.csr_array(rows) if as_sparse else rows)
    np.testing.assert_allclose(found, rows.T @ laplacian(edges + edges.T) @ rows, atol=1e-10)
