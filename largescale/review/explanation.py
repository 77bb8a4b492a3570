"""Why a row got its label."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from largescale.base.labelling import SOURCES
from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.row_ids import ABSENT, REPEATED, id_text, rows_of_ids, sample_of
from largescale.linalg.threads import thread_count, using_threads
from largescale.review.context import Show, lines_of
from largescale.review.nearest import nearest_labels
from largescale.review.pool import weightiest_labels
from largescale.review.run import Run
from largescale.store.lazy import LazyArray

#: Printed text is cut to about two lines of a terminal.
PRINTED_LETTERS = 160


def _printable(value: Any) -> str:
    """A user's text on one line, with nothing that a terminal would obey."""
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)).split())
    return text if len(text) <= PRINTED_LETTERS else f"{text[: PRINTED_LETTERS - 1]}…"


def _named(row: int, id: Any) -> str:
    return f"{row}" if id is None else f"{row} ({_printable(id)})"


@dataclass(frozen=True)
class Influence:
    """A labelled row, and its part in another row's label."""

    row: int
    id: Any
    label: Any
    #: None for a model with no graph, which gives the distance between the rows' features instead.
    weight: float | None
    shown: dict[str, str | None]
    distance: float | None = None


@dataclass(frozen=True, repr=False)
class Explanation:
    row: int
    id: Any
    label: Any
    confidence: float
    #: "given", "inferred" or "unreached".
    source: str
    #: None if the model does not measure it.
    novelty: float | None
    #: The second likeliest class and its probability. None for a given label.
    runner_up: Any
    runner_up_confidence: float | None
    shown: dict[str, str | None]
    #: The labelled rows that weighed most, heaviest first. Without a graph, the nearest.
    influences: list[Influence]
    #: Whether the run has a graph to weigh them by.
    has_graph: bool

    def _verdict(self) -> list[str]:
        head = f"Row {_named(self.row, self.id)} is {_printable(self.label)}"
        if self.source == "given":
            return [f"{head}: that label was given."]
        novelty = "" if self.novelty is None else f" and novelty {self.novelty:.1%}"
        return [
            f"{head}, with confidence {self.confidence:.1%}{novelty}.",
            f"Runner-up: {_printable(self.runner_up)}, at {self.runner_up_confidence:.1%}.",
            *["It is unreached: no labelled row is like it, so this is a guess."]
            * (self.source != "inferred"),
        ]

    def __repr__(self) -> str:
        head, *rest = self._verdict()
        lines = [head, *(f"  {_printable(k)}: {_printable(v or '')}" for k, v in self.shown.items()), *rest]
        if self.influences:
            lines.append(
                "The labelled rows that weighed most:"
                if self.has_graph
                else "The nearest labelled rows, and their distances:"
            )
        elif self.source != "given":
            lines.append(
                "No labelled row is near it in the graph."
                if self.has_graph
                else "This model has no neighbour lists, and its data is gone, has changed or has no "
                "features. To list the nearest labelled rows, name the data with --data (data= in Python)."
            )
        table = [
            [f"{other.weight:6.1%}" if self.has_graph else f"{other.distance:.4g}"]
            + [_printable(other.label), f"row {_named(other.row, other.id)}"]
            + [_printable(text or "") for text in other.shown.values()]
            for other in self.influences
        ]
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        lines += ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        return "\n".join(lines)


def _rows_of(run: Run, keys: list[Any]) -> Array:
    """Integers are row numbers. Text is an id, or else a row number where the ids are not numbers."""
    ids, texts = run.training.ids, [key for key in keys if isinstance(key, str)]
    by_id, numeric = {}, False
    if ids is not None and texts:
        by_id = dict(zip(texts, rows_of_ids(ids, texts).tolist(), strict=True))
        numeric = any(id_text(value).isdecimal() for value in sample_of(ids))

    def row_of(text: str) -> int:
        if (row := by_id.get(text, ABSENT)) >= 0:
            return row
        if row == ABSENT and text.strip().isdecimal() and not numeric:
            return int(text)
        problem = "Several rows have" if row == REPEATED else "No row has"
        hint = " For a row number, add --rows (in Python, give an integer)." * numeric
        raise InputError(f"{problem} the id {text!r}.{hint if ids else ' This run has no ids.'}")

    rows = [row_of(key) if isinstance(key, str) else key for key in keys]
    for row in rows:
        if isinstance(row, bool) or not isinstance(row, Integral) or not 0 <= int(row) < run.n_rows:
            raise InputError(f"There is no row {row}: the rows are numbered 0 to {run.n_rows - 1}.")
    return np.array(rows, np.int64)


def _explain(run: Run, rows: Array, n: int, show: Show, data: Any) -> list[Explanation]:
    context, labelling, names = run.context(show, data, ()), run.labelling, run.classes.tolist()
    codes, chances = LazyArray(labelling.classes)[rows], LazyArray(labelling.probabilities)[rows]
    sources = SOURCES[LazyArray(labelling.source)[rows]].tolist()
    novelty = [None] * len(rows) if labelling.novelty is None else LazyArray(labelling.novelty)[rows].tolist()
    has_graph = run.training.anchors is not None or run.lists is not None
    guessed = np.setdiff1d(rows, run.labels.rows)
    found = (
        {row: weightiest_labels(run, row, n) for row in guessed.tolist()}
        if has_graph
        else nearest_labels(run, guessed, n, data)
    )
    weighed = [found.get(row, (rows[:0], np.empty(0))) for row in rows.tolist()]
    mentioned = np.unique(np.concatenate([rows, *(others for others, _ in weighed)]))
    about = {
        line["row"]: {
            "row": line["row"],
            "id": line.get(context.id_title or ""),
            "shown": {title: line[title] for title in context.shown},
        }
        for line in lines_of(context.at(mentioned))
    }

    def influence(row: int, measure: float) -> Influence:
        label = names[run.labels.codes[np.searchsorted(run.labels.rows, row)]]
        weight, distance = (measure, None) if has_graph else (None, measure)
        return Influence(**about[row], label=label, weight=weight, distance=distance)

    return [
        Explanation(
            **about[row],
            label=names[codes[i, 0]],
            confidence=float(chances[i, 0]),
            source=sources[i],
            novelty=novelty[i],
            runner_up=None if sources[i] == "given" else names[codes[i, 1]],
            runner_up_confidence=None if sources[i] == "given" else float(chances[i, 1]),
            influences=list(map(influence, weighed[i][0].tolist(), weighed[i][1].tolist())),
            has_graph=has_graph,
        )
        for i, row in enumerate(rows.tolist())
    ]


def why(model: Any, rows: Any, n: int = 5, *, show: Show = None, data: Any = None) -> Any:
    """Explain a training row's label: its runner-up, and the `n` labelled rows that weighed most.

    `model` is a fitted classifier or the path of a run. `rows` is a row number, an id as text, or a sequence
    of them, which gives a list. `show` and `data` are as for `suggest`.
    """
    if not isinstance(n, Integral) or n < 1:
        raise InputError(f"n must be a whole number of at least 1, not {n!r}.")
    run, several = Run.of(model, "why"), isinstance(rows, Iterable) and not isinstance(rows, str)
    with using_threads(thread_count()):
        found = _explain(run, _rows_of(run, list(rows) if several else [rows]), int(n), show, data)
    return found if several else found[0]
