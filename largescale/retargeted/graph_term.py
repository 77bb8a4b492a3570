"""The graph term ZᵀLZ, as a sum over tiles: assembled where d x d fits, and otherwise applied on demand."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from largescale.blocks import Array, Block
from largescale.engine.stage import Results, Stage
from largescale.graph.laplacian import form_diagonal, laplacian, quadratic_form
from largescale.linalg.threads import matmul
from largescale.retargeted.w_step import Penalty


class Operands(NamedTuple):
    rows: Block
    laplacian: Block
    diagonal: Array


class TileTerm(NamedTuple):
    """One tile's share of the graph term."""

    term: Array | Operands
    reconstruction_error: float = 0.0
    #: The width of the tile's learned lists.
    list_width: int = 0


def tile_term(edges: Block, rows: Block, assembled: bool, *extra: Any) -> TileTerm:
    if assembled:
        return TileTerm(quadratic_form(edges, rows), *extra)
    matrix = laplacian(edges)
    return TileTerm(Operands(rows, matrix, form_diagonal(matrix, rows)), *extra)


@dataclass(frozen=True)
class GraphTerm:
    terms: Results
    #: The assembled matrix, or else the diagonal to precondition with.
    summed: Array
    reconstruction_error: float
    list_width: int

    @classmethod
    def of(cls, stage: Stage, terms: Results, memory: float) -> "GraphTerm":
        return cls(terms, *stage.call("Measuring how neighbours differ", _summed, terms, memory=memory).get())

    def weighted(self, stage: Stage, weight: float, memory: float) -> Array | Penalty:
        if self.summed.ndim == 2:
            return weight * self.summed
        passes = stage.job.passing()

        def product(weights: Array) -> Array:
            parts = passes.map(
                "Solving for the model's weights",
                _product,
                len(self.terms.numbers),
                self.terms,
                passes.share(weights),
                memory=memory,
            )
            total = parts.total()
            passes.discard_scratch()
            return weight * total

        return Penalty(product, weight * self.summed)


def _summed(terms: Results) -> tuple[Array, float, int]:
    summed, error, width = np.zeros(()), 0.0, 0
    for tile in terms:
        summed = summed + (tile.term.diagonal if isinstance(tile.term, Operands) else tile.term)
        error, width = error + tile.reconstruction_error, max(width, tile.list_width)
    return summed, error, width


def _product(number: int, terms: Results, weights: Array) -> Array:
    rows, matrix, _ = terms[number].term
    return rows.T @ (matrix @ matmul(rows, weights))
