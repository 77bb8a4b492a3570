"""Nystrom features: a finite map whose inner products approximate a Gaussian kernel."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, Block, dense, square_norms
from largescale.linalg.threads import map_rows


def square_distances(rows: Block, others: Block) -> Array:
    squares = dense(rows @ others.T)
    squares *= -2
    squares += square_norms(rows)[:, None]
    squares += square_norms(others)
    return np.maximum(squares, 0, out=squares)


@dataclass(frozen=True)
class Nystrom:
    landmarks: Block
    gamma: float
    whitening: Array

    @classmethod
    def fit(cls, landmarks: Block, gamma: float | None = None) -> "Nystrom":
        """The map for exp(−gamma·‖x − y‖²). By default gamma is 2 over the median square distance."""
        wide = landmarks.astype(np.float64)
        squares = square_distances(wide, wide)
        if gamma is None:
            apart = squares[squares > 1e-12 * squares.max()]
            gamma = 2 / float(np.median(apart)) if len(apart) else 1.0
        values, vectors = np.linalg.eigh(np.exp(-gamma * squares))
        keep = values > 1e-6 * values[-1]
        return cls(landmarks, gamma, (vectors[:, keep] / np.sqrt(values[keep])).astype(landmarks.dtype))

    def __call__(self, rows: Block) -> Array:
        def features(part: Block) -> Array:
            exponents = np.minimum(self.gamma * square_distances(part, self.landmarks), 40)
            return np.exp(-exponents) @ self.whitening

        return map_rows(features, rows, 1024)
