"""Finding a fitted model's columns in new rows: by name wherever both have names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from largescale.errors import InputError
from largescale.io.class_names import spelling
from largescale.io.formats.choice import Kind, Selection
from largescale.io.formats.columns import folded
from largescale.io.formats.matrix import listing
from largescale.io.formats.table import CellCounts, Table
from largescale.io.schema import Schema


def _are_numbered(names: Sequence[str]) -> bool:
    """pandas and AnnData number the columns that have no names."""
    return all(name == str(j) for j, name in enumerate(names))


def places_by_name(schema: Schema | None, names: Sequence[str] | None) -> list[int] | None:
    """Where each of the schema's columns is. None if only their order can tell."""
    if schema is None or names is None or not (schema.named or sorted(names) == sorted(schema.names)):
        return None
    exact, loose = defaultdict(list), defaultdict(list)
    for j, name in enumerate(names):
        exact[name].append(j)
        loose[folded(name)].append(j)
    # Letter case and spacing may differ, but a column that the model knows by name is not another's.
    taken = {j for name in schema.names for j in exact.get(name, ())}
    found = {n: exact.get(n) or [j for j in loose.get(folded(n), ()) if j not in taken] for n in schema.names}
    if not any(found.values()) and (_are_numbered(names) or _are_numbered(schema.names)):
        return None
    repeated = [name for name, places in found.items() if len(places) > 1]
    remaining = {name: iter(places) for name, places in found.items()}
    places = [next(remaining[name], -1) for name in schema.names]
    if missing := [name for name, place in zip(schema.names, places, strict=True) if place < 0]:
        raise InputError(
            f"The new rows lack {len(missing):,} of the {len(places):,} columns that the model was fitted "
            f"on: {listing(missing)}. The feature names should match those that were passed during fit."
        )
    unused = any(next(remaining[name], None) is not None for name in repeated)
    if repeated and (unused or places != sorted(places)):
        raise InputError(
            f"Several columns share the name {listing(repeated)}, and the columns are not in the order of "
            "the fit, so they cannot be told apart. Give each its own name."
        )
    return places


def places_by_order(schema: Schema | None, width: int) -> list[int]:
    """Which of so many columns to use. If they are not as many as the model's, the caller refuses them."""
    if schema is not None and schema.order is not None and schema.order[0] == width:
        return schema.order[1]
    return list(range(width))


def _plainly(text: str) -> str:
    """A category without what saving it may change: letter case, and the zeros of 007 and 7.0."""
    return re.sub(r"^0+(?=\d+$)", "", spelling(text)).casefold()


def respelt(schema: Schema, tally: CellCounts) -> Schema:
    """The schema with the other spellings that new rows have for its categories, if just one is meant."""
    spellings = {}
    for j, known in schema.categories.items():
        plain = list(map(_plainly, known))
        places = {text: place for place, text in enumerate(plain) if plain.count(text) == 1}
        others = (tally.texts.get(j) or {}).keys() - set(known)
        spellings[j] = {text: places[_plainly(text)] for text in others if _plainly(text) in places}
    return replace(schema, spellings=spellings)


def aligned(table: Table, schema: Schema | None) -> Table:
    """The table with the model's columns selected, each read as the kind that it was in the fit."""
    has_vectors = Kind.VECTOR in table.kinds and (schema is None or set(table.names).isdisjoint(schema.names))
    if has_vectors and table.selection.is_vector:
        return table
    # Numbers are names where both sides have the same ones.
    named = table.named or (schema is not None and sorted(table.names) == sorted(schema.names))
    if (positions := places_by_name(schema, table.names if named else None)) is None:
        offered = table.offered
        if schema is not None and schema.order is not None and schema.order[0] == len(offered):
            positions = [offered[place] for place in schema.order[1]]
        elif schema is not None and schema.categories:
            positions = table.selection.positions
        else:
            positions = [j for j in table.selection.positions if table.kinds[j] == Kind.NUMBER]
    if not positions:
        raise InputError(f"{table.name} has no numeric columns, and the model was fitted on numbers.")
    texts = schema.categories if schema is not None and len(positions) == len(schema.names) else None
    kinds = [
        Kind.TEXT if (place in texts if texts is not None else table.kinds[j] != Kind.NUMBER) else Kind.NUMBER
        for place, j in enumerate(positions)
    ]
    return table.selecting(Selection(positions, kinds))
