"""The rows to label next, or the given labels to look at again."""

from numbers import Integral
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.engine.running import seed_of
from largescale.errors import InputError
from largescale.graph.knn_graph import Graph
from largescale.io.tables import Path
from largescale.linalg.threads import thread_count, using_threads
from largescale.review.pool import Pool
from largescale.review.run import Run, opened
from largescale.review.suspects import find_suspects
from largescale.review.worksheet import Worksheet, check_replaceable


def _empty(rows: Array) -> Array:
    return np.full(len(rows), None)


def _rounded(shares: Array) -> Array:
    # Four places: a spreadsheet's "0,987" could be read as a thousands separator.
    return shares.astype(np.float64).round(4)


def _first_rows(graph: Graph, n: int, seed: int) -> Worksheet:
    if graph.lists is None:
        raise InputError("This graph was given as a matrix, so it has no neighbour lists. Use knn_graph.")
    rows = Pool.of_graph(graph.lists, n, seed).choose(n, seed)
    blank = {name: _empty(rows) for name in ("label", "predicted", "confidence")}
    return Worksheet({"row": rows, **blank}, graph.ids)


def _next_rows(run: Run, n: int, seed: int) -> Worksheet:
    rows = Pool.of_run(run, n, seed).choose(n, seed)
    guesses = {"predicted": run.classes[run.codes[rows]], "confidence": _rounded(run.confidence[rows])}
    return Worksheet({"row": rows, "label": _empty(rows), **guesses}, run.training.ids)


def suspect_table(run: Run, n: int | None) -> Worksheet | None:
    """The `n` most doubtful labels or, for None, all of them with `label` filled in."""
    if (suspects := find_suspects(run)) is None:
        return None
    rows, given, predicted, doubt = (values[:n] for values in suspects)
    columns = {"given": given, "predicted": predicted, "doubt": _rounded(doubt)}
    return Worksheet(
        {"row": rows, "label": given if n is None else _empty(rows), **columns}, run.training.ids
    )


def _suspects(run: Run, n: int | None) -> Worksheet:
    if (table := suspect_table(run, n)) is None:
        raise InputError(
            f"This {type(run.model).__name__} has no neighbour lists to check the labels against. "
            "Fit the default model to find suspect labels."
        )
    return table


def suggest(
    model: Any, n: int | None = 100, *, suspect: bool = False, out: Path | None = None, random_state: Any = 0
) -> Worksheet:
    """Up to `n` unlabelled rows that are most worth labelling, as a table to fill in and pass back to `fit`.

    `model` is a fitted classifier, a Graph or the path of either. With `suspect`, the table lists the given
    labels that look most wrong; `n=None` then lists them all, filled in, to be corrected and used in place
    of the originals. With `out`, the table is also saved there.
    """
    if not ((n is None and suspect) or (isinstance(n, Integral) and int(n) > 0)):
        raise InputError(f"n must be a whole number of at least 1, not {n!r}.")
    if out is not None:
        check_replaceable(out, [model])
    model, seed = opened(model), seed_of(random_state)
    with using_threads(thread_count()):
        if suspect or n is None:
            table = _suspects(Run.of(model, "Finding suspect labels"), n)
        elif isinstance(model, Graph):
            table = _first_rows(model, int(n), seed)
        else:
            table = _next_rows(Run.of(model, "suggest"), int(n), seed)
    if out is not None:
        table.write(out)
    return table
