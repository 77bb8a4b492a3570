"""The labels that a fit may use."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array


@dataclass(frozen=True)
class Given:
    rows: Array
    labels: Array
    n_classes: int

    @property
    def counts(self) -> Array:
        return np.bincount(self.labels, minlength=self.n_classes)

    @property
    def shares(self) -> Array:
        """Each class's share of the labels, never zero."""
        return (self.counts + 0.3) / (len(self.labels) + 0.3 * self.n_classes)

    def places(self) -> Array:
        """Each label's position among those of its class."""
        standing = np.argsort(np.argsort(self.labels, kind="stable"))
        return standing - (np.cumsum(self.counts) - self.counts)[self.labels]

    def only(self, kept: Array) -> "Given":
        return Given(self.rows[kept], self.labels[kept], self.n_classes)

    def impose(self, memberships: Array) -> Array:
        """Overwrite the labelled rows of `memberships` with their labels."""
        memberships[self.rows] = 0
        memberships[self.rows, self.labels] = 1
        return memberships

    def targets(self, n_rows: int) -> Array:
        return self.impose(np.zeros((n_rows, self.n_classes), np.float32))
