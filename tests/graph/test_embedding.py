"""The label-free scaling and projection of the rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

from largescale.graph.embedding import fit_embedding


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_rows_in_one_unit_keep_their_distances(rng):
    X = rng.integers(256, size=(200, 20), dtype=np.uint8)
    ratios = pdist(fit_embedding(X, "euclidean", 0).transform(X)) / pdist(X.astype(float))
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_the_units_of_a_table_do_not_matter(rng):
    X = rng.normal(size=(300, 4))
    tables = X * [1, 1e3, 1e-2, 50], X * [1e4, 1, 1, 1e-3] + 7
    one, two = (pdist(fit_embedding(table, "euclidean", 0).transform(table)) for table in tables)
    np.testing.assert_allclose(one, two, atol=1e-3)


def test_principal_components_keep_their_scales(rng):
    X = rng.normal(size=(2000, 30)) / np.arange(1, 31)
    assert fit_embedding(X, "euclidean", 0).weighting is None
    assert fit_embedding(X[:, rng.permutation(30)], "euclidean", 0).weighting is None
    assert fit_embedding(X + 3 * X.std(axis=0), "euclidean", 0).weighting is not None


def test_cosine_ignores_length(rng):
    X = rng.normal(size=(100, 8))
    embedding = fit_embedding(X, "cosine", 0)
    np.testing.assert_allclose(
        embedding.transform(X * rng.uniform(1, 99, (100, 1))), embedding.transform(X), atol=1e-5
    )


@pytest.mark.parametrize("width", [40, 3000])
def test_sparse_and_dense_rows_embed_alike(rng, width):
    X = rng.poisson(0.05, size=(150, width)).astype(np.uint8)
    expected = fit_embedding(X, "euclidean", 0).transform(X)
    embedding = fit_embedding(sparse.csr_array(X), "euclidean", 0)
    for rows in X, sparse.csr_array(X):
        np.testing.assert_allclose(embedding.transform(rows), expected, atol=1e-3)


def test_far_rows_fit_half_precision(rng):
    embedding = fit_embedding(rng.normal(size=(100, 5)), "euclidean", 0)
    assert np.isfinite(embedding.transform(np.full((1, 5), 1e300)).astype(np.float16)).all()
