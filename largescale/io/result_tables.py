"""Putting the user's ids beside results."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from largescale.blocks import Array

Batch = dict[str, Array]


def with_ids(
    batches: Iterable[Batch], name: Any, ids: Callable[[], Iterator[Array]] | None
) -> Iterator[Batch]:
    """Batches of consecutive rows, each with the id column after `row`."""
    if ids is None:
        yield from batches
        return
    stream, held = ids(), list[Array]()
    for batch in batches:
        n = len(batch["row"])
        while sum(map(len, held)) < n:
            held.append(next(stream))
        joined = np.concatenate(held)
        held = [joined[n:]]
        yield {"row": batch["row"], f"{name}_id" if name in batch else name: joined[:n], **batch}
