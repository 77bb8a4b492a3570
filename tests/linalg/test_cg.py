import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from largescale.linalg.cg import conjugate_gradients

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 20), st.integers(1, 4), st.booleans())
def test_cg_solves_every_column(seed, d, c, preconditioned):
    rng = np.random.default_rng(seed)
    root, b = rng.normal(size=(d, d)), rng.normal(size=(d, c))
    A, b[:, 0] = root @ root.T + np.eye(d), b[:, 0] * (c == 1)
    precondition = (lambda r: r / np.diag(A)[:, None]) if preconditioned else None
    solution = conjugate_gradients(lambda x: A @ x, b, precondition=precondition, tol=1e-12)
    assert solution.converged
    np.testing.assert_allclose(solution.x, np.linalg.solve(A, b), atol=1e-9)


def test_cg_says_when_it_ran_out_of_steps():
    solution = conjugate_gradients(lambda x: np.arange(1.0, 51)[:, None] * x, np.ones((50, 1)), max_iter=3)
    assert (solution.converged, solution.n_iter) == (False, 3)
