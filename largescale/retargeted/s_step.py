"""The S step: with W fixed, minimise g·Σᵢⱼ‖Wᵀzᵢ − Wᵀzⱼ‖²Sᵢⱼ + r·‖Zᵀ − ZᵀS‖² over S ≥ 0 with a zero diagonal.

Each column s of S is its own non-negative least-squares problem, which rebuilds row j from other rows i:

    minimise ‖zⱼ − Σᵢ sᵢzᵢ‖² + Σᵢ costᵢ·sᵢ,    costᵢ = (g / r)·‖Wᵀzᵢ − Wᵀzⱼ‖²

SSGReLSR's "sparse" graph is the same problem with a constant cost, which is an L1 penalty.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, slices, square_norms
from largescale.linalg.nnls import reconstruction_weights
from largescale.linalg.nystrom import square_distances
from largescale.linalg.threads import parallel_map

#: How many of the rows that break a row's optimality conditions join its candidates at a time.
NEWCOMERS = 16


class Representation(NamedTuple):
    #: For each row, the positions of the rows that may rebuild it, with -1 in unused slots.
    candidates: Array
    weights: Array
    #: The sum of the square reconstruction errors.
    error: float


class Costs(NamedTuple):
    """Using row i to rebuild row j costs constant + ‖scores[i] − scores[j]‖² per unit of weight."""

    constant: float
    scores: Array | None

    def of(self, targets: Array, candidates: Array) -> Array | float:
        if (scores := self.scores) is None:
            return self.constant
        out = np.empty(candidates.shape)

        def fill(part: slice) -> None:
            gaps = np.take(scores, candidates[part], axis=0)
            gaps -= scores[targets[part], None]
            out[part] = np.einsum("ijk,ijk->ij", gaps, gaps) + self.constant

        parallel_map(fill, slices(len(targets), max((1 << 17) // (candidates.shape[1] * scores.shape[1]), 1)))
        return out


def represent(
    rows: Block, shift: Array, targets: Array, candidates: Array, costs: Costs, start: Array | None
) -> Representation:
    weights, errors = reconstruction_weights(
        rows, targets, candidates, costs.of(targets, candidates), start, shift
    )
    return Representation(candidates, weights, float(errors.sum()))


def represent_exactly(
    rows: Block, shift: Array, candidates: Array, costs: Costs, start: Array | None
) -> Representation:
    """Every row from all the others: solve, add the rows that would lower the objective, and repeat."""

    def solve(part: slice) -> Representation:
        targets = np.arange(part.start, part.stop)
        found = represent(
            rows, shift, targets, candidates[part], costs, None if start is None else start[part]
        )
        while (newcomers := _violators(rows, shift, targets, found, costs)).max() >= 0:
            wider, weights = _packed(
                np.hstack([np.where(found.weights > 0, found.candidates, -1), newcomers]),
                np.hstack([found.weights, np.zeros(newcomers.shape)]),
            )
            before, found = found, represent(rows, shift, targets, wider, costs, weights)
            if _value(targets, found, costs) >= _value(targets, before, costs):
                break
        return Representation(
            *_packed(np.where(found.weights > 0, found.candidates, -1), found.weights), found.error
        )

    parts = parallel_map(solve, slices(rows.shape[0], int(np.clip((1 << 21) // rows.shape[0], 8, 256))))
    width = max(part.candidates.shape[1] for part in parts)

    def widened(table: Array, filler: int) -> Array:
        return np.pad(table, ((0, 0), (0, width - table.shape[1])), constant_values=filler)

    return Representation(
        np.vstack([widened(part.candidates, -1) for part in parts]),
        np.vstack([widened(part.weights, 0) for part in parts]),
        sum(part.error for part in parts),
    )


def _value(targets: Array, found: Representation, costs: Costs) -> float:
    return found.error + float((found.weights * costs.of(targets, found.candidates)).sum())


def _packed(candidates: Array, weights: Array) -> tuple[Array, Array]:
    """The same lists with unused slots last, and no wider than they need be."""
    order = np.argsort(candidates < 0, axis=1, kind="stable")[
        :, : max((candidates >= 0).sum(axis=1).max(), 1)
    ]
    return np.take_along_axis(candidates, order, axis=1), np.take_along_axis(weights, order, axis=1)


def _violators(rows: Block, shift: Array, targets: Array, found: Representation, costs: Costs) -> Array:
    """The unused rows i that break the optimality condition zᵢ·(zⱼ − Σ s·z) ≤ costᵢ / 2 the most, or -1."""
    n, m = len(targets), rows.shape[0]
    places = np.repeat(np.arange(n), found.weights.shape[1]), np.maximum(found.candidates, 0).ravel()
    weights = sparse.csr_array((found.weights.ravel(), places), (n, m))
    residuals, unshifted = rows[targets] - weights @ rows, 1 - found.weights.sum(axis=1)
    gains = (
        dense(residuals @ rows.T)
        - (residuals @ shift)[:, None]
        - np.outer(unshifted, rows @ shift - shift @ shift)
    )
    gains -= (
        costs.constant
        + (0 if costs.scores is None else square_distances(costs.scores[targets], costs.scores))
    ) / 2
    gains[weights.nonzero()] = gains[np.arange(n), targets] = 0
    best = np.argpartition(-gains, min(NEWCOMERS, m - 1), axis=1)[:, :NEWCOMERS]
    noise = 100 * np.finfo(rows.dtype).eps * (square_norms(rows[targets]) + shift @ shift)
    return np.where(np.take_along_axis(gains, best, axis=1) > noise[:, None], best, -1).astype(np.int32)
