import numpy as np
import pytest
from scipy import sparse

from largescale.linalg.pca import principal_axes
from largescale.linalg.scaling import power_of_two_scaling


@pytest.mark.parametrize("d", [10, 200], ids=["exact", "randomised"])
@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("wild", [False, True])
def test_principal_axes_match_a_dense_eigendecomposition(d, as_sparse, wild):
    rng = np.random.default_rng(0)
    rows = (
        5 + rng.normal(size=(400, 3)) * [9, 6, 3] @ rng.normal(size=(3, d)) + 0.1 * rng.normal(size=(400, d))
    )
    values, vectors = np.linalg.eigh(np.cov(rows.T, bias=True))
    given = np.vstack([rows, 1e9 * np.eye(d)[:1]]) if wild else rows
    given = sparse.csr_array(given) if as_sparse else (given - rows.mean(axis=0)).astype(np.float32)
    axes, variances = principal_axes(given, 3, 0)
    np.testing.assert_allclose(variances, values[:-4:-1], rtol=1e-3)
    np.testing.assert_allclose(np.abs(axes.T @ vectors[:, :-4:-1]), np.eye(3), atol=1e-3)


def test_a_wild_row_has_no_say_in_the_scaling_of_a_search():
    rows = np.random.default_rng(0).normal(size=(300, 4))
    clean, spoilt = power_of_two_scaling(rows), power_of_two_scaling(np.vstack([[0, 1e9, 0, 0], rows]))
    assert spoilt.scale == clean.scale
    np.testing.assert_allclose(spoilt.centre, clean.centre)
