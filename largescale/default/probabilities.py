"""From scores to probabilities."""

import numpy as np

from largescale.blocks import Array
from largescale.linalg.jit import kernel

#: No class falls further than this behind the first, which keeps float32 odds from vanishing.
LARGEST_LEAD = 25


@kernel
def _subtract_largest(scores: Array, out: Array) -> None:
    for row in range(len(scores)):
        largest = scores[row, 0]
        for j in range(scores.shape[1]):
            largest = max(largest, scores[row, j])
        for j in range(scores.shape[1]):
            out[row, j] = max(scores[row, j] - largest, -LARGEST_LEAD)


@kernel
def _normalise(values: Array) -> None:
    for row in range(len(values)):
        total = np.float32(0)
        for j in range(values.shape[1]):
            total += values[row, j]
        for j in range(values.shape[1]):
            values[row, j] /= total


def odds(scores: Array) -> Array:
    """exp(scores), each row over its largest, in float32."""
    out = np.empty(scores.shape, np.float32)
    _subtract_largest(np.require(scores, np.float32, ["C", "W"]), out)
    return np.exp(out, out=out)


def normalised(values: Array) -> Array:
    """Divide each float32 row by its sum, in place."""
    _normalise(values)
    return values


def softmax(scores: Array) -> Array:
    return normalised(odds(scores))


def softened(probabilities: Array, noise: float, shares: Array) -> Array:
    """(1 − noise)·probabilities + noise·shares"""
    return np.float32(1 - noise) * probabilities + (noise * shares).astype(np.float32)
