"""The W step: minimise ‖XW + b − T‖² + tr(WᵀMW) over W, b and the allowed targets T.

    M = αI                  LSR, DLSR and ReLSR
    M = αI + g·ZᵀLZ         SSGReLSR and SSGLReLSR, where L is the Laplacian of the graph

For fixed T and no intercept the minimum is W = (XᵀX + M)⁻¹XᵀT. With T eliminated by the T step, the
objective is convex and piecewise quadratic in W, so Newton steps solved by conjugate gradients converge in
tens of rounds where plain alternation of W and T takes thousands.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from largescale.blocks import Array, Block, dense
from largescale.linalg.cg import Operator, conjugate_gradients
from largescale.linalg.threads import cross, matmul
from largescale.retargeted.t_step import TargetRule

#: Up to this many features, d x d matrices are formed.
ASSEMBLED_WIDTH = 4096


@dataclass(frozen=True)
class LinearFit:
    weights: Array
    intercept: Array
    #: The objective after each round.
    objective: list[float]
    converged: bool
    alpha: float


class Penalty(NamedTuple):
    """A positive semi-definite matrix, known by its products."""

    product: Operator
    diagonal: Array


@dataclass(frozen=True)
class WStep:
    #: The labelled rows. Their features are rows − shift, which keeps sparse rows sparse.
    rows: Block
    shift: Array
    codes: Array
    n_classes: int
    rule: TargetRule
    alpha: float
    fit_intercept: bool

    def solve(
        self, graph_term: Array | Penalty | None, start: LinearFit | None, tol: float, max_iter: int
    ) -> LinearFit:
        """Minimise with M = alpha·I + graph_term."""
        # Measuring features from the labelled rows' mean uncouples the intercept from the weights.
        mean = np.asarray(self.rows.mean(axis=0, dtype=np.float64)) if self.fit_intercept else self.shift
        if start is not None:
            start = replace(start, intercept=start.intercept + (mean - self.shift) @ start.weights)
        centred = replace(self, shift=mean)
        if isinstance(graph_term, Penalty) or self.rows.shape[1] > ASSEMBLED_WIDTH:
            assert not isinstance(graph_term, np.ndarray)
            fit = centred._solve_by_products(graph_term, start, tol, max_iter)
        else:
            fit = centred._solve_whitened(graph_term, start, tol, max_iter)
        return replace(fit, intercept=fit.intercept - (mean - self.shift) @ fit.weights)

    def _solve_by_products(
        self, graph_term: Penalty | None, start: LinearFit | None, tol: float, max_iter: int
    ) -> LinearFit:
        rows, alpha = self.rows.astype(np.float64), self.alpha
        diagonal = (
            (rows * rows).sum(axis=0) - 2 * self.shift * rows.sum(axis=0) + len(self.codes) * self.shift**2
        )
        if graph_term is None:
            # Unscaled, the iteration stays in the span of the labelled rows, which are few.
            penalty = Penalty(lambda w: alpha * w, np.full(len(diagonal), alpha + diagonal.mean()))
        else:
            penalty = Penalty(
                lambda w: alpha * w + graph_term.product(w), diagonal + alpha + graph_term.diagonal
            )
        return replace(self, rows=rows)._newton(penalty, start, tol, max_iter)

    def _solve_whitened(
        self, graph_term: Array | None, start: LinearFit | None, tol: float, max_iter: int
    ) -> LinearFit:
        """Solve in a basis of at most n vectors where M is the identity and XᵀX is diagonal."""
        rows = dense(self.rows) - self.shift
        n, d = rows.shape
        # Without a ridge this gives the solution of least norm.
        alpha = max(self.alpha, 1e-13 * float(np.vdot(rows, rows)) / d, 1e-150)
        factor = np.full((1, 1), np.sqrt(alpha)) if graph_term is None else ridged_cholesky(graph_term, alpha)

        def divide(values: Array, transposed: bool) -> Array:
            if graph_term is None:
                return values / factor
            return scipy.linalg.solve_triangular(
                factor, values, int(transposed), lower=True, check_finite=False
            )

        rows = divide(rows.T, False).T
        squares, vectors = np.linalg.eigh(cross(rows.T, rows.T) if n < d else cross(rows, rows))
        kept = squares > 1e-14 * squares[-1]
        squares, vectors = squares[kept], vectors[:, kept]
        basis = rows.T @ (vectors / np.sqrt(squares)) if n < d else vectors
        if start is not None:
            start = replace(
                start,
                weights=basis.T
                @ (factor * start.weights if graph_term is None else factor.T @ start.weights),
            )
        reduced = replace(self, rows=matmul(rows, basis), shift=np.zeros(len(squares)))
        fit = reduced._newton(Penalty(lambda w: w, squares + 1), start, tol, max_iter)
        return replace(fit, weights=divide(basis @ fit.weights, True))

    def _scores(self, unknowns: Array) -> Array:
        return matmul(self.rows, unknowns[:-1]) + (unknowns[-1] - self.shift @ unknowns[:-1])

    def _adjoint(self, residuals: Array) -> Array:
        out, total = np.empty((len(self.shift) + 1, self.n_classes)), residuals.sum(axis=0)
        out[:-1] = self.rows.T @ residuals if sparse.issparse(self.rows) else cross(self.rows, residuals)
        if self.shift.any():
            out[:-1] -= np.outer(self.shift, total)
        out[-1] = total * self.fit_intercept
        return out

    def _newton(self, penalty: Penalty, start: LinearFit | None, tol: float, max_iter: int) -> LinearFit:
        """The unknowns are the weights with the intercept under them. `penalty.diagonal` includes XᵀX."""
        n = len(self.codes)
        unknowns = np.zeros((len(self.shift) + 1, self.n_classes))
        pull = unknowns[:-1].copy()
        if start is not None:
            unknowns, pull = np.vstack([start.weights, start.intercept]), penalty.product(start.weights)
        inverse = 1 / np.append(np.maximum(penalty.diagonal, 1e-300), n)[:, None]
        scores, objective, change = self._scores(unknowns), list[float](), 1.0
        targets = self.rule(scores, self.codes)
        # With margins, adding a constant to every class's score is free, and rounding would let it drift.
        level = np.ones((1, self.n_classes))
        only_differences_count = np.allclose(self.rule(0 * level, self.codes[:1]).curvature(level), 0)

        def curvature(direction: Array) -> Array:
            out = self._adjoint(targets.curvature(self._scores(direction)))
            out[:-1] += penalty.product(direction[:-1])
            # The loss can be flat along the intercept.
            out[-1] += 1e-9 * n * direction[-1]
            return out

        while len(objective) < max_iter:
            gradient = self._adjoint(scores - targets.values)
            gradient[:-1] += pull
            newton = conjugate_gradients(
                curvature,
                -gradient,
                precondition=lambda r: inverse * r,
                tol=min(0.05, max(change, 1e-3)),
                max_iter=300,
                coupled=True,
            )
            direction = newton.x
            direction[-1] -= only_differences_count * direction[-1].mean()
            moved, pulled = self._scores(direction), penalty.product(direction[:-1])
            step = self._line_minimum(
                scores, moved, np.vdot(direction[:-1], pull), np.vdot(direction[:-1], pulled)
            )
            unknowns += step * direction
            pull, scores = pull + step * pulled, scores + step * moved
            targets = self.rule(scores, self.codes)
            objective.append(float(((scores - targets.values) ** 2).sum() + np.vdot(unknowns[:-1], pull)))
            change = float(np.linalg.norm(direction[:-1]) / (np.linalg.norm(unknowns[:-1]) or 1))
            change = max(change, float(np.abs(direction[-1]).max()))
            if step == 0 or change <= tol:
                return LinearFit(unknowns[:-1], unknowns[-1], objective, True, self.alpha)
        return LinearFit(unknowns[:-1], unknowns[-1], objective, False, self.alpha)

    def _line_minimum(self, scores: Array, moved: Array, linear: Any, quadratic: Any) -> float:
        """A step at or just short of the minimum along a line, where the slope is piecewise linear."""
        low, high, step = 0.0, np.inf, 1.0
        for _ in range(30):
            there = scores + step * moved
            targets = self.rule(there, self.codes)
            slope = np.vdot(there - targets.values, moved) + linear + step * quadratic
            # Along a flat line, rounding can leave the curvature just below zero.
            curvature = np.vdot(targets.curvature(moved), moved) + quadratic
            correction = slope / curvature if curvature > 0 else 0.0
            if abs(correction) <= (1e-2 if slope <= 0 else 1e-9) * step:
                return step
            low, high = (step, high) if slope < 0 else (low, step)
            step = step - correction if low < step - correction < high else (low + high) / 2
        return low


def ridged_cholesky(matrix: Array, ridge: float) -> Array:
    """The lower factor of matrix + ridge·I. The ridge grows if rounding has left the matrix indefinite."""
    while True:
        try:
            return scipy.linalg.cholesky(matrix + ridge * np.eye(len(matrix)), lower=True)
        except np.linalg.LinAlgError:
            ridge = max(10 * ridge, 1e-14 * np.abs(matrix).max())


def solve_normal_equations(
    gram: Array, class_sums: Array, counts: Array, alpha: float, fit_intercept: bool
) -> LinearFit:
    """LSR from XᵀX, the sum of each class's rows (d, c) and the classes' sizes."""
    n = counts.sum()
    mean, shares = class_sums.sum(axis=1) / n * fit_intercept, counts / n * fit_intercept
    gram, right = gram - n * np.outer(mean, mean), class_sums - np.outer(mean, counts)
    ridge = max(alpha, 1e-13 * np.trace(gram) / len(gram), 1e-150)
    factor = ridged_cholesky(gram, ridge), True
    solution = conjugate_gradients(
        lambda w: gram @ w + ridge * w,
        right,
        precondition=lambda r: scipy.linalg.cho_solve(factor, r),
        max_iter=5,
    )
    objective = n - shares @ counts - np.vdot(solution.x, right)
    return LinearFit(solution.x, shares - mean @ solution.x, [float(objective)], True, alpha)
