"""Which column of a table says who is who: ids, row numbers, or neither."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io import row_ids
from largescale.io.formats.columns import ID_NAME, INDEX_NAME, ROW_NAME, UNNAMED_KEY, Columns, find, folded
from largescale.io.label_tables import FRAME_INDEX, RESULT_COLUMNS, KeyedTable, is_key_name
from largescale.io.row_ids import ABSENT, Ids, id_codes, locate, sample_of

#: What results call an index that has no name of its own.
OWN_INDEX = "row_name"
#: How many columns whose names tell nothing are tried as ids.
TRIED_COLUMNS = 8
#: So many distinct integers are not all among the ids by chance.
ENOUGH_KEYS = 10
#: A column of ids may have a few repeats.
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class RowNames:
    """All that tells the data's rows apart."""

    n_rows: int
    ids: Ids | None = None
    name: str | None = None
    #: Whether the user named the ids. Otherwise they are the data's own index, or a column called like ids.
    declared: bool = True
    #: The data's named columns. One that a table shares may serve as ids.
    columns: Columns = field(default_factory=dict)
    #: The index of a DataFrame or an AnnData, even one that only counts.
    index: Ids | None = None


def _distinct(keys: Array) -> float:
    """The share of some keys that is left without their repeats."""
    return len(np.unique(id_codes(keys))) / max(len(keys), 1)


def _found(keys: Array, ids: Ids) -> Array:
    convert = row_ids.unpadded_codes if row_ids.are_whole(keys) else id_codes
    return locate(id_codes(keys), map(convert, ids())) != ABSENT


class KeyColumns:
    def __init__(self, table: KeyedTable, data: RowNames) -> None:
        self.table, self.data = table, data
        self.others = [name for name in table.columns if name != table.label]

    @cached_property
    def number(self) -> str | None:
        """The column of row numbers."""
        if "obs_names" in self.others and not (self.table.is_sheet or self.table.is_result):
            return None  # AnnData's "index" holds ids.
        names = [name for name in self.others if name != self._id_name]
        if found := find("row", names) or find(UNNAMED_KEY, names):
            return found
        likely = (name for name in names if ROW_NAME.fullmatch(folded(name)))
        return next((name for name in likely if row_ids.are_whole(self._sample(name))), None)

    @cached_property
    def _id_name(self) -> str | None:
        """The column that is called as the data's ids are."""
        if self.data.ids is None or self.data.name is None:
            return None
        # Results add _id to a name that one of their own columns has.
        renamed = find(f"{self.data.name}_id", self.others) if find("row", self.others) else None
        own = find(self.data.name, self.others)
        return renamed if renamed and folded(self.data.name) in ("row", "source", *RESULT_COLUMNS) else own

    def _sample(self, column: str) -> Array:
        return sample_of(self.table.columns[column])

    def _is_full(self, column: str) -> bool:
        """An archive may hold vectors of other lengths, such as the names of its classes."""
        return sum(map(len, self.table.columns[column]())) == self.table.length

    def _candidates(self) -> list[str]:
        names = [name for name in self.others if name not in (FRAME_INDEX, self.number)]
        if self.table.is_sheet or self.table.is_result:  # Other columns of the data may be shown in it.
            order = [name for name in self.table.columns if name != FRAME_INDEX]
            after = order[order.index(self.number) + 1 :][:1] if self.number else order[:1]
            return [name for name in after if name in names and folded(name) not in RESULT_COLUMNS]
        keys = [name for name in names if is_key_name(name)]
        if self.number is not None:
            return keys + [self.number] * (folded(self.number) != "row")
        plain = [name for name in names if name not in keys]
        return keys + [FRAME_INDEX] * (FRAME_INDEX in self.others) + plain[:TRIED_COLUMNS]

    @cached_property
    def key(self) -> tuple[str, Ids] | None:
        """The column of ids, and the ids of the data that it refers to."""
        data = self.data
        if self._id_name is not None and data.ids is not None:
            return self._id_name, data.ids
        for column in self._candidates() if data.ids or data.columns or data.index else ():
            ids = self._index_refers_to() if column == FRAME_INDEX else self._column_refers_to(column)
            if ids is not None and (is_key_name(column) or self._is_full(column)):
                return column, ids
        return None

    def _index_refers_to(self) -> Ids | None:
        """An unnamed index of a Series or DataFrame may hold the data's ids, or be the data's own index."""
        data = self.data
        if data.index is not None and self._same_order(FRAME_INDEX, data.index):
            return None
        index = None if data.name == OWN_INDEX else data.index
        if data.ids is not None and self._refers_to(FRAME_INDEX, data.ids, data.declared):
            if index is not None:
                self._refuse_two_readings(index)
            return data.ids
        return index if index is not None and self._refers_to(FRAME_INDEX, index, False) else None

    def _column_refers_to(self, column: str) -> Ids | None:
        """A column may hold the data's ids, or repeat a column of the data that tells its rows apart."""
        data, keys = self.data, self._sample(column)
        if not len(keys) or not (is_key_name(column) or _distinct(keys) > 0.5):
            return None
        twin = None if (name := find(column, data.columns)) is None else data.columns[name]
        if twin is not None and not is_key_name(column):
            comparable = isinstance(keys[0], str) or row_ids.are_whole(keys)
            if comparable and _distinct(sample_of(twin)) > NEARLY_ALL and _found(keys, twin).mean() > 0.5:
                return twin
            return None
        if data.ids is not None and self._refers_to(column, data.ids, data.declared):
            return data.ids
        return twin if twin is not None and self._refers_to(column, twin, False) else None

    def _same_order(self, column: str, ids: Ids) -> bool:
        keys = self.table.columns[column]
        if not np.array_equal(id_codes(sample_of(keys)), id_codes(sample_of(ids))):
            return False
        return row_ids.digest(keys) == row_ids.digest(ids)

    def _refers_to(self, column: str, ids: Ids, declared: bool) -> bool:
        """Whether a column's cells are meant to be among `ids`."""
        keys, known = self._sample(column), sample_of(ids)
        only = [name for name in self.others if name != FRAME_INDEX] == [column] and self.number is None
        named = is_key_name(column) or (declared and only)
        if not len(keys):
            return False
        if row_ids.are_whole(keys):
            if row_ids.have_digits(known):
                return self._integers_refer_to(column, ids, keys, declared, named)
            return declared and column != UNNAMED_KEY and bool(ID_NAME.fullmatch(folded(column)))
        if isinstance(keys[0], float) and row_ids.are_whole(known):
            return False  # Some fractions are whole by chance.
        if _found(keys, ids).any():
            return True
        # Both sides name their rows and share no name: an error, unless the table has row numbers too.
        comparable = not row_ids.are_whole(known) or (declared and column != FRAME_INDEX)
        return named and comparable and self.number in (None, UNNAMED_KEY)

    def _integers_refer_to(self, column: str, ids: Ids, keys: Array, declared: bool, named: bool) -> bool:
        """Integers may be ids, row numbers, a count of the lines, or the index of some other table."""
        n, codes, found = self.data.n_rows, id_codes(keys), _found(keys, ids)
        if column == UNNAMED_KEY:
            return declared or bool(found.all() and (codes >= n).any())
        if column == self.number:
            return not declared and self.data.name == OWN_INDEX and bool(found.all())
        if ID_NAME.fullmatch(folded(column)):
            return bool(found.mean() > 0.5) or (declared and self.number is None)
        every = bool(found.all()) and _distinct(keys) == 1
        counts = row_ids.are_counting(keys) and (codes[0] == 0 or column != FRAME_INDEX)
        if not is_key_name(column):
            if named or self.number is not None or counts or not every or len(keys) < ENOUGH_KEYS:
                return named and (not counts or self.table.length != n)
            if (codes <= n).all() and not self._same_order(column, ids):  # So would ranks be.
                raise self._ambiguous(column, "could hold the data's ids")
            return True
        if self.table.length != n:
            # An index that counts from 0 is what a Series has when nobody gave it one.
            return not counts and (declared or every)
        if self._same_order(column, ids):
            return False
        if every and not declared and (counts or row_ids.are_counting(sample_of(ids))):
            raise self._ambiguous(column, "numbers the same rows as the data's index, in another order")
        if declared and not counts and not every and found.mean() > 0.5:
            raise self._ambiguous(column, "holds some of the data's ids and some other numbers")
        return every and not counts

    def _refuse_two_readings(self, index: Ids) -> None:
        assert self.data.ids is not None
        codes = id_codes(self._sample(FRAME_INDEX))
        by_index, by_id = (locate(codes, map(id_codes, ids())) for ids in (index, self.data.ids))
        if (by_index >= 0).all() and (by_index != by_id).any():
            raise InputError(
                f"The index of {self.table.name} fits both the data's index and its ids. If it holds ids, "
                f"say so with y.rename_axis({self.data.name!r}). Otherwise pass y.reindex(X.index)."
            )

    def _ambiguous(self, column: str, problem: str) -> InputError:
        if column == FRAME_INDEX:
            by_name = (
                f"y.rename_axis({self.data.name!r})"
                if self.data.declared and self.data.ids
                else "y.loc[X.index]"
            )
            return InputError(
                f"The index of {self.table.name} {problem}. To match by it, pass {by_name}. To match by "
                "position, pass y.to_numpy()."
            )
        called = f"column {column!r}" if column else "first column"
        return InputError(
            f"The {called} of {self.table.name} {problem}. To match by it, call it "
            f"{self.data.name or 'row'!r}. To match by position, delete it."
        )

    def check_order(self) -> None:
        """Labels taken by position must be as many as the rows. Other columns may cast doubt on the order."""
        table, n = self.table, self.data.n_rows
        names = [name for name in self.others if name != FRAME_INDEX]
        likely = [name for name in names if is_key_name(name)] or (names if len(names) == 1 else [])
        if table.length != n and likely:
            raise InputError(
                f"{table.name} has {table.length:,} lines for {n:,} rows, so its column {likely[0]!r} must "
                "say which. If it holds ids, name the data's ids with --id-column. If it holds row numbers "
                "counted from 0, call it 'row'."
            )
        if table.length != n:
            raise InputError(
                f"There are {table.length:,} labels for {n:,} rows (inconsistent numbers of samples) in "
                f"{table.name}. Give one label per row, with -1 for unlabelled rows, or pairs of row number "
                "and label."
            )
        for name in list(dict.fromkeys(likely + names))[:TRIED_COLUMNS]:
            self._check_unused(name, name in likely)

    def _check_unused(self, column: str, is_likely: bool) -> None:
        """A column that does not match the lines to rows may still show that they are out of order."""
        data, keys = self.data, self._sample(column)
        counts = row_ids.are_counting(keys)
        if len(keys) < 2 or (counts and not ID_NAME.fullmatch(folded(column))):
            return
        is_key = row_ids.are_codes(keys) or (is_likely and _distinct(keys) > NEARLY_ALL)
        twin = find(column, data.columns)
        if twin is None and is_key:
            twin = next(iter(data.columns), None)  # Ids come first, whatever they are called.
        if is_key and any(self._same_order(column, ids) for ids in (data.ids, data.columns.get(twin)) if ids):  # type: ignore[arg-type]
            return
        if twin is not None and row_ids.are_reordered(self.table.columns[column], data.columns[twin]):
            raise InputError(
                f"The column {column!r} of {self.table.name} is the data's {twin!r} in another order. "
                "Give both tables a column that tells the rows apart, and name it with --id-column."
            )
        if counts or not is_key or not self._is_full(column):
            return
        if INDEX_NAME.fullmatch(folded(column)) and (id_codes(keys) <= data.n_rows).all():
            raise self._ambiguous(column, "numbers the rows in another order")
        if data.ids is not None and row_ids.are_codes(keys) and not row_ids.are_whole(keys):
            raise self._ambiguous(column, f"names the rows, but not as the data's {data.name!r} does")
        if column in self.table.index_names:
            return  # As in scikit-learn, whose transformers drop the index of X and leave that of y.
        if is_key_name(column) or row_ids.are_codes(keys) or row_ids.are_whole(keys):
            raise self._unmatched(column)
        warnings.warn(  # Sentences or measurements are not there to name the rows.
            f"The labels of {self.table.name} are taken in the order of its lines, and its column "
            f"{column!r} is not used.",
            stacklevel=2,
        )

    def _unmatched(self, column: str) -> InputError:
        table = self.table
        by_position = f"pass y[{table.label!r}]" if table.in_memory else "delete that column"
        return InputError(
            f"The column {column!r} of {table.name} names its lines, but the data has no such ids, so "
            "nothing shows that the lines are in the rows' order. Give the data that column and name it with "
            "--id-column, or give the labels a column 'row' of row numbers from 0. If you know that the "
            f"order is the same, {by_position}."
        )
