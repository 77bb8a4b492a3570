"""The S step: non-negative weights that rebuild each row from its candidates.

For row z with candidates c₁…cₖ it solves  min over s ≥ 0 of ‖z − Σ sᵢcᵢ‖² + Σ pᵢsᵢ  by an active-set
method on the candidates' Gram matrix. Only the columns of candidates that enter the active set are computed.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from scipy import sparse

from largescale.blocks import Array, Block, csr_parts, slices
from largescale.linalg.jit import OPTIONS, kernel
from largescale.linalg.threads import parallel_map


def _products(rows: Any, row: int, others: Array, n: int, work: Array, out: Array) -> None:
    """out[i] = rows[row] · rows[others[i]] for i < n. Compiled code only."""
    raise NotImplementedError


@overload(_products, jit_options=OPTIONS)
def _products_for(rows, row, others, n, work, out):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    def dense(rows, row, others, n, work, out):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # Four at a time, so that each value of the row is loaded once for four products.
        for i in range(0, n, 4):
            i1, i2, i3 = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
            a, b, c, d = others[i], others[i1], others[i2], others[i3]
            sum_a = sum_b = sum_c = sum_d = rows.dtype.type(0)
            for j in range(rows.shape[1]):
                value = rows[row, j]
                sum_a += value * rows[a, j]
                sum_b += value * rows[b, j]
                sum_c += value * rows[c, j]
                sum_d += value * rows[d, j]
            out[i], out[i1], out[i2], out[i3] = sum_a, sum_b, sum_c, sum_d

    def compressed(rows, row, others, n, work, out):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        starts, columns, values, shifts = rows
        for entry in range(starts[row], starts[row + 1]):
            work[columns[entry]] = values[entry]
        for i in range(n):
            total = -shifts[row] - shifts[others[i]]
            for entry in range(starts[others[i]], starts[others[i] + 1]):
                total += values[entry] * work[columns[entry]]
            out[i] = total
        for entry in range(starts[row], starts[row + 1]):
            work[columns[entry]] = 0

    return dense if isinstance(rows, types.Array) else compressed


@kernel
def _extend(gram: Array, active: Array, size: int, entering: int, factor: Array) -> float:
    """Write a candidate's row of the Cholesky factor. Returns its square distance from the span."""
    remainder = gram[entering, entering]
    for i in range(size):
        total = gram[entering, active[i]]
        for j in range(i):
            total -= factor[i, j] * factor[size, j]
        factor[size, i] = total * factor[i, i]
        remainder -= factor[size, i] ** 2
    # The diagonal holds reciprocals.
    factor[size, size] = 1 / np.sqrt(max(remainder, 1e-300))
    return remainder


@kernel
def _back_substitute(factor: Array, size: int, x: Array) -> None:
    for i in range(size - 1, -1, -1):
        x[i] *= factor[i, i]
        for j in range(i):
            x[j] -= factor[i, j] * x[i]


@kernel
def _advance(s: Array, active: Array, size: int, direction: Array, furthest: float) -> tuple[float, int]:
    """Move the active weights along −direction until one is zero. Returns the step and its slot, or -1."""
    step, blocking = furthest, -1
    for i in range(size):
        if direction[i] > 0 and s[active[i]] < step * direction[i]:
            step, blocking = s[active[i]] / direction[i], i
    if step < np.inf:
        for i in range(size):
            s[active[i]] = 0.0 if i == blocking else max(s[active[i]] - step * direction[i], 0.0)
    return step, blocking


@kernel
def _drop(gram: Array, active: Array, size: int, slot: int, factor: Array) -> int:
    for i in range(slot, size - 1):
        active[i] = active[i + 1]
        _extend(gram, active, i, active[i], factor)
    return size - 1


@kernel
def _solve(
    rows: Any,
    targets: Array,
    candidates: Array,
    penalties: Array,
    weights: Array,
    errors: Array,
    work: Array,
    eps: float,
) -> None:
    k = candidates.shape[1]
    gram, factor = np.empty((k, k)), np.empty((k + 1, k + 1))
    fit, gain, x = np.empty(k + 1), np.empty(k), np.empty(k + 1)
    others, active = np.empty(k + 1, np.int32), np.empty(k + 1, np.int64)
    # 0: its Gram column is unknown; 1: known; 2: it cannot enter.
    state = np.empty(k, np.int8)
    for t in range(len(targets)):
        s, n = weights[t], 0
        while n < k and candidates[t, n] >= 0:
            others[n], state[n] = candidates[t, n], 0
            n += 1
        others[n] = targets[t]
        _products(rows, targets[t], others, n + 1, work, fit)
        size, warm, scale = np.int64(0), 0, fit[n]
        for _ in range(12 * n + 12):
            while warm < n and s[warm] <= 0:
                warm += 1
            if warm < n:
                entering = warm
                warm += 1
            else:
                # Step towards the unconstrained minimum on the active set, dropping what reaches zero.
                while size > 0:
                    for i in range(size):
                        total = fit[active[i]] - 0.5 * penalties[t, active[i]]
                        for j in range(i):
                            total -= factor[i, j] * x[j]
                        x[i] = total * factor[i, i]
                    _back_substitute(factor, size, x)
                    for i in range(size):
                        x[i] = s[active[i]] - x[i]
                    blocking = _advance(s, active, size, x, 1.0)[1]
                    if blocking < 0:
                        break
                    size = _drop(gram, active, size, blocking, factor)
                for j in range(n):
                    gain[j] = fit[j] - 0.5 * penalties[t, j]
                for i in range(size):
                    column, weight = active[i], s[active[i]]
                    for j in range(n):
                        gain[j] -= weight * gram[column, j]
                for i in range(size):
                    gain[active[i]] = 0
                entering, best = -1, 8 * eps * scale
                for j in range(n):
                    if gain[j] > best and state[j] < 2:
                        entering, best = j, gain[j]
                if entering < 0:
                    break
            if state[entering] == 0:
                _products(rows, others[entering], others, n, work, gram[entering])
                state[entering] = 1
            # A candidate in the span of the active ones swaps in: the fit is unchanged and the penalty falls.
            while _extend(gram, active, size, entering, factor) <= 8 * eps * gram[entering, entering]:
                for i in range(size):
                    x[i] = factor[size, i]
                _back_substitute(factor, size, x)
                step, blocking = _advance(s, active, size, x, np.inf)
                if blocking < 0:
                    s[entering], state[entering] = 0.0, 2
                    break
                s[entering] += step
                size = _drop(gram, active, size, blocking, factor)
            if state[entering] < 2:
                active[size] = entering
                size += 1
        error = fit[n]
        for i in range(size):
            total = -2 * fit[active[i]]
            for j in range(size):
                total += gram[active[i], active[j]] * s[active[j]]
            error += total * s[active[i]]
        errors[t] = max(error, 0.0)


def reconstruction_weights(
    rows: Block,
    targets: Array,
    candidates: Array,
    penalties: Array | float = 0.0,
    start: Array | None = None,
    centre: Array | None = None,
) -> tuple[Array, Array]:
    """The optimal weights (n, k) for rebuilding `rows[targets]`, and each row's square error.

    `candidates` holds positions in `rows`, with any -1 at the end of a list. `start` is an earlier solution.
    `centre` is subtracted implicitly from sparse rows. Narrow rows need float64, because their neighbours
    are nearly dependent.
    """
    data: Any
    if sparse.issparse(rows):
        shifts = np.zeros(rows.shape[0]) if centre is None else rows @ centre - centre @ centre / 2
        data, width, eps = (*csr_parts(rows), shifts), rows.shape[1], np.finfo(np.float64).eps
    else:
        data = np.require(rows, np.promote_types(rows.dtype, np.float32), ["C", "W"])
        width, eps = 0, np.finfo(data.dtype).eps
    weights = np.zeros(candidates.shape) if start is None else np.array(start, np.float64, order="C")
    errors = np.empty(len(targets))
    penalties = np.broadcast_to(penalties, candidates.shape)

    def solve(part: slice) -> None:
        ids = (np.array(values[part], np.int32, order="C") for values in (targets, candidates))
        costs = np.array(penalties[part], np.float64, order="C")
        _solve(data, *ids, costs, weights[part], errors[part], np.zeros(width), 4 * float(eps))

    parallel_map(solve, slices(len(targets), 2048))
    return weights, errors
