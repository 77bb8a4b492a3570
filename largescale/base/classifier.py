"""What the classifiers share: reading labels, results for the training rows, and predictions."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from largescale.base import new_rows
from largescale.base.fitted import Fitted, Training
from largescale.base.label_table import (
    COLUMNS,
    LabelTable,
    check_min_confidence,
    count_withheld,
    is_withheld,
    training_guesses,
    with_blanks,
)
from largescale.base.labelling import INFERRED, UNREACHED, Labelling, Top
from largescale.base.model import Model
from largescale.base.new_rows import CODE, CONFIDENCE, EVERY
from largescale.blocks import Array, one_hot
from largescale.engine.origin import shown_columns
from largescale.errors import GraphWarning, InputError
from largescale.graph.knn_graph import warn_of_low_recall
from largescale.io.data import Data, training_labels, true_labels
from largescale.io.failures import retried
from largescale.io.labels import Labels, require_classes
from largescale.io.numbering import check_by_guesses
from largescale.io.row_values import numbers_for
from largescale.io.tables import check_destination
from largescale.store.lazy import LazyArray
from largescale.store.runs import Location


def _first_class(classes: Array, codes: Array) -> Array:
    return classes[codes[:, 0]]


def _confidence(probabilities: Array) -> Array:
    return probabilities[:, 0].copy()


def _is_unreached(source: Array) -> Array:
    return source == UNREACHED


def _guessed_class(classes: Array, min_confidence: float | None, found: Array) -> Array:
    """`classes` ends with the blank that withheld rows get, if any can be."""
    withheld = is_withheld(found[:, CONFIDENCE], INFERRED, min_confidence)
    return classes[np.where(withheld, -1, found[:, CODE].astype(np.intp))]


def _distributions(n_classes: int, classes: Array, probabilities: Array) -> Array:
    return Top(classes, probabilities).spread_over(n_classes)


class Classifier(ClassifierMixin, Model):
    """The predictor has `probabilities(rows)`, and the fit's attributes include `classes_`."""

    classes_: Array

    def _targets(self, given: Data, y: Any, n_rows: int) -> Labels:
        labels = training_labels(given, y, n_rows)
        require_classes(labels, n_rows)
        return labels

    def _adopt(self, fitted: Fitted, lazy: bool) -> None:
        labelling = fitted.training.labelling if fitted.training else None
        if labelling is not None and labelling.novelty is not None:
            # A model saved without its training rows still compares new rows with them.
            share = labelling.n_unreached / labelling.source.shape[0]
            fitted = replace(fitted, attributes=fitted.attributes | {"unreached_share_": share})
        super()._adopt(fitted, lazy)
        if labelling is not None:
            self.transduction_ = self._result(labelling.classes, convert=partial(_first_class, self.classes_))
            self.confidence_ = self._result(labelling.probabilities, convert=_confidence)
            self.unreached_ = self._result(labelling.source, convert=_is_unreached)
            if labelling.novelty is not None:
                self.novelty_ = self._result(labelling.novelty)

    def _training(self) -> tuple[Training, Labelling]:
        check_is_fitted(self)
        if (training := self._fitted.training) is None or training.labelling is None:
            raise InputError("This is a saved model alone, without its training rows. Open the run instead.")
        return training, training.labelling

    @cached_property
    def label_distributions_(self) -> Any:
        """(m, c) class probabilities of the training rows."""
        if not hasattr(self, "transduction_"):
            raise AttributeError("label_distributions_ needs a fit or a run.")
        labelling = self._training()[1]
        convert = partial(_distributions, len(self.classes_))
        return self._result(labelling.classes, labelling.probabilities, convert=convert)

    def _warn(self) -> None:
        super()._warn()
        training = self._fitted.training
        if training and (labelling := training.labelling) and labelling.n_unreached:
            rows = f"{labelling.n_unreached:,} of the {labelling.source.shape[0]:,} rows"
            usual = new_rows.USUAL_UNREACHED * labelling.source.shape[0]
            if labelling.novelty is None and training.graph is not None:
                message = (
                    f"No label reaches {rows} through the graph. They are marked as unreached and labelled "
                    "from their features; label some of them."
                )
                warnings.warn(message, GraphWarning, stacklevel=3)
            elif labelling.novelty is not None and labelling.n_unreached > usual:
                message = (
                    f"No label reaches {rows}: they are unlike every labelled row. They are marked as "
                    "unreached and have low confidence; `suggest` lists some of them to label."
                )
                warnings.warn(message, GraphWarning, stacklevel=3)
        if training and training.graph and training.graph.lists:
            warn_of_low_recall(training.graph.lists)

    def predict(
        self,
        X: Any,
        out: Location | None = None,
        *,
        probabilities: bool = False,
        min_confidence: float | None = None,
    ) -> Any:
        """The likeliest class of each row. With `out`, also write a table there, in the extension's format.

        `probabilities` adds a column for each class to the table. Rows less sure than `min_confidence` are
        left unlabelled: empty in the table, and "", -1 or NaN in the result.
        """
        return self._predicted(X, out, probabilities, min_confidence).labels

    def _predicted(
        self, X: Any, out: Location | None, probabilities: bool, min_confidence: float | None
    ) -> new_rows.Predicted:
        check_is_fitted(self)
        check_min_confidence(min_confidence)
        c, has_novelty = len(self.classes_), new_rows.knows_novelty(self._fitted.predictor)
        names = self.classes_ if min_confidence is None else with_blanks(self.classes_)
        convert = partial(_guessed_class, names, min_confidence)
        every = probabilities and out is not None
        guessing = new_rows.Guess(every), np.float32, EVERY + c * every
        if out is None and min_confidence is None and not has_novelty:
            dtype = np.min_scalar_type(c)
            return new_rows.Predicted(self._applied(X, new_rows.likeliest, dtype, convert=names.take))
        if out is None and hasattr(X, "__dask_graph__"):
            return new_rows.Predicted(self._applied(X, *guessing, convert=convert))
        given = self._opened_new(X)
        if out is not None:
            check_destination(out, inputs=[given.origin])
        column, lazy = self._apply(given, *guessing, returned=names.itemsize)
        guessed, labels = new_rows.Guessed(column, has_novelty), LazyArray(column, convert=convert)
        if out is not None:
            table = LabelTable(self.classes_, probabilities, min_confidence)
            retried(table.write, out, guessed, len(labels), given.id_column, given.ids, self.memory_limit)
        n_unreached = guessed.count_unreached()
        n_withheld = count_withheld(guessed, min_confidence) if min_confidence else 0
        usual = getattr(self, "unreached_share_", 0.0)
        if unlike := has_novelty and new_rows.is_unlike_training(n_unreached, len(labels), usual):
            message = (
                f"These rows are unlike the training rows: no labelled row is like {n_unreached:,} of the "
                f"{len(labels):,} ({n_unreached / len(labels):.0%}, against {usual:.0%} in training), "
                "so their labels are guesses. Fit with them included, and label some."
            )
            warnings.warn(message, GraphWarning, stacklevel=3)
        return new_rows.Predicted(labels if lazy else np.asarray(labels), n_unreached, n_withheld, unlike)

    def predict_proba(self, X: Any) -> Any:
        """(n, c) probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        return self._applied(X, new_rows.probabilities, np.float64, len(self.classes_))

    def predict_novelty(self, X: Any) -> Any:
        """For each row, from 0 to 1, the chance that no labelled row is like it."""
        check_is_fitted(self)
        if not new_rows.knows_novelty(self._fitted.predictor):
            raise InputError(
                f"This {type(self).__name__} does not measure novelty. Fit a new SemiSupervisedClassifier."
            )
        return self._applied(X, new_rows.Novelty(), np.float32)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on the rows that y labels. Unlabelled rows do not count."""
        given = self._opened_new(X)
        codes = LazyArray(self._apply(given, new_rows.likeliest, np.min_scalar_type(len(self.classes_)))[0])
        training = self._fitted.training
        truth = true_labels(given, y, len(codes), self.classes_, training.labels if training else None)
        check_by_guesses(truth, self.classes_, lambda rows: one_hot(codes[rows], len(self.classes_)))
        if not len(truth.rows):
            return float("nan")
        positions = {name: code for code, name in enumerate(self.classes_.tolist())}
        true_codes = np.array([positions.get(name, -1) for name in truth.classes.tolist()])[truth.codes]
        weights = None
        if sample_weight is not None:
            weights = numbers_for(sample_weight, given.row_names(len(codes)), "sample_weight")[truth.rows]
        return float(np.average(codes[truth.rows] == true_codes, weights=weights))

    def write_labels(
        self,
        out: Location,
        *,
        probabilities: bool = False,
        min_confidence: float | None = None,
        runner_up: bool = False,
        show: str | Sequence[str] | None = None,
        data: Any = None,
    ) -> None:
        """Write a table of the training rows' labels, in the extension's format.

        Inferred labels less sure than `min_confidence` are left empty. `probabilities` adds a column for each
        class, `runner_up` the second likeliest class, and `show` the named columns of the data. `data` says
        where that is, if it has moved.
        """
        training, labelling = self._training()
        check_min_confidence(min_confidence)
        ids, origin, n_rows = training.ids, training.origin, labelling.source.shape[0]
        check_destination(out, inputs=[data, origin and origin.address])
        taken = [*COLUMNS, "reason", *(f"p_{name}" for name in self.classes_ if probabilities)]
        shown = shown_columns(show, origin, ids, n_rows, data=data, taken=taken)
        table = LabelTable(self.classes_, probabilities, min_confidence, runner_up, shown)
        table.write(
            out, training_guesses(labelling), n_rows, ids.name if ids else None, ids, self.memory_limit
        )
