"""The labels that a fit may use, as nodes of the top level."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.neighbours.copies import distinct_rows

#: Added to each class's count, so that no share is zero.
PSEUDO_COUNT = 0.3


@dataclass(frozen=True)
class LabelledNodes:
    #: Copies of one row share a node, so a node may come more than once.
    nodes: Array
    codes: Array
    n_classes: int

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=self.n_classes)

    @property
    def shares(self) -> Array:
        """Each class's share of the labels."""
        return (self.counts + PSEUDO_COUNT) / (len(self) + PSEUDO_COUNT * self.n_classes)

    def places(self) -> Array:
        """Each label's position among those of its class."""
        return self._ranks() - (np.cumsum(self.counts) - self.counts)[self.codes]

    def _ranks(self) -> Array:
        return np.argsort(np.argsort(self.codes, kind="stable"))

    def folds(self, n_folds: int) -> Array:
        """Each label's fold, dealt class by class. A class's only label is never held out, and gets -1."""
        return np.where(self.counts[self.codes] > 1, self._ranks() % n_folds, -1)

    def only(self, kept: Array) -> "LabelledNodes":
        return LabelledNodes(self.nodes[kept], self.codes[kept], self.n_classes)

    def impose(self, memberships: Array) -> Array:
        """Overwrite the labelled nodes of `memberships` with the mean of their labels."""
        memberships[self.nodes] = 0
        np.add.at(
            memberships, (self.nodes, self.codes), 1 / np.bincount(self.nodes)[self.nodes].astype(np.float32)
        )
        return memberships

    def targets(self, n_nodes: int) -> Array:
        return self.impose(np.zeros((n_nodes, self.n_classes), np.float32))


def counted_labels(labelled: Array, codes: Array, unlabelled: Array) -> tuple[Array, Array]:
    """Which labels count, and for each label the position among those of the one that stands for it.

    Where a label was given to every copy of its row, the copies count once: held out, they would only
    confirm each other. It shows as far more labels than `unlabelled` rows having a labelled copy.
    """
    n, kinds = len(codes), distinct_rows(np.concatenate([labelled, unlabelled]))[1]
    labels_of_kind = np.bincount(kinds[:n], minlength=kinds.max() + 1)
    if np.mean(labels_of_kind[kinds[:n]] > 1) * len(unlabelled) <= 2 * np.count_nonzero(
        labels_of_kind[kinds[n:]]
    ):
        return np.arange(n), np.arange(n)
    _, counted, stand_ins = np.unique(
        kinds[:n] * (int(codes.max()) + 1) + codes, return_index=True, return_inverse=True
    )
    return counted, stand_ins
