"""A run remembers a few rows that were labelled by number, so that a refit notices if they have moved."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, sample_rows, slices
from largescale.errors import InputError
from largescale.io.column_profile import SAMPLE_VALUES, rows_at
from largescale.io.formats.matrix import batch_rows
from largescale.io.labels import Labels
from largescale.io.rows import Rows

MOST_WITNESSES = 32
#: Labels that are still on this share of their earlier row numbers have not been renumbered.
STILL_THERE = 0.9


def _checksums(block: Block) -> Array:
    """Σⱼ bits(xⱼ) aⱼ modulo 2⁶⁴ for each row, with random aⱼ: the same whether it is dense or sparse."""

    def bits(values: Array) -> Array:
        with np.errstate(over="ignore"):
            return (np.nan_to_num(values.astype(np.float32)) + 0).view(np.uint32).astype(np.uint64)

    factors = np.random.PCG64(0).random_raw(block.shape[1])
    if sparse.issparse(block):
        return sparse.csr_array((bits(block.data), block.indices, block.indptr), block.shape) @ factors
    return np.concatenate(
        [bits(block[part]) @ factors for part in slices(len(block), batch_rows(8 * len(factors)))]
    )


@dataclass(frozen=True)
class Witnesses:
    """Some of the rows that were labelled by their numbers, and a checksum of each."""

    rows: Array
    checksums: Array

    @classmethod
    def of(cls, labels: Labels, data: Rows) -> "Witnesses":
        rows = np.unique(np.concatenate([table.rows for table in labels.numbered]))
        rows = rows[
            sample_rows(len(rows), int(np.clip(SAMPLE_VALUES // data.shape[1], 1, MOST_WITNESSES)), 0)
        ]
        return cls(rows, _checksums(rows_at(data, rows)))

    def check(self, labels: Labels, data: Rows) -> None:
        """Refuse labels that keep the numbers of rows which are now elsewhere. Other features pass."""
        n_rows = data.shape[0]
        # Where most rows have labels, any numbers are among them, renumbered or not.
        if 2 * len(labels.rows) > n_rows or np.isin(self.rows, labels.rows).mean() < STILL_THERE:
            return
        here = self.rows < n_rows
        lost = self.checksums[here][_checksums(rows_at(data, self.rows[here])) != self.checksums[here]]
        found = np.zeros(len(lost), bool)
        for part in slices(n_rows, max(data.chunk_rows, batch_rows(8 * data.shape[1]))) if len(lost) else ():
            found |= np.isin(lost, _checksums(data.read(part.start, part.stop)))
        if found.sum() > max(1, len(lost) / 2):  # One edited row may happen to equal another.
            raise InputError(
                f"Rows have moved since the last fit, and the labels in {labels.numbered[0].name} go by row "
                "number, so they would land on other rows. Restore the earlier order, with any new rows at "
                "the end. To let labels follow their rows, give the data and the labels a column of ids. If "
                "the numbers are right as they are, fit into a new run, or with a new estimator."
            )
