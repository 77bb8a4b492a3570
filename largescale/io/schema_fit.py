"""Fitting a schema: which columns stay out for what they hold, and how the others are encoded."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from largescale.errors import InputError
from largescale.io.column_profile import Profile
from largescale.io.formats.choice import Kind, no_features, offered_columns
from largescale.io.formats.table import MOST_TEXTS, CellCounts, Table
from largescale.io.restating import RESTATES, KnownTargets, restating
from largescale.io.rows import Rows, Source
from largescale.io.schema import Schema

#: A column's commonest categories get an indicator each. A few hundred labels cannot teach more.
MOST_CATEGORIES = 128
#: Gaps this frequent may mean something, and get a flag.
FLAGGED_SHARE = 0.01
#: Flags of gaps that mean nothing drown the measurements, so they are made only if they are so few.
MOST_FLAGS, COLUMNS_PER_FLAG = 2, 6
#: A column of vectors is not taken unasked beside this many times as many columns of numbers as it is long.
OUTNUMBERED = 2


class SchemaFit(NamedTuple):
    schema: Schema | None
    #: Where the used columns are, among those that were read.
    places: list[int]
    left_out: dict[str, str]


def _kept_texts(counts: dict[str, int]) -> list[str]:
    repeated = sorted((text for text, n in counts.items() if n > 1), key=lambda text: (-counts[text], text))
    return sorted(repeated[:MOST_CATEGORIES] or sorted(counts)[:MOST_CATEGORIES])


def _unusable(table: Table, tally: CellCounts, profile: Profile) -> dict[int, str]:
    """The columns that stay out for what they hold, and why. The user may insist on those encodable."""
    found, judged = {}, table.choice.columns is None
    for j, (name, kind) in enumerate(zip(table.selected_names, table.selection.kinds, strict=True)):
        n_filled, counts = profile.n_rows - tally.gaps.get(j, 0), tally.texts.get(j)
        if not n_filled or (kind == Kind.NUMBER and not profile.filled[j]):
            found[j] = "almost always empty" if n_filled else "empty"
        elif kind == Kind.NUMBER:
            if judged and profile.is_counter_or_id(j, name):
                found[j] = "a row counter or ids"
            elif judged and profile.is_time(j, name):
                found[j] = Kind.TIME.value
        elif counts is None:
            if not judged:
                raise InputError(
                    f"Column {name!r} has over {MOST_TEXTS:,} different texts: too many categories."
                )
            found[j] = Kind.FREE_TEXT.value
        elif judged and 2 * len(counts.keys() - {""}) > n_filled:
            found[j] = Kind.FREE_TEXT.value
        elif judged and len(counts) == 1:
            found[j] = "the same in every row"
    return found


def _encoding(schema: Schema, places: list[int], tally: CellCounts, profile: Profile) -> Schema:
    categories = {i: _kept_texts(texts) for i, j in enumerate(places) if (texts := tally.texts.get(j))}
    numeric = {i: j for i, j in enumerate(places) if i not in categories}
    least = max(FLAGGED_SHARE * profile.n_rows, 2)
    flagged = [i for i, j in numeric.items() if tally.gaps.get(j, 0) >= least]
    columns = list(numeric.values())
    schema = replace(
        schema,
        medians=profile.medians[columns],
        categories=categories,
        flagged=flagged if len(flagged) <= max(MOST_FLAGS, len(places) / COLUMNS_PER_FLAG) else [],
    )
    if not schema.makes_indicators:
        return schema
    is_indicator = profile.is_indicator()[columns]
    return replace(
        schema,
        centres=np.where(is_indicator, 0, profile.medians[columns]),
        spreads=np.where(is_indicator, 1, [profile.spread(j) for j in columns]),
    )


def _schema_of(table: Table, places: list[int]) -> Schema:
    names = table.selected_names
    offered = {position: i for i, position in enumerate(table.offered)}
    order = len(offered), [offered[table.selection.positions[j]] for j in places]
    return Schema([names[j] for j in places], table.named, order)


def _refuse_stray_vectors(table: Table, length: int) -> None:
    """A bounding box or a colour may be just one column of a table of measurements."""
    n_numeric, (name,) = sum(table.kinds[j] == Kind.NUMBER for j in table.offered), table.selected_names
    if table.choice.key is None and n_numeric > OUTNUMBERED * length:
        raise InputError(
            f"{table.name} has vectors of {length} numbers in {name!r}, beside {n_numeric:,} numeric "
            f"columns. Say --key {name} to use the vectors, or --drop-columns {name} to use the others."
        )


def fit_schema(
    source: Source, rows: Rows, tally: CellCounts, targets: KnownTargets | None = None
) -> SchemaFit:
    """`rows` and `tally` are what reading `source` gave."""

    if not isinstance(source, Table):
        if (names := source.columns) is None:
            return SchemaFit(None, [], {})
        if not (places := offered_columns(source.choice, "The data", names)):
            raise no_features("The data", {})
        return SchemaFit(Schema([names[j] for j in places]), places, {})
    names, left_out = source.selected_names, source.selection.left_out
    places = list(range(len(names)))
    if source.selection.is_vector:
        _refuse_stray_vectors(source, rows.shape[1])
        return SchemaFit(None, [], left_out)
    if rows.sparse:
        return SchemaFit(_schema_of(source, places), places, left_out)
    profile = Profile(rows)
    unusable = _unusable(source, tally, profile)
    if len(places) == 1 and not left_out and source.selection.kinds == [Kind.NUMBER] and profile.filled[0]:
        unusable = {}  # A table of one column is meant as it is.
    places = [j for j in places if j not in unusable]
    if targets is not None and source.choice.columns is None:
        copies = restating(source, rows, places, profile, targets)
        # With nothing else to go by, a column that tells the classes apart is the feature.
        if len(copies) < len(places):
            unusable |= dict.fromkeys(copies, RESTATES)
            places = [j for j in places if j not in unusable]
    left_out = left_out | {names[j]: why for j, why in sorted(unusable.items())}
    if not places:
        raise no_features(source.name, left_out)
    return SchemaFit(_encoding(_schema_of(source, places), places, tally, profile), places, left_out)
