"""The weight step: minimise Σ w·e² + γ·KL(w‖u) over the simplex, in closed form."""

import numpy as np

from largescale.blocks import Array

#: Weights below exp(−CUTOFF) are zero: they change no sum, and denormal numbers would slow every product.
CUTOFF = 40.0


def decay(squares: Array, gamma: Array | float) -> Array:
    """exp(−squares / γ), in the dtype of `squares`."""
    with np.errstate(over="ignore"):
        exponent = squares / -gamma
    kept = exponent > -CUTOFF
    np.exp(np.maximum(exponent, -CUTOFF, out=exponent), out=exponent)
    exponent *= kept
    return exponent


def weigh(residuals: Array, gamma: Array, prior: Array) -> tuple[Array, Array]:
    """For each row of residuals and its γ, the best weights and the minimum, both multiplied by d.

    `prior` is d·u, so it has mean 1, as each row of the weights does.
    """
    d = len(prior)
    limits = np.finfo(residuals.dtype)
    gamma = np.clip(gamma, limits.tiny, float(limits.max) ** 0.5)
    width = gamma[:, None].astype(residuals.dtype)
    squares = np.square(residuals)
    squares[:, prior == 0] = np.inf
    # Measuring from the smallest square leaves one weight that cannot underflow.
    least = squares.min(axis=1)
    squares -= least[:, None]
    weights = decay(squares, width)
    weights *= prior
    share = weights.sum(axis=1).astype(np.float64) / d
    weights /= share[:, None].astype(weights.dtype)
    log_share = np.log(share)
    # A large γ leaves all the information in digits that a share near 1 has lost.
    if (flat := share > 0.99).any():
        with np.errstate(over="ignore"):
            log_share[flat] = np.log1p((np.expm1(squares[flat] / -width[flat]) * prior).mean(axis=1))
    return weights, d * (least - gamma * log_share)
