"""Data without wild cells, such as 999999999 for "unknown", which would set the scale of every row."""

import math

from largescale.blocks import Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset, joined
from largescale.engine.job import Job
from largescale.engine.progress import watcher
from largescale.io.rows import Rows
from largescale.linalg.winsorising import Winsoriser

#: The columns' limits come from a sample of about this many values, within these numbers of rows.
SAMPLE_VALUES, FEWEST_ROWS, MOST_ROWS = 1 << 20, 32, 4096


class WinsorisedRows(Rows):
    def __init__(self, rows: Rows, winsoriser: Winsoriser) -> None:
        self.rows, self.winsoriser = rows, winsoriser
        for name in ("shape", "dtype", "sparse", "nnz", "columns", "chunk_rows", "in_memory"):
            setattr(self, name, getattr(rows, name))

    def read(self, start: int, stop: int) -> Block:
        return self.winsoriser(self.rows.read(start, stop))


def winsorised(job: Job, data: Dataset) -> Dataset:
    """Surveyed data with its wild rows pulled in. If it has none, it is returned at no cost."""
    if math.isinf(fence := data.known.fence):
        return data
    watcher().note("A few rows hold values far beyond all others. They are clipped for this fit.")
    chosen = data.sample(min(max(int(SAMPLE_VALUES / data.width), FEWEST_ROWS), MOST_ROWS), 0)
    sample = joined(data.take(job.passing(), "Sampling rows", chosen))
    return intake.surveyed(job, Dataset(WinsorisedRows(data.rows, Winsoriser.fit(sample, fence))))
