"""The given labels that look wrong."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from largescale.blocks import Array, slices
from largescale.neighbours.search import NeighbourLists
from largescale.review.run import Run, nearest_of


class Suspects(NamedTuple):
    """Every labelled row, most doubtful first."""

    rows: Array
    given: Array
    #: The class that the other rows point to.
    predicted: Array
    #: From 0 to 1.
    doubt: Array


def _neighbours_votes(run: Run, lists: NeighbourLists) -> tuple[Array, Array]:
    """The share of each labelled row's neighbours that ended in another class, and their commonest class."""
    labels, doubts, winners = run.labels, [], []
    nearest = nearest_of(lists.indices)
    for part in slices(len(labels.rows), 1 << 16):
        neighbours = nearest[labels.rows[part]]
        own = np.arange(len(neighbours))
        voters = np.repeat(own, neighbours.shape[1]), run.codes[neighbours].ravel()
        votes = sparse.csr_array((run.confidence[neighbours].ravel(), voters), (len(own), len(run.classes)))
        doubts.append(1 - votes[own, labels.codes[part]] / votes.sum(axis=1))
        winners.append(votes.argmax(axis=1))
    return np.concatenate(doubts).clip(0, 1), run.classes[np.concatenate(winners)]


def find_suspects(run: Run) -> Suspects | None:
    """None if the model neither checked its labels nor has neighbour lists to check them by."""
    if "label_doubt_" in (found := run.training.attributes):
        doubt, predicted = found["label_doubt_"], found["label_alternative_"]
    elif run.lists is not None:
        doubt, predicted = _neighbours_votes(run, run.lists)
    else:
        return None
    order = np.argsort(-doubt, kind="stable")
    return Suspects(
        run.labels.rows[order], run.classes[run.labels.codes[order]], predicted[order], doubt[order]
    )
