"""A fitted classifier with its training rows, read a few rows at a time."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.base.classifier import Classifier
from largescale.base.fitted import Training
from largescale.base.labelling import Labelling, Top
from largescale.base.model import Model
from largescale.blocks import Array, sample_rows
from largescale.catalogue import load
from largescale.errors import InputError
from largescale.graph.knn_graph import Graph
from largescale.graph.propagation import N_NEIGHBORS
from largescale.io.labels import Labels
from largescale.linalg.pca import principal_axes
from largescale.neighbours.search import NeighbourLists
from largescale.review.context import RowContext, Show
from largescale.store.lazy import LazyArray
from largescale.store.stores import Column

#: The most coordinates that rows are compared in.
POINT_WIDTH = 48


def opened(model: Any) -> Any:
    """What a path holds, or anything else as it is."""
    return load(model) if isinstance(model, str | os.PathLike) else model


def nearest_of(lists: Column) -> LazyArray:
    """A column of neighbour lists, cut to the length that the default model uses."""
    return LazyArray(lists, convert=lambda chunk: chunk[:, :N_NEIGHBORS])


def rows_outside(given: Array, ranks: Array) -> Array:
    """The rows at these positions among those that are not in `given`, which ascends."""
    return ranks + np.searchsorted(given - np.arange(len(given)), ranks, side="right")


def _first_column(values: Array) -> Array:
    return values[:, 0]


@dataclass(frozen=True)
class Run:
    model: Classifier
    training: Training
    labels: Labels
    labelling: Labelling

    @classmethod
    def of(cls, model: Any, action: str) -> "Run":
        """`model` is a fitted classifier or the path of a run. `action` names the caller in errors."""
        model = opened(model)
        if isinstance(model, Graph):
            raise InputError(f"{action} needs a run, and this is a graph with no labels. Fit a model first.")
        if isinstance(model, Model) and not isinstance(model, Classifier):
            raise InputError(f"{action} needs a classifier, and {type(model).__name__} predicts numbers.")
        if not isinstance(model, Classifier):
            raise InputError(
                f"{action} takes a fitted largescale classifier or the path of a run, "
                f"not a {type(model).__name__}."
            )
        training, labelling = model._training()
        assert training.labels is not None
        return cls(model, training, training.labels, labelling)

    @property
    def n_rows(self) -> int:
        return self.labelling.source.shape[0]

    @property
    def classes(self) -> Array:
        return self.model.classes_

    @property
    def lists(self) -> NeighbourLists | None:
        return None if self.training.graph is None else self.training.graph.lists

    @property
    def codes(self) -> LazyArray:
        """Each row's class, as a position in `classes`."""
        return LazyArray(self.labelling.classes, convert=_first_column)

    @property
    def confidence(self) -> LazyArray:
        return LazyArray(self.labelling.probabilities, convert=_first_column)

    def context(self, show: Show, data: Any, taken: Collection[str]) -> RowContext:
        return RowContext.of(self.training.origin, self.training.ids, self.n_rows, show, data, taken)

    def some_labelled(self, size: int, seed: int) -> Array:
        return self.labels.rows[sample_rows(len(self.labels.rows), size, seed)]

    def some_unlabelled(self, size: int, seed: int) -> Array:
        return rows_outside(self.labels.rows, sample_rows(self.n_rows - len(self.labels.rows), size, seed))

    def probabilities(self, rows: Array) -> Array:
        """(len(rows), c) class probabilities."""
        kept = (LazyArray(column)[rows] for column in (self.labelling.classes, self.labelling.probabilities))
        return Top(*kept).spread_over(len(self.classes)).astype(np.float32)

    def points(self, rows: Array, seed: int) -> Array:
        """Coordinates in which similar rows are near: the stored features, or else class probabilities."""
        if (features := self.training.features) is not None:
            return LazyArray(features, convert=lambda chunk: chunk[:, :POINT_WIDTH].astype(np.float32))[rows]
        # Between square roots, euclidean distance is the Hellinger distance.
        points = np.sqrt(self.probabilities(rows))
        points -= points.mean(axis=0)
        return (
            points
            if points.shape[1] <= POINT_WIDTH
            else points @ principal_axes(points, POINT_WIDTH, seed)[0]
        )
