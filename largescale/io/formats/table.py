"""A table of any format as rows of numbers, before a schema makes features of them.

A number stands for itself, a category for its text's hash, and an empty cell is NaN. That needs no agreement
between tasks, so the shards of a table are read apart, and just once.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import xxhash

from largescale.blocks import Array, Block
from largescale.io.formats.choice import Kind, Selection, offered_columns, select
from largescale.io.formats.columns import Tabular
from largescale.io.rows import Choice, RowStream

#: A column with more distinct texts than this holds no categories, and they are no longer counted.
MOST_TEXTS = 10_000


def category_code(text: str) -> float:
    """52 bits of a hash, which a float holds exactly. The empty text is an empty cell."""
    return float(xxhash.xxh3_64_intdigest(text.encode()) >> 12) if text else np.nan


@dataclass
class CellCounts:
    """What reading found in the selected columns, by their place among them."""

    gaps: dict[int, int] = field(default_factory=dict)
    #: How often each text occurs. None once there are too many.
    texts: dict[int, dict[str, int] | None] = field(default_factory=dict)

    def count_gaps(self, block: Array) -> bool:
        """Says whether there were any."""
        if block.dtype.kind != "f" or not np.isnan(block.min()):
            return False
        counts = np.isnan(block).sum(axis=0)
        self.add(CellCounts({j: int(counts[j]) for j in np.flatnonzero(counts).tolist()}))
        return True

    def add(self, other: "CellCounts") -> None:
        self.gaps = dict(Counter(self.gaps) + Counter(other.gaps))
        for j, counts in other.texts.items():
            own = self.texts.setdefault(j, {})
            if own is not None and counts is not None:
                own.update({text: own.get(text, 0) + n for text, n in counts.items()})
            if own is None or counts is None or len(own) > MOST_TEXTS:
                self.texts[j] = None


class Table(Tabular, RowStream):
    #: Of all the columns.
    names: list[str]
    kinds: list[Kind]
    #: False if the names are made up, so that only their order means anything.
    named = True
    #: The columns in which the table's writer saved its row index.
    index: Sequence[str] = ()

    @property
    def _choice(self) -> Choice:
        return replace(self.choice, declared=[*self.choice.declared, *self.index])

    @property
    def offered(self) -> list[int]:
        """The positions of the columns that the user has not ruled out."""
        return offered_columns(self._choice, self.name, self.names)

    @cached_property
    def selection(self) -> Selection:
        return select(self._choice, self.name, self.names, self.kinds)

    def check_choice(self) -> None:
        """Refuse now a doubt about the vectors. Other columns can wait: a fitted model knows its own."""
        if any(self.kinds[j] == Kind.VECTOR for j in self.offered) or self.choice.key is not None:
            self.selection  # noqa: B018

    def selecting(self, selection: Selection) -> Self:
        """The same table, read as a fitted model needs it."""
        other = copy(self)
        other.selection = selection
        return other

    @property
    def selected_names(self) -> list[str]:
        return [self.names[j] for j in self.selection.positions]

    @property
    def columns(self) -> list[str] | None:  # type: ignore[override]
        return self.selected_names if self.named and not self.selection.is_vector else None

    @property
    def signature(self) -> str:
        return repr((super().signature, self.selection.positions, list(map(str, self.selection.kinds))))

    @abstractmethod
    def read(self, tally: CellCounts) -> Iterator[Block]:
        """Yield the selected columns in batches, whose dtypes may differ. Each of `shards` does likewise."""

    def batches(self) -> Iterator[Block]:
        return self.read(CellCounts())
