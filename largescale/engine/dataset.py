"""The input as numbered blocks, whose size depends on its shape alone, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, sample_rows, stack
from largescale.engine.stage import Results, Stage
from largescale.errors import InputError, UnreachableError
from largescale.io.rows import BlankRows, Rows, rewritten
from largescale.linalg.projection import searchable
from largescale.linalg.scaling import Scaling, narrowed
from largescale.store import records
from largescale.store.stores import Column

BLOCK_VALUES = 1 << 24
MOST_BLOCK_ROWS = 1 << 18
#: Sparse rows this narrow are faster as dense blocks.
DENSE_WIDTH = 1024
LARGEST_VALUE = 1e30


@dataclass(frozen=True)
class Survey:
    """What a pass over all the rows found."""

    fingerprint: str
    #: The narrowest dtype that holds every value. Blocks come in it, so the file's own does not matter.
    dtype: str
    mean: Array
    #: The root of the mean square distance from the mean.
    spread: float
    #: Only wild rows, such as one with 999999999 for "unknown", lie further than this from the median.
    fence: float = np.inf

    @property
    def scaling(self) -> Scaling:
        scale = self.spread or 1.0
        return Scaling(narrowed(self.mean, scale), scale)


@dataclass(frozen=True)
class Checksums:
    """Each block's fingerprint in its narrowest dtype, as the survey found it."""

    rows: Rows
    block_rows: int
    names: Array
    dtypes: Array

    @classmethod
    def of(cls, data: "Dataset", names: Sequence[str], dtypes: Sequence[str]) -> "Checksums":
        return cls(
            data.rows,
            data.block_rows,
            np.array(names, "S"),
            np.array([np.dtype(name).char for name in dtypes], "S"),
        )

    def check(self, data: "Dataset", number: int, block: Block) -> None:
        """What is made of a block is stored under the survey's fingerprint, so it must be the same."""
        if data.rows is not self.rows or data.block_rows != self.block_rows:
            return
        found = records.fingerprint(block.astype(self.dtypes[number].decode(), copy=False))
        if found != self.names[number].decode():
            raise rewritten("The input")


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    #: Without a survey, each block is checked as it is read.
    survey: Survey | None = None
    #: How many values a pass makes for each row, where that may be more than it reads.
    output_width: int = 1
    #: For rows that someone else could rewrite between passes.
    checksums: Checksums | None = None
    blank: BlankRows | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    @property
    def known(self) -> Survey:
        assert self.survey is not None
        return self.survey

    @property
    def sparse(self) -> bool:
        return self.rows.sparse and self.shape[1] > DENSE_WIDTH

    @property
    def width(self) -> float:
        """The size of a row in float32 values."""
        return 3 * self.rows.nnz / self.shape[0] + 1 if self.sparse else self.shape[1]

    @property
    def block_dtype(self) -> np.dtype[Any]:
        """The dtype of dense blocks."""
        return np.dtype(self.survey.dtype) if self.survey else searchable(np.empty(0, self.rows.dtype)).dtype

    @property
    def row_bytes(self) -> float:
        """The size of a row in a block."""
        return self.width * (4 if self.sparse else self.block_dtype.itemsize)

    @property
    def block_rows(self) -> int:
        fitting = max(BLOCK_VALUES / max(self.width, self.output_width), 1)
        return min(1 << int(np.log2(fitting)), MOST_BLOCK_ROWS)

    @property
    def n_blocks(self) -> int:
        return -(-self.shape[0] // self.block_rows)

    @property
    def blocks_per_read(self) -> int:
        return -(-min(self.rows.chunk_rows, self.shape[0]) // self.block_rows)

    @property
    def read_bytes(self) -> float:
        """The peak of reading: the blocks, and the stored chunks that they overlap."""
        n = min(self.block_rows * self.blocks_per_read, self.shape[0])
        stored = self.width * max(self.rows.dtype.itemsize, 4 * self.sparse)
        decoded = (
            0 if self.rows.in_memory else (2 * n + 2 * min(self.rows.chunk_rows, self.shape[0])) * stored
        )
        return decoded + self.rows.extra_bytes + min(self.block_rows, n) * self.row_bytes

    def pass_bytes(self, per_row: float) -> float:
        """The peak of a task that uses `per_row` more bytes for each row of its block."""
        return self.read_bytes + min(self.block_rows, self.shape[0]) * per_row

    def bounds(self, number: int) -> tuple[int, int]:
        return number * self.block_rows, min((number + 1) * self.block_rows, self.shape[0])

    def column(self, stage: Stage, name: str, dtype: Any, *width: int) -> Column:
        """A result with one chunk for each block."""
        return stage.column(name, (self.shape[0], *width), dtype, self.block_rows)

    def _prepared(self, block: Block, start: int) -> Block:
        if self.sparse:
            block = block.astype(self.survey.dtype if self.survey else np.float64, copy=False)
        else:
            block = block.toarray() if sparse.issparse(block) else block
            if self.survey is None or block.dtype != self.survey.dtype:
                block = searchable(block)
            block = np.require(block, self.survey.dtype if self.survey else None, ["C", "W"])
        if self.survey is None:
            _check_finite(block, start)
        return block

    def _read(self, start: int, stop: int) -> Block:
        try:
            rows = self.rows.read(start, stop)
        except InputError as error:
            if self.checksums is None or isinstance(error, UnreachableError):
                raise
            raise rewritten("The input") from error  # The survey could read it.
        if rows.shape != (stop - start, *self.shape[1:]):
            raise rewritten("The input")
        return rows

    def blocks(self, numbers: Sequence[int]) -> Iterator[tuple[int, Block]]:
        for _, group in groupby(numbers, key=lambda number: number // self.blocks_per_read):
            together = list(group)
            first = self.bounds(together[0])[0]
            rows = self._read(first, self.bounds(together[-1])[1])
            for number in together:
                start, stop = self.bounds(number)
                block = rows if len(together) == 1 else rows[start - first : stop - first]
                with np.errstate(invalid="ignore"):  # A rewritten block may not fit the survey's dtype.
                    block = self._prepared(block, start)
                    if self.checksums is not None:
                        self.checksums.check(self, number, block)
                yield number, block

    def map(
        self,
        stage: Stage,
        title: str,
        function: Callable[..., Any],
        *arguments: Any,
        per_row: float = 0,
        extra: float = 0,
        holding: Array | None = None,
    ) -> Results:
        """Run `function(first row, block, *arguments)` on every block, or on those `holding` some rows.

        A call uses `per_row` bytes for each row of its block, and `extra` bytes besides.
        """
        numbers = range(self.n_blocks) if holding is None else np.unique(holding // self.block_rows).tolist()
        # On a cluster a task has more to pay for, so it takes several reads.
        reads = (
            1
            if stage.job.runner.in_process
            else np.clip(len(numbers) // (8 * stage.job.runner.threads), 1, 8)
        )
        groups = [list(group) for _, group in groupby(numbers, lambda n: n // (self.blocks_per_read * reads))]
        memory = self.pass_bytes(per_row) + extra
        return stage.map_groups(title, _over_blocks, groups, self, function, *arguments, memory=memory)

    def take(self, stage: Stage, title: str, rows: Array) -> Results:
        """The given rows, which must ascend, block by block. `joined` puts them together."""
        return self.map(stage, title, _take, stage.share(rows), holding=rows)

    def sample(self, size: int, seed: int) -> Array:
        return sample_rows(self.shape[0], size, seed)


def joined(taken: Results) -> Block:
    return stack(list(taken))


def _over_blocks(numbers: Sequence[int], data: Dataset, function: Callable[..., Any], *arguments: Any) -> Any:
    for number, block in data.blocks(numbers):
        yield function(data.bounds(number)[0], block, *arguments)


def _take(start: int, block: Block, rows: Array) -> Block:
    first, last = np.searchsorted(rows, (start, start + block.shape[0]))
    return block if last - first == block.shape[0] else block[rows[first:last] - start]


def _check_finite(block: Block, start: int) -> None:
    values = block.data if sparse.issparse(block) else block
    if values.dtype.kind != "f" or not values.size:
        return
    if values.min() > -LARGEST_VALUE and values.max() < LARGEST_VALUE:
        return
    place = int(np.argmin(np.abs(values) < LARGEST_VALUE))
    if sparse.issparse(block):
        row, column = int(np.searchsorted(block.indptr, place, side="right")) - 1, block.indices[place]
    else:
        row, column = divmod(place, block.shape[1])
    value = values.flat[place]
    found = "NaN (a missing value)" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
    raise InputError(
        f"Row {start + row} holds {found} in column {column}, counting from 0. Every value must be finite "
        f"and smaller than {LARGEST_VALUE:g}: fill or drop such rows."
    )
