"""Robust regression: minimise n·[Σ wᵢeᵢ² + γ·KL(w‖u)] + α‖β‖², in a few passes over blocks of samples."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from largescale.blocks import Array
from largescale.kl.regressor.moments import LEVELS, Line, Samples, WeightedSums, gram_times, merge, moments
from largescale.kl.weights import decay
from largescale.linalg.cg import conjugate_gradients

#: Applies a picklable function to each block of samples, and yields the results in order.
Pass = Callable[[Callable[[Samples], Any]], Iterable[Any]]

#: γ over the variance of the sound samples' errors. It keeps 95% of the efficiency of least squares.
EFFICIENT_WIDTH = 9.0
#: The median of the square of a standard normal number.
NORMAL_MEDIAN = 0.455


class Settings(NamedTuple):
    #: None chooses it from the data.
    alpha: float | None = None
    gamma: float | None = None
    fit_intercept: bool = True
    tol: float = 1e-3
    max_iter: int = 200


@dataclass(frozen=True)
class RobustFit:
    line: Line
    alpha: float
    #: A sample's weight on the simplex is u·exp(−(e² − least)/γ) / mass.
    least: float
    mass: float
    #: At the start and after each round.
    objective: Array
    converged: bool

    @property
    def coef(self) -> Array:
        return self.line.theta[:-1]

    @property
    def intercept(self) -> float:
        return float(self.line.theta[-1] - self.line.centre @ self.coef)


def fit_regression(every: Pass, sample: Samples, n: int, settings: Settings) -> RobustFit:
    """Fit the n samples that `every` passes over, starting from a `sample` of them."""
    alpha, gamma, fit_intercept, tol, max_iter = settings
    line = _level_line(sample, fit_intercept)
    whole = _Problem(every, n, fit_intercept)
    size = len(sample.target)
    if size < n and np.count_nonzero(sample.prior) >= 10 * len(line.theta):
        part = _Problem(lambda function: [function(sample)], size, fit_intercept)
        line, seen = part.search(line, (alpha or 0.0) * size / n)
        line = replace(line, rough=_well_conditioned(seen.gram / seen.mass))
        # Features that the sample lacks are fitted here, before their rows can be taken for outliers.
        line, seen = whole.settle(replace(line, heavy_tails=True), alpha or 0.0, rounds=1)
    else:
        line, seen = whole.search(line, alpha or 0.0)
    variance = _variance(line, seen)
    if alpha is None:
        # Errors and coefficients are taken to be normal, each with the variance that this fit shows.
        energy = line.theta[:-1] @ line.theta[:-1]
        alpha = float(min(len(line.centre), seen.count) * variance / energy) if energy > 0 else 0.0
    line = replace(line, gamma=EFFICIENT_WIDTH * variance if gamma is None else min(gamma, 1e200))
    return whole.descend(replace(line, heavy_tails=False), alpha, tol, max_iter)


@dataclass(frozen=True)
class _Problem:
    every: Pass
    n: int
    fit_intercept: bool

    def measure(self, line: Line) -> WeightedSums:
        return reduce(partial(merge, line), self.every(partial(moments, line)))

    def search(self, line: Line, alpha: float) -> tuple[Line, WeightedSums]:
        """Heavy tails find the bulk of the samples; exponential weights then end the outliers' last pull."""
        line, _ = self.settle(line, alpha, rounds=30)
        return self.settle(replace(line, heavy_tails=False, gamma=2 * line.gamma), alpha, rounds=30)

    def settle(self, line: Line, alpha: float, rounds: int) -> tuple[Line, WeightedSums]:
        """Fit under weights whose width shrinks with the residuals until they stop shrinking."""
        for done in range(rounds):
            seen = self.measure(line)
            width = (1.5 if line.heavy_tails else 3) * _typical_square(line, seen)
            settled = done > 1 and width > 0.99 * line.gamma
            line = replace(line, theta=line.theta + self.step(line, seen, alpha)[0], gamma=width)
            if settled:
                break
        return line, seen

    def descend(self, line: Line, alpha: float, tol: float, max_iter: int) -> RobustFit:
        """Alternate until a step would move the fitted values by under `tol` of the errors' size."""
        objective = []
        while True:
            seen = self.measure(line)
            objective.append(self.n * _loss(line, seen) + alpha * line.theta[:-1] @ line.theta[:-1])
            step, movement = self.step(line, seen, alpha)
            variance = seen.squares / seen.mass
            converged = len(objective) > 1 and bool(movement <= max(tol**2 * variance, 1e-20 * line.spread))
            if converged or len(objective) > max_iter:
                return RobustFit(line, alpha, seen.least, seen.mass, np.array(objective), converged)
            # The true curvature is about this much below the weighted fit's. A stretch under 2 descends.
            stretch = 1 / max(1 - 2 * variance / line.gamma, 0.6)
            line = replace(line, theta=line.theta + stretch * step)

    def step(self, line: Line, seen: WeightedSums, alpha: float) -> tuple[Array, float]:
        """The move to the weighted ridge fit, and the mean square change that it makes to the fit."""
        free = np.append(np.ones(len(line.centre)), self.fit_intercept)
        penalty = np.append(np.full(len(line.centre), alpha * seen.mass / self.n), 0)
        slope = free * (seen.slope - penalty * line.theta)
        diagonal = (seen.gram if seen.gram.ndim == 1 else seen.gram.diagonal()) + penalty
        scale = np.divide(free, np.sqrt(diagonal), out=np.zeros_like(free), where=diagonal > 0)
        if seen.gram.ndim == 2:
            system = (seen.gram + np.diag(penalty)) * scale[:, None] * scale
            step = scale * (scipy.linalg.pinvh(system, rtol=1e-13) @ (scale * slope))
        else:

            def operator(direction: Array) -> Array:
                products = self.every(partial(gram_times, line, seen.least, direction))
                return free * (sum(products) + penalty * direction)

            step = conjugate_gradients(
                operator, slope, precondition=lambda r: scale**2 * r, tol=1e-2, max_iter=25, coupled=True
            ).x
        return step, float(step @ slope) / seen.mass


def _level_line(sample: Samples, fit_intercept: bool) -> Line:
    """The median of the target, which no outlier moves."""
    d = sample.rows.shape[1]
    target = sample.target[sample.prior > 0]
    level = float(np.median(target)) if fit_intercept else 0.0
    deviations = np.abs(target - level)
    spread = float(np.median(deviations[deviations > 0])) ** 2 if deviations.any() else 1.0
    centred = fit_intercept and not sparse.issparse(sample.rows)
    centre = sample.rows[sample.prior > 0].mean(axis=0, dtype=np.float64) if centred else np.zeros(d)
    return Line(centre, np.append(np.zeros(d), level), 2 * spread, spread, heavy_tails=True)


def _well_conditioned(gram: Array) -> bool:
    """Whether a solve with this matrix keeps several digits in single precision."""
    if gram.ndim == 1 or gram.diagonal().min() < 1e-12:
        return False
    scale = gram.diagonal() ** -0.5
    return bool(np.linalg.eigvalsh(gram * scale[:, None] * scale)[0] > 1e-3)


def _loss(line: Line, seen: WeightedSums) -> float:
    """Σ w·e² + γ·KL(w‖u) at the best w."""
    total = seen.histogram.sum()
    shortfall = seen.shortfall / total
    if shortfall > -0.01:
        return -line.gamma * np.log1p(shortfall)
    return seen.least - line.gamma * np.log(seen.mass / total)


def _typical_square(line: Line, seen: WeightedSums) -> float:
    """The median square residual, allowing for the samples that the coefficients can fit exactly."""
    n, p = seen.count, len(line.theta)
    if n <= p:
        return 1e-3 * line.spread
    mass = np.cumsum(seen.histogram)
    median = LEVELS[np.searchsorted(mass, mass[-1] * (1 + (p / n) ** 2) / 2)]
    return line.spread * max(median * n / (n - p), 1e-16)


def _variance(line: Line, seen: WeightedSums) -> float:
    """The variance of the sound samples' errors. Outliers raise the median, so it is only a first guess."""
    most = _typical_square(line, seen) / NORMAL_MEDIAN
    variance = most / 3
    n, squares = seen.count, LEVELS * line.spread
    # Weights of the efficient width narrow a normal law by a known factor, and so does fitting.
    widening = (1 + 2 / EFFICIENT_WIDTH) * (n / max(n - len(line.theta), 1)) ** 2
    for _ in range(20):
        weights = seen.histogram * decay(squares, EFFICIENT_WIDTH * variance)
        if weights.any():
            variance = np.clip(widening * (weights @ squares) / weights.sum(), most / 6, 1.5 * most)
    return float(variance)
