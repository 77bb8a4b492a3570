"""The anchors: the hierarchy's top level and the labelled rows, as one graph in memory."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.graph.coarsening import Groups
from largescale.graph.propagation import Effort, NormalisedGraph
from largescale.linalg.threads import cross
from largescale.neighbours.lists import list_matrix

#: Walks stay in their group at no more than this share of their steps, on average. With the true share,
#: which nears 1 as groups grow, a walk of given length would cover less and less of a large data set.
LOOP_SHARE = 0.3
#: Embedded rows have a variance of 1, unless they are all alike.
LEAST_VARIANCE = 1e-6


class LinkedRows(NamedTuple):
    """Some rows: their features, and the anchors that their scores are handed down from."""

    features: Array
    #: (rows, anchors), with rows that add up to 1.
    links: sparse.csr_array

    def only(self, kept: Array | slice) -> "LinkedRows":
        return LinkedRows(self.features[kept], self.links[kept])


@dataclass(frozen=True)
class Anchors:
    features: Array
    #: How many distinct rows each stands for, over the mean of that. 0 for one that is to have no say.
    masses: Array
    #: The covariance of rows about their anchor.
    within: Array
    #: The label-free graph, with a mean degree of 1.
    weights: sparse.csr_array
    effort: Effort = field(default_factory=Effort)

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def graph(self) -> NormalisedGraph:
        return NormalisedGraph.of(self.weights, self.effort)

    @cached_property
    def gram(self) -> Array:
        """Σ xxᵀ over the rows, in units of the masses."""
        weighted = self.features * np.sqrt(self.masses)[:, None]
        return cross(weighted, weighted) + self.masses.sum() * self.within

    @cached_property
    def covariance(self) -> Array:
        mean = self.mean(self.features)
        return self.gram / self.masses.sum(dtype=np.float64) - np.outer(mean, mean)

    @property
    def variance(self) -> float:
        """The rows' total variance, which is never quite zero."""
        return max(float(np.trace(self.covariance)), LEAST_VARIANCE)

    @property
    def has_features(self) -> bool:
        return self.variance > LEAST_VARIANCE

    def mean(self, values: Array) -> Array:
        """Over the rows."""
        return (self.masses @ values).astype(np.float64) / self.masses.sum(dtype=np.float64)

    def projected(self, features: Array, projection: Array) -> "Anchors":
        return replace(self, features=features, within=projection.T @ self.within @ projection)


def _with_short_loops(weights: Block) -> Block:
    loops = weights.diagonal()
    between = (weights - sparse.diags_array(loops)).tocsr()
    most = LOOP_SHARE / (1 - LOOP_SHARE) * between.sum()
    if 0 < most < loops.sum():
        weights = between + sparse.diags_array(loops * np.float32(most / loops.sum()))
    return (weights * np.float32(len(loops) / (weights.sum() or 1))).tocsr()


def own_links(nodes: Array, n_anchors: int) -> sparse.csr_array:
    """The links of rows that are anchors themselves."""
    return list_matrix(nodes[:, None], np.ones((len(nodes), 1), np.float32), n_anchors)


def widened(links: sparse.csr_array, n_anchors: int) -> sparse.csr_array:
    return sparse.csr_array((links.data, links.indices, links.indptr), (links.shape[0], n_anchors))


def attach_labels(top: Groups, labelled: LinkedRows) -> tuple[Anchors, Array]:
    """The anchors, and the node of each labelled row.

    Where rows were merged, a label must not speak for its whole group. It becomes a node of its own, as
    heavy as a typical group and tied to the groups that it is linked to.
    """
    weights, masses = _with_short_loops(top.weights), (top.masses / top.masses.mean()).astype(np.float32)
    if top.masses.max() == 1 and len(top.masses) > 1:
        own = labelled.links.indices[labelled.links.indptr[:-1]].astype(np.int64)
        return Anchors(top.means, masses, top.within, weights), own
    n, links = len(labelled.features), labelled.links
    weights = sparse.block_array([[weights, links.T], [links, None]], format="csr")
    features, masses = np.concatenate([top.means, labelled.features]), np.r_[masses, np.ones(n, np.float32)]
    return Anchors(features, masses, top.within, weights), len(top.means) + np.arange(n)
