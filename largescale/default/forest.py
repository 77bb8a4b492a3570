"""A random forest on a table's own columns, kept as arrays so that it can be stored."""

import warnings
from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.linalg.jit import kernel
from largescale.linalg.projection import product

#: Enough for votes to settle. Prediction takes time in proportion.
N_TREES = 64
#: The most labels that one tree draws, which bounds the forest's size.
TREE_LABELS = 4096


@kernel
def _vote(rows: Array, roots: Array, splits: Array, thresholds: Array, out: Array) -> None:
    for root in roots:
        for i in range(len(rows)):
            node = root
            while splits[node, 0] >= 0:
                node = splits[node, 1 + (rows[i, splits[node, 0]] > thresholds[node])]
            out[i, splits[node, 1]] += 1


@dataclass(frozen=True)
class Forest:
    """x ↦ the share of the trees that vote for each class."""

    #: Turns principal components back into the scaled columns.
    unrotation: Array
    roots: Array
    #: For each node, its column and its two children. A leaf holds −1 and its class.
    splits: Array
    thresholds: Array
    n_classes: int

    def _votes(self, columns: Array, roots: Array) -> Array:
        votes = np.zeros((len(columns), self.n_classes), np.float32)
        _vote(columns, roots, self.splits, self.thresholds, votes)
        return votes

    def __call__(self, features: Array) -> Array:
        return self._votes(product(features, self.unrotation), self.roots) / np.float32(len(self.roots))


def grow_forest(
    features: Array, codes: Array, n_classes: int, axes: Array, seed: int
) -> tuple[Forest, Array]:
    """The forest of these labelled rows, and each one's out-of-bag vote, by the trees that never saw it."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    unrotation = np.ascontiguousarray(axes.T / np.linalg.norm(axes[:, 0]), np.float32)
    # Rounding removes the noise of half precision, on which trees would split an indicator's zeros.
    columns, rng, n = product(features, unrotation), np.random.default_rng(seed), len(codes)
    rounded, bags = (
        np.round(columns * 256) / np.float32(256),
        rng.integers(n, size=(N_TREES, min(n, TREE_LABELS))),
    )
    roots, splits, thresholds = [0], [], []
    for number, bag in enumerate(bags):
        with config_context(skip_parameter_validation=True), warnings.catch_warnings(action="ignore"):
            fitted = DecisionTreeClassifier(max_features="sqrt", random_state=number).fit(
                rounded[bag], codes[bag], check_input=False
            )
        tree, first = fitted.tree_, roots[-1]
        classes = fitted.classes_[tree.value[:, 0].argmax(axis=1)]
        left = np.where(tree.feature < 0, classes, first + tree.children_left)
        splits.append(np.c_[np.maximum(tree.feature, -1), left, first + tree.children_right])
        thresholds.append(tree.threshold.astype(np.float32))
        roots.append(first + tree.node_count)
    forest = Forest(
        unrotation,
        np.array(roots[:-1], np.int32),
        np.concatenate(splits, dtype=np.int32),
        np.concatenate(thresholds),
        n_classes,
    )
    votes = np.full((n, n_classes), 1e-6, np.float32)
    for number, bag in enumerate(bags):
        unseen = np.flatnonzero(np.bincount(bag, minlength=n) == 0)
        votes[unseen] += forest._votes(columns[unseen], forest.roots[number : number + 1])
    return forest, votes / votes.sum(axis=1, keepdims=True)
