"""Cutting space into overlapping patches of bounded size, from a sample.

A row belongs to its nearest cell, its home, and to the next few that are almost as near. How near is set
so that nearly all of a sample of true neighbour pairs share a patch.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, square_norms
from largescale.linalg.kmeans import kmeans, nearest_centre
from largescale.linalg.pca import principal_axes
from largescale.linalg.projection import FURTHEST, projected
from largescale.linalg.scaling import Scaling, power_of_two_scaling
from largescale.linalg.threads import map_rows

SKETCH_WIDTH = 96
HASHED_WIDTH = 8192
#: Patches are planned this full, which leaves room for the error of the sample.
FILL = 0.85
#: A cell has long tails if a hundredth of its points lie this many times as far from its middle as most do.
LONG_TAIL = 3
#: It is then cut as if no point lay beyond this share of the median distance, which cuts it by direction.
CORE = 0.5


def _scrambled(ids: Array) -> Array:
    return (ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)).astype(np.int64)


def _hashed(rows: Block) -> Block:
    codes = _scrambled(rows.indices)
    values = (rows.data * (1 - 2 * (codes & 1))).astype(np.float32)
    return sparse.csr_array((values, (codes >> 1) % HASHED_WIDTH, rows.indptr), (rows.shape[0], HASHED_WIDTH))


@dataclass(frozen=True)
class Sketch:
    """A few float32 coordinates in which near rows stay near."""

    scaling: Scaling | None
    axes: Array | None

    @classmethod
    def fit(cls, sample: Block, seed: int) -> "Sketch":
        sample = sample[:: -(-sample.shape[0] // 8192)]
        if sparse.issparse(sample):
            return cls(None, principal_axes(_hashed(sample), SKETCH_WIDTH, seed)[0])
        scaling = power_of_two_scaling(sample)
        wide = sample.shape[1] > 1.5 * SKETCH_WIDTH
        return cls(scaling, principal_axes(scaling(sample), SKETCH_WIDTH, seed)[0] if wide else None)

    def __call__(self, rows: Block) -> Array:
        if self.scaling is not None:
            return projected(rows, self.scaling, self.axes)
        return map_rows(lambda part: np.clip(_hashed(part) @ self.axes, -FURTHEST, FURTHEST), rows, 1024)


def _pulled_in(points: Array) -> Array:
    """Without long tails, on which k-means would spend its centres and leave the crowded middle whole."""
    offsets = points - (middle := np.median(points, axis=0))
    lengths = np.sqrt(square_norms(offsets))[:, None]
    usual, far = np.quantile(lengths, [0.5, 0.99]).tolist()
    if not 0 < LONG_TAIL * usual < far:
        return points
    return middle + offsets * (CORE * usual / np.maximum(lengths, CORE * usual))


def _nearest_cells(points: Array, centres: Array, copies: int) -> tuple[Array, Array]:
    """Each point's nearest few cells, and their square distances over that of the nearest."""
    n, norms = min(copies, len(centres)), square_norms(centres)

    def nearest(part: Array) -> Array:
        squares = part @ (-2 * centres.T)
        squares += norms
        out, everyone = np.empty((len(part), 2, n), np.float32), np.arange(len(part))
        for rank in range(n):
            out[:, 0, rank] = cells = squares.argmin(axis=1)
            out[:, 1, rank] = squares[everyone, cells]
            squares[everyone, cells] = np.inf
        out[:, 1] = np.maximum(out[:, 1] + square_norms(part)[:, None], 1e-8)
        return out

    found = map_rows(nearest, points, 1024)
    return found[:, 0].astype(np.int64), found[:, 1] / found[:, 1, :1]


def _reach(centres: Array, first: Array, second: Array, shared: float, copies: int) -> float:
    """The least ratio of square distances at which a share of these pairs have a cell in common."""
    (cells, ratios), (other_cells, other_ratios) = (
        _nearest_cells(first, centres, copies),
        _nearest_cells(second, centres, copies),
    )
    both = np.maximum(ratios[:, :, None], other_ratios[:, None, :])
    needed = np.where(cells[:, :, None] == other_cells[:, None, :], both, np.inf).min(axis=(1, 2))
    # Where even every copy leaves pairs apart, the last few copies would cost far more than they find.
    share = min(shared, np.isfinite(needed).mean() - (1 - shared) / 6)
    return max(float(np.quantile(needed, max(share, 0), method="lower")), 1.02) if share > 0 else 1.02


@dataclass(frozen=True)
class Partition:
    sketch: Sketch
    centres: Array
    reach: float
    #: Each cell's first patch. A cell that position cannot split, such as a crowd of duplicates, has several.
    firsts: Array
    #: The most patches that a row is in.
    copies: int

    @property
    def n_patches(self) -> int:
        return int(self.firsts[-1])

    @classmethod
    def fit(
        cls,
        sample: Block,
        pairs: tuple[Block, Block],
        shared: float,
        n_rows: int,
        patch_rows: int,
        least: int,
        seed: int,
        copies: int,
    ) -> "Partition":
        """Plan patches of `least` to `patch_rows` rows. A share `shared` of `pairs` should meet in one."""
        sketch, rng = Sketch.fit(sample, seed), np.random.default_rng(seed)
        points, ends = sketch(sample), (sketch(pairs[0]), sketch(pairs[1]))
        capacity = FILL * patch_rows * len(points) / n_rows

        def loads(centres: Array) -> tuple[float, Array]:
            reach = _reach(centres, *ends, shared, copies)
            cells, ratios = _nearest_cells(points, centres, copies)
            return reach, np.bincount(cells[ratios <= reach], minlength=len(centres))

        def without_strays(centres: Array) -> Array:
            sizes = np.bincount(nearest_centre(points, centres), minlength=len(centres))
            return centres[sizes >= min(least, int(sizes.max()))]

        centres = kmeans(points, int(np.ceil(1.5 * len(points) / capacity)), rng, rounds=6)
        for _ in range(8):
            load = loads(centres)[1]
            if (load <= capacity).all():
                break
            homes, parts = nearest_centre(points, centres), []
            for cell, n in enumerate(np.ceil(load / capacity).astype(int)):
                members = points[homes == cell] if n > 1 else points[:0]
                parts.append(
                    kmeans(_pulled_in(members), n, rng) if len(members) > 2 * least else centres[[cell]]
                )
            centres = without_strays(np.concatenate(parts))
        centres = without_strays(centres)
        reach, load = loads(centres)
        firsts = np.r_[0, np.cumsum(np.ceil(load / capacity).clip(1).astype(int))]
        return cls(sketch, centres, reach, firsts, copies)

    def assign(self, rows: Block, ids: Array) -> tuple[Array, Array, Array]:
        """Each row's home patch; then, for every copy, its row's position and its patch."""
        cells, ratios = _nearest_cells(self.sketch(rows), self.centres, self.copies)
        patches = self.firsts[cells] + _scrambled(ids)[:, None] % np.diff(self.firsts)[cells]
        positions, ranks = np.nonzero(ratios <= self.reach)
        return patches[:, 0], positions, patches[positions, ranks]
