"""Result tables."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from largescale.blocks import Array
from largescale.errors import InputError


def check_destination(path: str | os.PathLike[str], *, inputs: Sequence[Any] = ()) -> None:
    if not os.fspath(path).endswith(".csv"):
        raise InputError("Only .csv can be written.")


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    with open(f"{path}.partial", "wb") as file:
        yield file
    os.replace(f"{path}.partial", path)


def write_table(path: str | os.PathLike[str], batches: Iterable[dict[str, Array]], n_rows: int) -> None:
    import pyarrow as pa
    from pyarrow import csv

    with whole_file(path) as file:
        for i, batch in enumerate(batches):
            csv.write_csv(pa.table(batch), file, csv.WriteOptions(include_header=i == 0))
