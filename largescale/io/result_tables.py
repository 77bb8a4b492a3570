"""Putting the user's ids and other columns beside results."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from largescale.blocks import Array

Batch = dict[str, Array]


class ColumnReader:
    """Hands out a column's values in order, as many at a time as are asked for."""

    def __init__(self, batches: Iterator[Array]) -> None:
        self._batches, self._left = batches, next(batches)

    def take(self, n: int) -> Array:
        parts = []
        while len(self._left) < n:
            parts.append(self._left)
            n -= len(self._left)
            self._left = next(self._batches)
        parts.append(self._left[:n])
        self._left = self._left[n:]
        return np.concatenate(parts)


def with_ids(
    batches: Iterable[Batch], name: Any, ids: Callable[[], Iterator[Array]] | None
) -> Iterator[Batch]:
    """Batches of consecutive rows, each with the id column after `row`."""
    if ids is None:
        yield from batches
        return
    reader = ColumnReader(ids())
    for batch in batches:
        own = reader.take(len(batch["row"]))
        yield {"row": batch["row"], f"{name}_id" if name in batch else name: own, **batch}
