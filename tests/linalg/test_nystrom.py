import numpy as np
from scipy.spatial.distance import cdist

from largescale.linalg.nystrom import Nystrom


def test_nystrom_features_reproduce_the_kernel_on_their_landmarks():
    rows = np.random.default_rng(0).normal(size=(40, 5))
    features = Nystrom.fit(rows, 0.3)(rows)
    np.testing.assert_allclose(
        features @ features.T, np.exp(-0.3 * cdist(rows, rows, "sqeuclidean")), atol=1e-5
    )
