"""The passes of KLRegressor: a sample to start from, one pass a round, and each row's weight."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.blocks import Array, Block, sample_rows
from largescale.engine.dataset import Dataset, joined
from largescale.engine.plan import Needs
from largescale.engine.stage import Stage
from largescale.kl.regressor.moments import LEVELS, WIDEST_GRAM, Samples, fitted_values, sample_weights
from largescale.kl.regressor.regression import RobustFit, Settings, fit_regression
from largescale.store.stores import Column

SAMPLE_ROWS = 16384
SAMPLE_VALUES = 1 << 23
#: What a pass holds for each row of its block: the target, the prior, and residuals and weights.
ROW_BYTES = 100


@dataclass(frozen=True)
class StoredTargets:
    #: One for each row: 0 where the prior is 0.
    values: Array
    #: u, with a largest value of 1.
    prior: Array


def _sample_size(data: Dataset) -> int:
    return int(min(SAMPLE_ROWS, max(SAMPLE_VALUES // data.width, 64), data.shape[0]))


def _sums_bytes(data: Dataset) -> float:
    width = data.shape[1] + 1
    return LEVELS.nbytes + 8 * width * (width + 1 if data.shape[1] <= WIDEST_GRAM else 2)


def _task_bytes(data: Dataset) -> tuple[float, float]:
    """What a pass uses for each row of its block, and besides."""
    return ROW_BYTES + 3 * data.sparse * data.row_bytes, 6 * _sums_bytes(data) + 3e7


def regression_needs(data: Dataset) -> Needs:
    m, (per_row, extra) = data.shape[0], _task_bytes(data)
    driver = 3 * _sample_size(data) * data.row_bytes + 10 * _sums_bytes(data) + 32 * m
    return Needs(data.pass_bytes(per_row) + extra, driver, 32 * m + data.n_blocks * _sums_bytes(data))


def fit_in_passes(
    stage: Stage, data: Dataset, targets: StoredTargets, settings: Settings, seed: int
) -> tuple[RobustFit, Column, Column]:
    """The fit, with each row's fitted value and weight."""
    per_row, extra = _task_bytes(data)
    stored = stage.scratch_column((data.shape[0], 2), np.float64, data.block_rows)
    for number in range(data.n_blocks):
        rows = slice(*data.bounds(number))
        stored.write(rows.start, np.column_stack([targets.values[rows], targets.prior[rows]]))
    known = np.flatnonzero(targets.prior)
    chosen = known[sample_rows(len(known), _sample_size(data), seed)]
    sample = Samples(
        joined(data.take(stage, "Sampling rows", chosen)), targets.values[chosen], targets.prior[chosen]
    )
    # One row stands for each block that has a target.
    holding = np.unique(known // data.block_rows) * data.block_rows

    def every(function: Callable[[Samples], Any]) -> Iterator[Any]:
        found = data.map(
            stage,
            "Down-weighting outliers",
            _on_block,
            stored,
            function,
            per_row=per_row,
            extra=extra,
            holding=holding,
        )
        yield from found
        found.discard()

    fit = fit_regression(every, sample, len(known), settings)
    fitted, weights = data.column(stage, "fitted", np.float64), data.column(stage, "weights", np.float64)
    data.map(stage, "Weighing rows", _weigh, stored, fit, fitted, weights, per_row=per_row, extra=extra)
    return fit, fitted, weights


def _samples(start: int, block: Block, stored: Column) -> Samples:
    return Samples(block, *np.ascontiguousarray(stored[start // stored.chunk_rows].T))


def _on_block(start: int, block: Block, stored: Column, function: Callable[[Samples], Any]) -> Any:
    return function(_samples(start, block, stored))


def _weigh(start: int, block: Block, stored: Column, fit: RobustFit, fitted: Column, weights: Column) -> None:
    values = fitted_values(fit.line, block)
    fitted.write(start, values)
    weights.write(
        start, sample_weights(fit.line, fit.least, _samples(start, block, stored), values) / fit.mass
    )
