"""Labels from files and tables."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.storage.formats import identify, reader
from largescale.storage.formats.location import Location
from largescale.storage.labels import Labels, from_batches, from_pairs, from_values
from largescale.storage.rows import Source


def read_labels(
    sources: Sequence[Any],
    n_rows: int,
    *,
    ids: Callable[[], Iterator[Array]] | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> Labels:
    parts = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            name, files = identify(Location.of(source))
            parts.append(from_batches(reader(name).read_vector(files[0], label_column), n_rows))
        else:
            parts.append(from_values(source, n_rows))
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    return from_pairs(rows, np.concatenate([part.classes[part.codes] for part in parts]), n_rows)


def labels_from_column(source: Source, name: str, n_rows: int) -> Labels:
    return from_batches(source.column(name), n_rows)
