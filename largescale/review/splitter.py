"""Cross-validation that holds out labelled rows alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from largescale.blocks import Array
from largescale.engine.running import seed_of
from largescale.errors import InputError
from largescale.io.class_names import Naming
from largescale.io.data import row_names_in_memory
from largescale.io.label_files import matchers_of, training_set


class SemiSupervisedKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows. Every training fold keeps all the unlabelled rows.

    The only labelled row of a class is never held out, so that every fit sees every class.
    """

    def __init__(self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise InputError(f"n_splits must be a whole number of at least 2, not {n_splits!r}.")
        if random_state is not None and not shuffle:
            raise InputError("random_state has no effect without shuffle=True.")
        self.n_splits: int = n_splits
        self.shuffle: bool = shuffle
        self.random_state: Any = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_indices(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[Array]:
        if y is None:
            raise InputError("SemiSupervisedKFold needs y, with -1 for unlabelled rows.")
        (matcher,) = matchers_of([y], row_names_in_memory(X))
        labels = training_set([matcher], Naming())
        lines = np.arange(matcher.table.length)
        if len(lines) != matcher.data.n_rows or not np.array_equal(matcher.rows(lines, lines < 0), lines):
            raise InputError(
                "Cross-validation cuts X and y by position, and y names its rows in another order than X's. "
                "Pass y.reindex(X.index), or an array with one label per row."
            )
        order = np.flatnonzero(np.bincount(labels.codes)[labels.codes] > 1)
        if len(order) < self.n_splits:
            raise InputError(
                f"Only {len(order)} labelled rows can be held out, too few for {self.n_splits} folds. "
                "Label more rows or lower n_splits."
            )
        if self.shuffle:
            order = np.random.default_rng(seed_of(self.random_state)).permutation(order)
        dealt = labels.rows[order[np.argsort(labels.codes[order], kind="stable")]]
        for fold in range(self.n_splits):
            yield dealt[fold :: self.n_splits]
