"""Alternating between weights and coefficients, for a block of queries at once.

Queries are rows. Each has its own α and γ, and nothing is shared between them but the matrix products.
"""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.kl.classifiers.dictionary import Basis
from largescale.kl.classifiers.tuning import Tuning
from largescale.kl.weights import weigh
from largescale.linalg.cg import conjugate_gradients


@dataclass(frozen=True)
class Descent:
    code: Array
    #: d·w, which has mean 1 in each row.
    weights: Array
    #: (queries, max_iter + 1). A query that has stopped repeats its last value.
    objective: Array
    n_iter: Array


def ridge(basis: Basis, queries: Array, alpha: Array) -> Array:
    """The code when the weights are the prior, which is the limit of a large γ."""
    code = (queries * basis.prior) @ basis.vectors.T
    return (code / (basis.spectrum + alpha[:, None])).astype(queries.dtype)


def improve(basis: Basis, code: Array, residuals: Array, weights: Array, alpha: Array, steps: int) -> Array:
    """Move towards the weighted ridge fit. Every CG step lowers its loss, and so the objective."""
    vectors = basis.vectors
    alpha = alpha.astype(code.dtype)
    diagonal = basis.spectrum[:, None] + alpha

    def operator(directions: Array) -> Array:
        images = directions.T @ vectors
        images *= weights
        return vectors @ images.T + alpha * directions

    slope = vectors @ (weights * residuals).T - alpha * code.T
    step = conjugate_gradients(operator, slope, precondition=lambda r: r / diagonal, tol=0, max_iter=steps)
    return code + step.x.T


def descend(
    basis: Basis, tuning: Tuning, queries: Array, start: Array, alpha: Array, gamma: Array
) -> Descent:
    """Lower the objective until a round moves the query's code by less than `tol` of its length."""
    code, tol, max_iter = start.copy(), tuning.tol, tuning.max_iter
    weights, objective = np.empty_like(queries), np.empty((len(queries), max_iter + 1))
    n_iter = np.zeros(len(queries), int)
    active, moving = np.arange(len(queries)), np.ones(len(queries), bool)
    for done in range(max_iter + 1):
        residuals = queries[active] - code[active] @ basis.vectors
        current, loss = weigh(residuals, gamma[active], basis.prior)
        objective[active, done:] = (loss + alpha[active] * square_norms(code[active]))[:, None]
        moving &= done < max_iter
        if not moving.all():
            weights[active[~moving]] = current[~moving]
            active, residuals, current = active[moving], residuals[moving], current[moving]
        if not len(active):
            break
        before = code[active]
        code[active] = improve(basis, before, residuals, current, alpha[active], tuning.steps)
        n_iter[active] += 1
        moving = square_norms(code[active] - before) > tol**2 * square_norms(before)
    return Descent(code, weights, objective, n_iter)
