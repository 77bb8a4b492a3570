"""Preconditioned conjugate gradients on many right-hand sides at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array

Operator = Callable[[Array], Array]


@dataclass(frozen=True)
class Solution:
    x: Array
    n_iter: int
    #: The largest ‖b − Ax‖ / ‖b‖ over the columns, from the recurrence.
    residual: float
    converged: bool


def conjugate_gradients(
    operator: Operator,
    b: Array,
    *,
    start: Array | None = None,
    precondition: Operator | None = None,
    tol: float = 1e-8,
    max_iter: int = 1000,
    coupled: bool = False,
) -> Solution:
    """Solve operator(x) = b for a symmetric positive definite operator, in b's dtype.

    Each column of `b` is its own system, with its own step lengths, and each may have its own matrix.
    With `coupled`, the operator mixes columns and the whole array is one unknown.
    """

    def dot(u: Array, v: Array) -> Array:
        return np.asarray(np.vdot(u, v)) if coupled else np.einsum("ij,ij->j", u, v)

    def ratio(top: Array, bottom: Array) -> Array:
        # A column that is solved exactly has 0 / 0 here, and stays where it is.
        return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)

    x = np.zeros_like(b) if start is None else start.astype(b.dtype)
    r = b.copy() if start is None else b - operator(x)
    size = dot(b, b)
    size = np.where(size > 0, size, dot(r, r))
    direction: Array | None = None
    rz: Array | None = None
    n_iter = 0
    while True:
        rr = dot(r, r)
        residual = float(np.sqrt(ratio(rr, size).max()))
        if residual <= tol or n_iter == max_iter:
            return Solution(x, n_iter, residual, residual <= tol)
        z = r if precondition is None else precondition(r)
        previous, rz = rz, rr if precondition is None else dot(r, z)
        if direction is None or previous is None:
            direction = z.copy()
        else:
            direction *= ratio(rz, previous)
            direction += z
        image = operator(direction)
        step = ratio(rz, dot(direction, image))
        x += step * direction
        r -= step * image
        n_iter += 1
