"""What a classifier says of new rows: the functions that a pass applies, and how their results are read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from largescale.base.label_table import Guesses
from largescale.base.labelling import INFERRED, UNREACHED, Top
from largescale.blocks import Array, Block
from largescale.store.stores import Column

#: The columns that `Guess` gives. float32 holds any class's position exactly.
CODE, CONFIDENCE, NOVELTY, EVERY = range(4)
#: Up to this share of rows may look novel though every class has labels.
USUAL_UNREACHED = 0.03
#: A batch is unlike the training rows if its unreached share passes theirs by this much, and not by chance.
UNLIKE_MARGIN, UNLIKE_CHANCE = 0.05, 0.01


def knows_novelty(predictor: Any) -> bool:
    return getattr(predictor, "knows_novelty", False)


def likeliest(predictor: Any, rows: Block) -> Array:
    # Scores, where a predictor has them, pick the same class for less work.
    return getattr(predictor, "scores", predictor.probabilities)(rows).argmax(axis=1)


def _normalised(probabilities: Array) -> Array:
    found = probabilities.astype(np.float64, copy=False)
    return found / found.sum(axis=1, keepdims=True)


def probabilities(predictor: Any, rows: Block) -> Array:
    return _normalised(predictor.probabilities(rows))


class Novelty:
    def __call__(self, predictor: Any, rows: Block) -> Array:
        return predictor.probabilities_and_novelty(rows)[1]

    def mark_blank(self, found: Array, blank: Array) -> None:
        found[blank] = 1


@dataclass(frozen=True)
class Guess:
    """Each row's class, confidence and novelty and, with `every`, then all its probabilities."""

    every: bool

    def __call__(self, predictor: Any, rows: Block) -> Array:
        if knows_novelty(predictor):
            found, novelty = predictor.probabilities_and_novelty(rows)
        else:
            found, novelty = predictor.probabilities(rows), np.zeros(rows.shape[0])
        found = _normalised(found)
        columns = [found.argmax(axis=1), found.max(axis=1), novelty]
        return np.column_stack([*columns, found] if self.every else columns).astype(np.float32)

    def mark_blank(self, found: Array, blank: Array) -> None:
        found[blank, NOVELTY] = 1


@dataclass(frozen=True)
class Guessed:
    """The stored results of `Guess`."""

    column: Column
    has_novelty: bool

    def __iter__(self) -> Iterator[Guesses]:
        for number in range(self.column.n_chunks):
            found = self.column[number]
            yield Guesses(
                Top(found[:, [CODE]].astype(np.int32), found[:, [CONFIDENCE]]),
                np.where(found[:, NOVELTY] > 0.5, UNREACHED, INFERRED),
                found[:, NOVELTY] if self.has_novelty else None,
                found[:, EVERY:],
            )

    def count_unreached(self) -> int:
        return sum(int((part.source == UNREACHED).sum()) for part in self)


class Predicted(NamedTuple):
    """Each row's class, and what the command says of them."""

    labels: Any
    n_unreached: int = 0
    n_withheld: int = 0
    unlike_training: bool = False


def is_unlike_training(n_unreached: int, n_rows: int, training_share: float) -> bool:
    usual = max(training_share, USUAL_UNREACHED)
    chance = bdtrc(n_unreached - 1, n_rows, usual)  # Of as many or more in a batch like the training rows.
    return bool(n_unreached > (usual + UNLIKE_MARGIN) * n_rows and chance < UNLIKE_CHANCE)
