"""What a fit made of its input, as facts and as sentences."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from largescale.engine.intake import Intake
from largescale.engine.plan import Plan
from largescale.io.formats.choice import reasons
from largescale.io.formats.matrix import listing
from largescale.io.labels import Labels

#: With more classes than this, the sentence names those with the most and the fewest labels.
LISTED_CLASSES = 40


def _counted(n: int, one: str, many: str = "") -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"


def _some(counts: dict[str, int], limit: int = 8) -> str:
    shown = ", ".join(f"{name!r} ({n:,})" for name, n in list(counts.items())[:limit])
    return shown if len(counts) <= limit else f"{shown} and {len(counts) - limit:,} more"


@dataclass(frozen=True)
class Understood:
    rows: int
    #: The columns that are used, if they have names.
    columns: list[str] | None
    #: How many features they make.
    features: int
    #: The number of categories of each categorical column.
    categorical: dict[str, int]
    #: Of each numeric column that has any.
    empty_cells: dict[str, int]
    #: The reason for each column that the user neither declared nor dropped.
    left_out: dict[str, str]
    labelled_rows: int
    #: Empty for a regression.
    labels_per_class: dict[str, int]

    @classmethod
    def of(cls, intake: Intake, n_labelled: int, labels: Labels | None) -> "Understood":
        schema, (n_rows, width), gaps = intake.schema, intake.data.shape, intake.gaps
        names, categories = (schema.names, schema.categories) if schema else ([], {})
        classes = {}
        if labels is not None:
            counts = np.bincount(labels.codes, minlength=len(labels.classes)).tolist()
            classes = dict(zip(map(str, labels.classes.tolist()), counts, strict=True))
        return cls(
            n_rows,
            names or None,
            width,
            {names[j]: len(texts) for j, texts in categories.items()},
            {names[j]: n for j, n in gaps.items() if j not in categories},
            intake.left_out,
            n_labelled,
            classes,
        )

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self) -> list[str]:
        features = _counted(self.features, "feature") if self.features else "a graph, with no features"
        if self.columns is not None:
            made = f", which make {features}" * (self.features != len(self.columns))
            features = f"{_counted(len(self.columns), 'feature column')}{made}: {listing(self.columns, 16)}"
        lines = [f"Read {_counted(self.rows, 'row')} of {features}."]
        if self.categorical:
            lines.append(f"Categories: {_some(self.categorical)}.")
        if self.empty_cells:
            lines.append(f"Empty cells, taken as their column's median: {_some(self.empty_cells)}.")
        if self.left_out:
            lines.append(f"Left out: {reasons(self.left_out)}.")
        return [*lines, self._labels()]

    def _labels(self) -> str:
        counts = self.labels_per_class
        if not counts:
            return f"{_counted(self.labelled_rows, 'row has', 'rows have')} a target."
        start = f"{_counted(self.labelled_rows, 'label')} in {_counted(len(counts), 'class', 'classes')}"
        if len(counts) <= LISTED_CLASSES:
            return f"{start}: {_some(counts, LISTED_CLASSES)}."
        ranked = sorted(counts.items(), key=lambda item: -item[1])
        return f"{start}, from {_some(dict(ranked[:5]))} down to {_some(dict(ranked[-8:]))}."


@dataclass(frozen=True, kw_only=True)
class FitPlan(Plan):
    understood: Understood
