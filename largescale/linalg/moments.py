"""What one look at a block tells: its mean, its spread, and how narrow a dtype can hold it exactly."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.linalg.jit import kernel


@dataclass(frozen=True)
class Moments:
    count: int
    #: One row, dense or CSR.
    total: Block
    #: The sum of square distances from the mean.
    scatter: float

    @classmethod
    def of(cls, block: Block) -> "Moments":
        """Dense blocks must be C-ordered uint8, float32 or float64."""
        n = block.shape[0]
        if sparse.issparse(block):
            block = block.astype(np.float64)
            total = sparse.csr_array(np.ones((1, n))) @ block
            return cls(n, total, float(block.data @ block.data - total.data @ total.data / n))
        # Sums are taken from the first row, so rows far from the origin lose no detail.
        first, shifted = block[0].astype(np.float64), np.zeros(block.shape[1])
        squares = _sums(block, first, shifted)
        return cls(n, (shifted + n * first)[None], squares - float(shifted @ shifted) / n)

    def __add__(self, other: "Moments") -> "Moments":
        gap, count = self.total / self.count - other.total / other.count, self.count + other.count
        between = float((gap * gap).sum()) * self.count * other.count / count
        return Moments(count, self.total + other.total, self.scatter + other.scatter + between)


@kernel
def _sums(block: Array, first: Array, sums: Array) -> float:
    squares = 0.0
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            gap = block[i, j] - first[j]
            sums[j] += gap
            squares += gap * gap
    return squares


def narrowest_dtype(block: Block) -> str:
    """The first of uint8, float32 and float64 that holds every value."""
    values = block.data if sparse.issparse(block) else block.reshape(-1)
    for dtype in ("float32",) if sparse.issparse(block) else ("uint8", "float32"):
        with np.errstate(all="ignore"):
            if values.dtype == dtype or all(
                (part.astype(dtype) == part).all() for part in (values[:4096], values)
            ):
                return dtype
    return "float64"
