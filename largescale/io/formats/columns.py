"""Named columns: which hold features, which hold ids or labels, and how those are handed over."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.matrix import listing, native
from largescale.io.rows import Source

#: For each column's name, a function that starts a pass over its values.
Columns: TypeAlias = Mapping[str, Callable[[], Iterator[Array]]]

COLUMN_BATCH = 1 << 17
#: What people call the labels, the row numbers and the ids, as `folded` spells them.
LABEL_NAME = re.compile(r"labels?|class(es)?|targets?|category|y|gnd")
ROW_NAME = re.compile(r"rows?|row (number|index)|index|idx")
ID_NAME = re.compile(r"(.* )?(ids?|uuid)")
#: What pandas, R and dask call the row index that they save beside the data.
INDEX_NAME = re.compile(r"|unnamed: \d+|index level \d+|null dask index")
#: The first of two columns without a header, or the keys of a mapping: row numbers or ids.
UNNAMED_KEY = "row number or id"


def folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def words_of(name: str) -> list[str]:
    """The words of orderDate, order_date or "Order date (2)"."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def find(name: str | None, names: Collection[str]) -> str | None:
    """The column called `name`, allowing for letter case and stray spaces where that leaves only one."""
    if name is None or name in names:
        return name
    alike = [other for other in names if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def is_reserved(name: str) -> bool:
    """Whether a name says that its column holds labels, row numbers or ids."""
    spaced = folded(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))
    return any(pattern.fullmatch(spaced) for pattern in (LABEL_NAME, ROW_NAME, ID_NAME))


class Tabular(Source):
    """A source with id or label columns beside its features."""

    name: str
    #: Whether every cell is text as someone typed it, so that "3" may stand for a number.
    typed_text = False

    @abstractmethod
    def named_columns(self) -> Columns: ...

    def column(self, name: str) -> Iterator[Array]:
        columns = self.named_columns()
        if (found := find(name, columns)) is None:
            raise InputError(f"{self.name} has no column {name!r}. Its columns are: {listing(columns)}.")
        return columns[found]()


def values_at(batches: Iterator[Array], positions: Array) -> Iterator[Array]:
    """The values at some ascending positions of a column, batch by batch."""
    seen = 0
    for batch in batches:
        first, last = np.searchsorted(positions, (seen, seen + len(batch)))
        yield batch[positions[first:last] - seen]
        seen += len(batch)


def is_vector(shape: tuple[int, ...]) -> bool:
    """MATLAB and many others store vectors as n x 1 or 1 x n."""
    return len(shape) == 1 or (len(shape) == 2 and 1 in shape)


def vector_length(name: object, shape: tuple[int, ...]) -> int:
    if not is_vector(shape):
        raise InputError(f"{name} has shape {tuple(shape)}, but it must hold one value per row.")
    return math.prod(shape)


def as_column(values: Array) -> Array:
    """Ids or labels as a flat array of numbers or str."""
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8")
    return values.astype(object) if values.dtype.kind == "T" else native(values)


def with_gaps(values: Array, missing: Array) -> Array:
    """`values` with None where they are missing. Integers never pass through floats."""
    if not missing.any():
        return values
    values = values.astype(object)
    values[missing] = None
    return values
