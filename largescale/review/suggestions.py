"""The rows to label next, a sample to audit, or the given labels to look at again."""

from numbers import Integral
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.engine.running import seed_of
from largescale.errors import InputError
from largescale.graph.knn_graph import Graph
from largescale.io.labels import no_rows
from largescale.io.result_tables import Batch
from largescale.io.tables import Path, check_apart
from largescale.linalg.threads import thread_count, using_threads
from largescale.review.checks import audit_reasons
from largescale.review.context import RowContext, Show
from largescale.review.pool import choose_rows_of
from largescale.review.run import Run, opened, rows_outside
from largescale.review.suspects import find_suspects
from largescale.review.worksheet import Worksheet, check_replaceable

#: Every column that a sheet of any kind has of its own, so that no shown column is taken for one.
OWN_COLUMNS = ("label", "predicted", "confidence", "reason", "given", "doubt")
#: A sheet is held in memory, and each chosen row is weighed against those before it.
MOST_CHOSEN, MOST_AUDITED = 10_000, 100_000
#: Keeps an audit's draw apart from the samples that the fit and `suggest` took with the same seed.
AUDIT_STREAM = 0xA0D17


def _empty(rows: Array) -> Array:
    return np.full(len(rows), None)


def _rounded(shares: Array) -> Array:
    # Four places: a spreadsheet's "0,987" could be read as a thousands separator.
    return shares.astype(np.float64).round(4)


def _bounded(n: int, available: int, most: int) -> int:
    if (n := min(n, available)) > most:
        raise InputError(f"A sheet of this kind holds at most {most:,} rows, not {n:,}. Ask for fewer.")
    return n


def _audit_rows(source: Run | Graph, n: int, seed: int) -> tuple[Array, Array]:
    """A uniform sample of the rows that have no label, in random order, so that its top is one too."""
    given = source.labels.rows if isinstance(source, Run) else no_rows()
    n = _bounded(n, available := source.n_rows - len(given), MOST_AUDITED)
    ranks = np.random.default_rng([seed, AUDIT_STREAM, len(given), n]).choice(available, n, replace=False)
    return rows_outside(given, ranks), audit_reasons(n)


def _chosen_rows(source: Run | Graph, n: int, seed: int) -> tuple[Array, Array]:
    if isinstance(source, Run):
        skipped = source.labels.skipped
        n = _bounded(n, source.n_rows - len(source.labels.rows) - len(skipped), MOST_CHOSEN)
        return choose_rows_of(source, n, seed, skipped) if n else (no_rows(), np.empty(0, str))
    if source.lists is None:
        raise InputError(
            "This graph was given, so it has no neighbour lists to choose by. Use --random, or knn_graph."
        )
    return choose_rows_of(source.lists, _bounded(n, source.n_rows, MOST_CHOSEN), seed, no_rows())


def _questions(source: Run | Graph, rows: Array, reasons: Array) -> Batch:
    columns = {name: _empty(rows) for name in ("label", "predicted", "confidence")}
    if isinstance(source, Run):
        columns["predicted"] = source.classes[source.codes[rows]]
        columns["confidence"] = _rounded(source.confidence[rows])
    return columns | {"reason": np.asarray(reasons, str)}


def _suspects(run: Run, n: int | None) -> tuple[Array, Batch]:
    """The `n` most doubtful labels or, for None, all of them with `label` filled in."""
    if (suspects := find_suspects(run)) is None:
        raise InputError(
            f"This {type(run.model).__name__} has no neighbour lists to check the labels against. "
            "Fit the default model to find suspect labels."
        )
    rows, given, predicted, doubt = (values[:n] for values in suspects)
    label = given if n is None else _empty(rows)
    return rows, {"label": label, "given": given, "predicted": predicted, "doubt": _rounded(doubt)}


def suggest(
    model: Any,
    n: int | None = 100,
    *,
    random: bool = False,
    suspect: bool = False,
    show: Show = None,
    data: Any = None,
    out: Path | None = None,
    random_state: Any = 0,
) -> Worksheet:
    """Up to `n` unlabelled rows that are most worth labelling, as a table to fill in and pass back to `fit`.

    `model` is a fitted classifier, a Graph or the path of either. With `random`, the rows are a uniform
    sample, for an audit. With `suspect`, the table lists the given labels that look most wrong; `n=None`
    then lists them all, filled in, to be corrected and used in place of the originals.

    `show` names other columns of the data to put beside each row, and `data` names the data if it is no
    longer where it was. With `out`, the table is also saved there.
    """
    if not ((n is None and suspect) or (isinstance(n, Integral) and int(n) > 0)):
        raise InputError(f"n must be a whole number of at least 1, not {n!r}.")
    if random and suspect:
        raise InputError("Ask for a random sample or for suspect labels, not both.")
    if out is not None:
        check_replaceable(out, [model])
    source, seed = opened(model), seed_of(random_state)
    if isinstance(source, Graph) and not suspect:
        context = RowContext.of(source.origin, source.ids, source.n_rows, show, data, OWN_COLUMNS)
    else:
        source = Run.of(source, "Finding suspect labels" if suspect else "suggest")
        context = source.context(show, data, OWN_COLUMNS)
    if out is not None:
        check_apart(out, context.inputs)
    with using_threads(thread_count()):
        if suspect or n is None:
            rows, columns = _suspects(source, n)
        else:
            rows, reasons = (_audit_rows if random else _chosen_rows)(source, int(n), seed)
            columns = _questions(source, rows, reasons)
    table = Worksheet(context.at(rows) | columns)
    if out is not None:
        table.write(out)
    return table
