"""Which columns of a table are read as features, judged by their names, their kinds and the user's word."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from largescale.errors import InputError
from largescale.io.formats.columns import INDEX_NAME, LABEL_NAME, find, folded, is_reserved
from largescale.io.formats.matrix import choose, listing, refuse_key
from largescale.io.rows import Choice


class Kind(StrEnum):
    """What a column holds, as messages put it."""

    NUMBER = "numbers"
    TEXT = "categories"
    VECTOR = "vectors"
    FREE_TEXT = "ids or free text"
    TIME = "dates or times"
    #: Bytes or nested numbers, which may well be the vectors that the user means.
    OPAQUE = "bytes or nested arrays"
    OTHER = "neither numbers nor text"


@dataclass(frozen=True)
class Selection:
    """The columns to read, in order. Each is read as numbers, as categories or, alone, as vectors."""

    positions: list[int]
    kinds: list[Kind]
    #: Why each other column is not read, but for those that the user declared or dropped.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def is_vector(self) -> bool:
        return self.kinds == [Kind.VECTOR]


def offered_columns(choice: Choice, table: object, names: Sequence[str]) -> list[int]:
    """Those of the columns that may be features."""
    known = dict.fromkeys(names)
    out = {find(name, known) for name in choice.declared} | _named(table, choice.dropped, known)
    wanted = known if choice.columns is None else _named(table, choice.columns, known)
    return [j for j, name in enumerate(names) if name in wanted and name not in out]


def select(choice: Choice, table: object, names: Sequence[str], kinds: Sequence[Kind]) -> Selection:
    offered, insisted = offered_columns(choice, table, names), choice.columns is not None
    if vectors := [names[j] for j in offered if kinds[j] == Kind.VECTOR]:
        chosen = choose(table, vectors, vectors, choice.key)
        if insisted and len(offered) > len(vectors):
            raise InputError(f"{chosen!r} holds vectors, which cannot be features beside other columns.")
        others = {names[j]: "beside the vectors" for j in offered if not _is_index(j, names[j])}
        others.pop(chosen, None)
        return Selection([names.index(chosen)], [Kind.VECTOR], others)
    refuse_key(table, choice.key)
    kept, left_out, has_x = [], {}, find("x", names) is not None
    for j in offered:
        name, kind = names[j], kinds[j]
        if kind == Kind.OPAQUE or (insisted and kind in (Kind.TIME, Kind.OTHER)):
            raise InputError(
                f"Column {name!r} of {table} holds {kind}, which cannot be read as features. Save it as "
                "numbers or as flat lists of them, or leave it out with --drop-columns."
            )
        if insisted:
            kept.append(j)
        elif _is_index(j, name):
            continue
        elif is_reserved(name) and (folded(name), has_x) != ("y", True) and not _is_category(name, kind):
            left_out[name] = f"named like {'labels' if LABEL_NAME.fullmatch(folded(name)) else 'ids'}"
        elif kind in (Kind.NUMBER, Kind.TEXT):
            kept.append(j)
        else:
            left_out[name] = kind.value
    if not kept:
        raise no_features(table, left_out)
    return Selection(kept, [Kind.NUMBER if kinds[j] == Kind.NUMBER else Kind.TEXT for j in kept], left_out)


def _is_index(position: int, name: str) -> bool:
    return (position == 0 or name.startswith("__")) and INDEX_NAME.fullmatch(folded(name)) is not None


def _is_category(name: str, kind: Kind) -> bool:
    """Shops and surveys have such a column beside their labels. One that restates them is caught later."""
    return kind == Kind.TEXT and folded(name) == "category"


def _named(table: object, given: Sequence[str], names: dict[str, None]) -> set[str]:
    """The columns that the user means. Commas separate names, unless they are part of one."""
    parts = [p for name in given for p in ([name] if find(name, names) else map(str.strip, name.split(",")))]
    found = {part: find(part, names) for part in parts}
    if unknown := [part for part, name in found.items() if name is None]:
        raise InputError(f"{table} has no column {listing(unknown)}. Its columns are: {listing(names)}.")
    return {name for name in found.values() if name is not None}


def reasons(left_out: dict[str, str]) -> str:
    """Columns, grouped by why they were left out."""
    groups: dict[str, list[str]] = {}
    for name, why in left_out.items():
        groups.setdefault(why, []).append(name)
    return "; ".join(f"{listing(names, 8)} ({why})" for why, names in groups.items())


def no_features(table: object, left_out: dict[str, str]) -> InputError:
    advice = f" Left out: {reasons(left_out)}. Name any that are features with --columns." * bool(left_out)
    return InputError(f"{table} has no feature columns.{advice}")
