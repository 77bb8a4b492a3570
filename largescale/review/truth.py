"""True labels for a run's rows, read in batches."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from largescale.blocks import slices
from largescale.engine.origin import shown_columns
from largescale.errors import InputError
from largescale.io.class_matcher import ClassMatcher as ClassMatcher
from largescale.io.class_names import Naming
from largescale.io.data import label_sources, open_data, truth_naming
from largescale.io.key_columns import TRIED_COLUMNS, RowNames
from largescale.io.label_files import matchers_of, truth_batches
from largescale.io.label_parts import LABEL_BYTES
from largescale.io.labels import Labels
from largescale.io.matching import Matcher
from largescale.io.numbering import check_by_guesses
from largescale.io.row_ids import counting
from largescale.review.run import Run

BATCH = 1 << 20
#: What matching holds unless it is given more. Each time that this fills, the ids are read again.
USUAL_ROOM = 2e8


def _beside_the_data(run: Run, matcher: Matcher) -> Matcher:
    """A table without the run's ids may repeat columns of the data, which then show its order."""
    origin, known = run.training.origin, set(getattr(run.model, "feature_names_in_", ()))
    if origin is None or not origin.tabular or not matcher.keys.others or matcher.keys.key is not None:
        return matcher
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        known |= set(open_data(origin.address, **origin.options).columns if origin.address else ())
        if shared := [name for name in matcher.keys.others if name in known][:TRIED_COLUMNS]:
            columns = shown_columns(shared, origin, run.training.ids, run.n_rows)
            return Matcher(matcher.table, replace(matcher.data, columns=columns))
    return matcher


def read_truth(
    run: Run, truth: Any, label_column: str | None, *, room: float = math.inf, **naming: Any
) -> Iterator[Labels]:
    """The labels in batches, each with its own classes. `naming` adds to what the fit was told of names."""
    ids = run.training.ids
    data = RowNames(run.n_rows) if ids is None else RowNames(run.n_rows, ids, ids.name, ids.declared)
    origin = run.training.origin
    if ids is None and origin and origin.tabular and (origin.address or ".h5ad").endswith(".h5ad"):
        data = replace(data, index=partial(counting, run.n_rows))  # An index that only counts is not stored.
    sources, column = label_sources(truth)
    matchers = [
        _beside_the_data(run, matcher) for matcher in matchers_of(sources, data, label_column or column)
    ]
    in_order = len(matchers) == 1 and len(matchers[0].table.columns) == 1
    room = 2 * LABEL_BYTES * BATCH if in_order else USUAL_ROOM if math.isinf(room) else room
    for whole in truth_batches(matchers, truth_naming(Naming.of(**naming), run.classes, run.labels), room):
        check_by_guesses(whole, run.classes, run.probabilities)
        for part in slices(len(whole.rows), BATCH) or [slice(0)]:
            rows, codes = whole.rows[part], whole.codes[part]
            yield Labels(rows, codes, whole.classes) if part.start else replace(whole, rows=rows, codes=codes)
