"""What the classifiers share: reading labels, results for the training rows, and predictions."""

import warnings
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from largescale.base.fitted import Fitted, Training
from largescale.base.labelling import INFERRED, SOURCES, UNREACHED, Labelling, Top
from largescale.base.model import Model
from largescale.blocks import Array, Block
from largescale.errors import GraphWarning, InputError
from largescale.graph.knn_graph import warn_of_low_recall
from largescale.io.data import Data, labels_of, open_data, training_labels
from largescale.io.labels import Labels, require_classes
from largescale.io.result_tables import Batch, with_ids
from largescale.io.tables import check_destination, write_table
from largescale.store.lazy import LazyArray
from largescale.store.runs import Location

TABLE_VALUES = 1 << 20


def _likeliest(predictor: Any, rows: Block) -> Array:
    # Scores, where a predictor has them, pick the same class for less work.
    return getattr(predictor, "scores", predictor.probabilities)(rows).argmax(axis=1)


def _probabilities(predictor: Any, rows: Block) -> Array:
    found = predictor.probabilities(rows).astype(np.float64, copy=False)
    return found / found.sum(axis=1, keepdims=True)


def _likeliest_and_confidence(predictor: Any, rows: Block) -> Array:
    found = _probabilities(predictor, rows)
    return np.column_stack([found.argmax(axis=1), found.max(axis=1)])


def _first_class(classes: Array, codes: Array) -> Array:
    return classes[codes[:, 0]]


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
        super()._adopt(fitted, lazy)
        if fitted.training is not None and (labelling := fitted.training.labelling) is not None:
            self.transduction_ = self._result(labelling.classes, convert=partial(_first_class, self.classes_))
            self.confidence_ = self._result(labelling.probabilities, convert=lambda top: top[:, 0].copy())
            self.unreached_ = self._result(labelling.source, convert=lambda source: source == UNREACHED)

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
        if training and training.labelling and (n := training.labelling.n_unreached):
            message = (
                f"No label reaches {n:,} of the {training.labelling.source.shape[0]:,} rows through the "
                "graph. They are marked as unreached and labelled from their features; label some of them."
            )
            warnings.warn(message, GraphWarning, stacklevel=3)
        if training and training.graph and training.graph.lists:
            warn_of_low_recall(training.graph.lists)

    def predict(self, X: Any, out: Location | None = None, *, probabilities: bool = False) -> Any:
        """The likeliest class of each row. With `out`, also write a table there, in the extension's format.

        `probabilities` adds a column for each class to the table.
        """
        check_is_fitted(self)
        c = len(self.classes_)
        if out is None:
            return self._applied(X, _likeliest, np.min_scalar_type(c), convert=self.classes_.take)
        given = open_data(X)
        check_destination(out, inputs=[given.origin])
        function, width = (_probabilities, c) if probabilities else (_likeliest_and_confidence, 2)
        column, lazy = self._apply(given, function, np.float32, width)

        def codes(found: Array) -> Array:
            return found.argmax(axis=1) if probabilities else found[:, 0].astype(np.intp)

        def batches() -> Iterator[Batch]:
            for number in range(column.n_chunks):
                found = column[number]
                confidence = found.max(axis=1) if probabilities else found[:, 1]
                source = np.full(len(found), INFERRED)
                yield self._batch(
                    column.span(number)[0], codes(found), confidence, source, found if probabilities else None
                )

        write_table(out, with_ids(batches(), given.id_column, given.ids), column.shape[0])
        result = LazyArray(column, convert=lambda found: self.classes_[codes(found)])
        return result if lazy else np.asarray(result)

    def predict_proba(self, X: Any) -> Any:
        """(n, c) probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        return self._applied(X, _probabilities, np.float64, len(self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that y labels. Unlabelled rows do not count."""
        given = open_data(X)
        predicted = self.predict(given)
        truth = labels_of(y, len(predicted), given.ids, given.id_column)
        if not len(truth.rows):
            return float("nan")
        weights = None if sample_weight is None else np.asarray(sample_weight)[truth.rows]
        return float(np.average(predicted[truth.rows] == truth.classes[truth.codes], weights=weights))

    def _batch(
        self, start: int, codes: Array, confidence: Array, source: Array, every: Array | None
    ) -> Batch:
        batch = {
            "row": np.arange(start, start + len(codes)),
            "label": self.classes_[codes],
            "confidence": confidence,
            "source": SOURCES[source],
        }
        if every is not None:
            batch |= {
                f"p_{name}": values.astype(np.float32)
                for name, values in zip(self.classes_, every.T, strict=True)
            }
        return batch

    def write_labels(self, out: Location, *, probabilities: bool = False) -> None:
        """Write a table of the training rows' labels, in the extension's format."""
        training, labelling = self._training()
        check_destination(out)
        c = len(self.classes_)
        size = max(TABLE_VALUES // c, 1) if probabilities else TABLE_VALUES

        def batches() -> Iterator[Batch]:
            for number in range(labelling.source.n_chunks):
                start = labelling.source.span(number)[0]
                classes, largest, source = (
                    column[number]
                    for column in (labelling.classes, labelling.probabilities, labelling.source)
                )
                for first in range(0, len(source), size):
                    part = slice(first, first + size)
                    every = _distributions(c, classes[part], largest[part]) if probabilities else None
                    yield self._batch(start + first, classes[part, 0], largest[part, 0], source[part], every)

        ids = training.ids
        write_table(out, with_ids(batches(), ids and ids.name, ids), labelling.source.shape[0])
