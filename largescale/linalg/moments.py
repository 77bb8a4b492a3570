"""What one look at a block tells: its mean and spread, its wild rows, and how narrow a dtype holds it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, square_norms
from largescale.linalg.jit import kernel

#: Distances are counted by octave: octave k ends at 2^(k − OCTAVES / 2). Values are limited to about 2^100.
OCTAVES = 512
#: Wild rows lie beyond this many empty octaves, so at least 16 times as far out as any other row. The long
#: tails of real measurements thin out gradually, and leave no such gap.
GAP = 4
#: Wild rows are few: this share of the rows, or up to FEW_ROWS of a small input. More are a population.
FEW_SHARE, FEW_ROWS = 0.02, 10
#: A block's reference is the median of this many of its rows, so that no wild cell becomes part of it.
REFERENCE_ROWS = 9


@dataclass(frozen=True)
class Moments:
    count: int
    #: One row, dense or CSR.
    total: Block
    #: The sum of square distances from the mean.
    scatter: float
    #: A point among the rows (the origin, if they are sparse), and how many lie at each octave from it.
    reference: Array
    octaves: Array

    @classmethod
    def of(cls, block: Block) -> "Moments":
        """Dense blocks must be C-ordered uint8, float32 or float64."""
        n = block.shape[0]
        if sparse.issparse(block):
            block = block.astype(np.float64)
            total, squares = sparse.csr_array(np.ones((1, n))) @ block, square_norms(block)
            scatter = squares.sum() - total.data @ total.data / n
            return cls(n, total, float(scatter), np.zeros(1), _by_octave(squares))
        # Sums are taken from the reference, so rows far from the origin lose no detail.
        some = np.sort(block[:: -(-n // REFERENCE_ROWS)], axis=0)
        reference = some[len(some) // 2].astype(np.float64)
        shifted, squares = np.zeros(block.shape[1]), np.empty(n)
        _sums(block, reference, shifted, squares)
        scatter = squares.sum() - shifted @ shifted / n
        return cls(n, (shifted + n * reference)[None], float(scatter), reference, _by_octave(squares))

    def __add__(self, other: "Moments") -> "Moments":
        gap, count = self.total / self.count - other.total / other.count, self.count + other.count
        between = float((gap * gap).sum()) * self.count * other.count / count
        # The step between the references counts as a row, since a block of one wild row is its own reference.
        step = _by_octave(square_norms((self.reference - other.reference)[None]))
        return Moments(
            count,
            self.total + other.total,
            self.scatter + other.scatter + between,
            (self if self.count >= other.count else other).reference,
            self.octaves + other.octaves + step,
        )

    @property
    def fence(self) -> float:
        """A distance from the rows' median that only wild rows pass. It is infinite if there are none."""
        used, n = np.flatnonzero(self.octaves), self.octaves.sum()
        beyond = n - np.cumsum(self.octaves[used])[:-1]
        few = max(FEW_SHARE * n, min(FEW_ROWS, n / 10))
        last_sound = used[:-1][(np.diff(used) > GAP) & (beyond <= few)]
        # Halfway through the gap allows for the references' own distances from the median.
        return float(2.0 ** (last_sound[0] + GAP / 2 - OCTAVES / 2)) if len(last_sound) else np.inf


def _by_octave(squares: Array) -> Array:
    """How many of the distances fall in each octave. Zeros fall in none."""
    octaves = (np.frexp(squares[squares > 0])[1] + 1 + OCTAVES) >> 1
    return np.bincount(octaves.clip(0, OCTAVES - 1), minlength=OCTAVES)


@kernel
def _sums(block: Array, reference: Array, sums: Array, squares: Array) -> None:
    for i in range(block.shape[0]):
        square = 0.0
        for j in range(block.shape[1]):
            gap = block[i, j] - reference[j]
            sums[j] += gap
            square += gap * gap
        squares[i] = square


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
