"""svmlight and libsvm text, parsed by scikit-learn some megabytes at a time."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.datasets import load_svmlight_file

from largescale.blocks import Array, Block
from largescale.errors import InputError
from largescale.io.formats.columns import Columns, Tabular
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import BATCH_BYTES, canonical, refuse_key
from largescale.io.rows import RowStream


class SvmlightStream(Tabular, RowStream):
    """Index i is column i, always. Guessing the base would shift one file against the next."""

    sparse = True
    dtype = np.dtype(float)

    def __init__(self, location: Location) -> None:
        self.location, self.name = location, location.name
        self.watch(location.stamp)

    def _parts(self) -> Iterator[tuple[Block, Array]]:
        empty = True
        with self.location.reading("svmlight (one numeric label per row)"), self.location.unpacked() as file:
            while text := file.read(BATCH_BYTES // 2) + file.readline():
                block, labels = load_svmlight_file(io.BytesIO(text), zero_based=True)
                if len(labels):
                    empty = False
                    yield block, labels
        if empty:
            raise InputError(f"{self.name} is empty: it has no rows.")

    def batches(self) -> Iterator[Block]:
        return (canonical(self.name, block) for block, _ in self._parts())

    def named_columns(self) -> Columns:
        return {"label": lambda: (labels for _, labels in self._parts())}


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> RowStream:
    refuse_key(location, key)
    return SvmlightStream(location)


def open_columns(location: Location) -> Columns:
    return SvmlightStream(location).named_columns()
