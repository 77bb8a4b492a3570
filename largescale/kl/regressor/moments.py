"""What one pass over the samples tells the robust regression: weighted sums that add up block by block."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, dense, slices
from largescale.kl.weights import decay

#: Wider rows get only the diagonal of the Gram matrix, and each CG step takes a pass of its own.
WIDEST_GRAM = 1024
#: Square residuals are counted in bins of 1/16 of an octave, from 2^-200 to 2^200 times the target's spread.
LEVELS = 2 ** (np.arange(-3200, 3200) / 16)


@dataclass(frozen=True)
class Samples:
    rows: Block
    target: Array
    #: u, at any scale.
    prior: Array


@dataclass(frozen=True)
class Line:
    """Predicts (rows − centre) @ theta[:-1] + theta[-1], and weighs samples by their residuals."""

    centre: Array
    theta: Array
    gamma: float
    #: The square of the target's typical deviation.
    spread: float
    #: Weigh by 1 / (1 + e²/γ), which lets a group of samples that is fitted badly so far still be heard.
    heavy_tails: bool = False
    #: Form the Gram matrix in single precision. It only steers the steps, so their end point is the same.
    rough: bool = False


@dataclass(frozen=True)
class WeightedSums:
    """Sums over samples, where x ends with a 1. Weights are u·exp(−(e² − least)/γ)."""

    least: float
    #: Σ w·e·x
    slope: Array
    #: Σ w·x·xᵀ, or its diagonal. The last entry is Σ w.
    gram: Array
    #: Σ w·e²
    squares: float
    #: Σ u·(exp(−e²/γ) − 1)
    shortfall: float
    #: Σ u at each of the LEVELS.
    histogram: Array
    #: The samples whose u is not zero.
    count: int

    @property
    def mass(self) -> float:
        return float(self.gram.flat[-1])


def moments(line: Line, samples: Samples) -> WeightedSums:
    parts = _pieces(samples)
    total = _moments(line, parts[0])
    for part in parts[1:]:
        total = merge(line, total, _moments(line, part))
    return total


def merge(line: Line, first: WeightedSums, second: WeightedSums) -> WeightedSums:
    if not (first.count and second.count):
        return first if first.count else second
    least = min(first.least, second.least)
    a, b = decay(np.array([first.least, second.least]) - least, line.gamma)
    return WeightedSums(
        least,
        a * first.slope + b * second.slope,
        a * first.gram + b * second.gram,
        a * first.squares + b * second.squares,
        first.shortfall + second.shortfall,
        first.histogram + second.histogram,
        first.count + second.count,
    )


def gram_times(line: Line, least: float, direction: Array, samples: Samples) -> Array:
    """(Σ w·x·xᵀ) @ direction, without the matrix."""
    total = np.zeros_like(direction)
    for part in _pieces(samples):
        rows = _centred(line, part.rows)
        weights = _weights(line, np.square(part.target - _apply(rows, line.theta)), least) * part.prior
        total += _gather(rows, weights * _apply(rows, direction))
    return total


def fitted_values(line: Line, rows: Block) -> Array:
    if sparse.issparse(rows):
        return _apply(rows, line.theta) - line.centre @ line.theta[:-1]
    return np.concatenate([_apply(rows[part] - line.centre, line.theta) for part in _cuts(rows)])


def sample_weights(line: Line, least: float, samples: Samples, fitted: Array) -> Array:
    return _weights(line, np.square(samples.target - fitted), least) * samples.prior


def _moments(line: Line, samples: Samples) -> WeightedSums:
    rows, prior = _centred(line, samples.rows), samples.prior
    residuals = samples.target - _apply(rows, line.theta)
    with np.errstate(over="ignore", divide="ignore"):
        squares = np.minimum(np.square(residuals), 1e300)
        shortfall = float(prior @ np.expm1(squares / -line.gamma))
        bins = np.clip(np.rint(16 * np.log2(squares / line.spread)) + 3200, 0, len(LEVELS) - 1)
    least = 0.0 if line.heavy_tails else float(squares.min(where=prior > 0, initial=1e300))
    weights = _weights(line, squares, least) * prior
    slope, histogram = _gather(rows, weights * residuals), np.bincount(bins.astype(int), prior, len(LEVELS))
    gram = _gram(rows, weights, line.rough)
    return WeightedSums(
        least, slope, gram, weights @ squares, shortfall, histogram, int(np.count_nonzero(prior))
    )


def _gram(rows: Block, weights: Array, rough: bool) -> Array:
    d = rows.shape[1]
    if d > WIDEST_GRAM:
        return _gather(rows * rows, weights)
    gram = np.empty((d + 1, d + 1))
    gram[d] = gram[:, d] = _gather(rows, weights)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = rows.astype(np.float32 if rough else np.float64)
        scaled *= np.sqrt(weights).astype(scaled.dtype)[:, None]
        gram[:d, :d] = dense(scaled.T @ scaled)
    return _gram(rows, weights, False) if rough and not np.isfinite(gram).all() else gram


def _weights(line: Line, squares: Array, least: float) -> Array:
    if line.heavy_tails:
        return line.gamma / (line.gamma + squares)
    return decay(np.maximum(squares - least, 0), line.gamma)


def _cuts(rows: Block) -> list[slice]:
    """Dense rows are cut so that their copies in double precision stay in the processor's cache."""
    n, d = rows.shape
    return slices(n, int(np.clip(200_000 // d, 1024 if d <= WIDEST_GRAM else 1, 16384)))


def _pieces(samples: Samples) -> list[Samples]:
    if sparse.issparse(samples.rows):
        return [samples]
    return [Samples(samples.rows[p], samples.target[p], samples.prior[p]) for p in _cuts(samples.rows)]


def _centred(line: Line, rows: Block) -> Block:
    """Sparse rows stay sparse: their centre is zero."""
    return rows.astype(np.float64, copy=False) if sparse.issparse(rows) else rows - line.centre


def _apply(rows: Block, theta: Array) -> Array:
    return rows @ theta[:-1] + theta[-1]


def _gather(rows: Block, values: Array) -> Array:
    return np.append(values @ rows, values.sum())
