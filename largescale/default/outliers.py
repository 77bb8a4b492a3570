"""Rows that walks from the labels do reach, but that are like no label all the same."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from largescale.blocks import Array
from largescale.graph.coarsening import Groups
from largescale.neighbours.lists import Neighbours

#: A point's gap is its mean distance to this many nearest anchors. More rows together are a cluster.
NEAREST = 3
#: A point is an outlier when its isolation exceeds the median by this many times the 95th percentile's lead.
FENCE = 2.5
#: The least such excess, since in very regular data the percentile's lead is nearly nothing.
LEAST_FENCE = 0.08
#: The copies of a row are unlike the labelled rows if they hold no label where so many are expected.
EXPECTED_LABELS = 6
#: However many rows are labelled, no more than this share of the copies of one is expected to be.
MOST_LABELLED = 1 / 8


def gaps(nearest: Neighbours) -> Array:
    return nearest.distances[:, :NEAREST].mean(axis=1)


def isolation(own_gaps: Array, local_gaps: Array, typical_gap: float) -> Array:
    """The log of a local outlier factor. The typical gap keeps near copies from making it huge."""
    return np.log((own_gaps + typical_gap) / (local_gaps + typical_gap))


def fence_of(isolations: Array) -> tuple[float, float]:
    """The isolation at which a point is as likely an outlier as not, and how soft that edge is."""
    middle, high = np.quantile(isolations, [0.5, 0.95])
    excess = max(FENCE * (high - middle), LEAST_FENCE)
    return float(middle + excess), float(excess / 12)


def unlabelled_crowds(top: Groups, links: sparse.csr_array, n_anchors: int) -> Array:
    """For each anchor, the chance that it is copies of a row, such as a blank one, that labels passed over.

    `links` are those of the labelled rows. A row of a crowd is linked to its own group alone.
    """
    copies, chances = top.sizes - top.masses, np.zeros(n_anchors, np.float32)
    expected = copies * np.minimum(links.shape[0] / (top.sizes.sum() - copies), MOST_LABELLED)
    chances[np.flatnonzero(copies)] = expit(2 * (expected[copies > 0] - EXPECTED_LABELS))
    chances[links.indices[links.data > 0.999]] = 0
    return chances
