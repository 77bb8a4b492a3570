"""Unreached groups and the nearest labels, by way of the pool."""

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.review.pool import Pool
from largescale.review.run import Run


def unreached_groups(run: Run, n: int, seed: int) -> list[tuple[int, Array]]:
    pool = Pool.of_run(run, n, seed)
    return [(len(members), pool.rows[members]) for members in pool._unreached_groups(n)]


def weightiest_labels(run: Run, row: int, n: int) -> tuple[Array, Array]:
    points = run.points(np.r_[row, run.labels.rows], 0)
    weights = 1 / (square_norms(points[1:] - points[0]) + 1e-9)
    order = np.argsort(-weights)[:n]
    return run.labels.rows[order], weights[order] / weights.sum()
