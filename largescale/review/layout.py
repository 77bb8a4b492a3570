"""Two coordinates for each of a few thousand rows, which keep neighbours together."""

import numpy as np
from threadpoolctl import threadpool_limits

from largescale.blocks import Array

#: A map is read by eye, and at that grain more neighbours, iterations or exactness change nothing.
PERPLEXITY, ITERATIONS, ANGLE = 15, 350, 0.8
#: The noise that parts equal rows, which t-SNE cannot place, as a share of the rows' spread.
JITTER = 1e-3


def lay_out(points: Array, seed: int) -> Array:
    """(n, 2) places within the unit square, by t-SNE."""
    from sklearn.manifold import TSNE

    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))  # Its start needs two dimensions.
    noisy = centred / (centred.std() or 1) + np.random.default_rng(seed).normal(0, JITTER, centred.shape)
    perplexity = min(PERPLEXITY, len(points) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=ITERATIONS, angle=ANGLE, random_state=seed)
    # Its steps are so short that threads mostly wait for each other, and their number would change the map.
    with threadpool_limits(1, "openmp"):
        places = tsne.fit_transform(noisy)
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return 0.5 + places / (2 * np.abs(places).max() or 1)
