"""Data without wild cells, such as 999999999 for "unknown", which would set the scale of every row."""

import math
from dataclasses import replace

import numpy as np

from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset, joined
from largescale.engine.job import Job
from largescale.engine.progress import watcher
from largescale.io.labels import Labels
from largescale.io.rows import Rows
from largescale.linalg.wild_cells import WildCells

#: The columns' medians come from a sample of about this many values, within these numbers of rows.
SAMPLE_VALUES, FEWEST_ROWS, MOST_ROWS = 1 << 20, 32, 4096


class FilledRows(Rows):
    def __init__(self, rows: Rows, wild: WildCells) -> None:
        self.rows, self.wild = rows, wild
        for name in (
            "shape",
            "dtype",
            "sparse",
            "nnz",
            "columns",
            "chunk_rows",
            "in_memory",
            "is_copy",
            "extra_bytes",
        ):
            setattr(self, name, getattr(rows, name))

    def read(self, start: int, stop: int) -> Block:
        return self.wild.filled(self.rows.read(start, stop))


def without_wild_cells(job: Job, data: Dataset, labels: Labels) -> Dataset:
    """Surveyed data with its wild cells treated as missing. If it has none, it is returned at no cost."""
    if math.isinf(fence := data.known.fence):
        return data
    stage, title = job.passing(), "Looking at extreme values"
    chosen = data.sample(min(max(int(SAMPLE_VALUES / data.width), FEWEST_ROWS), MOST_ROWS), 0)
    wild = WildCells.fit(joined(data.take(stage, title, chosen)), fence)
    counts = data.map(
        stage, title, _count, stage.share(wild), stage.share(labels), holding=labels.rows
    ).total()
    # Values that most of a class's labelled rows share are what marks that class, as a spike marks a fault.
    if ((counts > 1) & (2 * counts > np.bincount(labels.codes))).any():
        return data
    watcher().note("A few cells lie far beyond all others. The fit uses their columns' medians instead.")
    return intake.surveyed(job, replace(data, rows=FilledRows(data.rows, wild), survey=None, checksums=None))


def _count(start: int, block: Block, wild: WildCells, labels: Labels) -> Array:
    """How many of each class's labelled rows in the block are wild."""
    rows, codes = labels.within(start, start + block.shape[0])
    return np.bincount(codes[wild.are_in(block)[rows]], minlength=len(labels.classes))
