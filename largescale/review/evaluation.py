"""How a run's labels compare with true ones, and what can be promised of them."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from largescale.blocks import Array
from largescale.engine.memory import resolve_limit
from largescale.errors import InputError
from largescale.io.class_matcher import ClassMatcher
from largescale.io.formats.matrix import listing
from largescale.review import audit
from largescale.review.checks import DRAW_AN_AUDIT, Checks
from largescale.review.run import Run
from largescale.review.truth import read_truth

SHOWN_CLASSES, SHOWN_CONFUSIONS = 30, 5
CURVE_SHARES = np.arange(1, 11) / 10
#: The memory that is not there for matching the truth: the libraries, and a batch of rows.
OWN_BYTES = 400_000_000


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


class Evaluation(Bunch):
    """A dict of plain values, which are also its attributes.

    `accuracy` and `balanced_accuracy` are over `n_rows` rows; `n_excluded` more were trained on.
    The run inferred the labels of `n_inferred` rows in all.
    `per_class` maps each class to its precision, recall, f1 and support; an undefined share is None.
    `confusions` lists each mistake's true class, predicted class and count, commonest first.
    `unseen_classes` are the true classes that the model had no label for.
    `interval` holds the accuracy with 90% certainty, and `curve` gives it against the share of rows kept.
    `n_blank` audited rows had no true label, and count as wrong.
    `flaw` says why the rows are no random sample, if they are not.

    With a `precision`, the `accepted` rows at or above the confidence `threshold` are promised to reach it.
    If none can be, the threshold is inf, and `more_checks` is about how many more might serve, or None.
    """

    def __repr__(self) -> str:
        left_out = f", leaving out {self.n_excluded:,} that were trained on" if self.n_excluded else ""
        lines = [
            f"Accuracy: {self.accuracy:.1%} on {self.n_rows:,} rows{left_out}",
            f"Balanced accuracy: {self.balanced_accuracy:.1%}",
        ]
        if self.n_blank:
            lines.append(f"Audited rows left blank, which count as wrong: {self.n_blank:,}")
        if self.flaw is None:
            lines.insert(1, f"90% interval: {self.interval[0]:.1%} to {self.interval[1]:.1%}")
        else:
            lines.append(f"{self.flaw} These figures may not hold for the other rows.")
        if self.unseen_classes:
            lines.append(f"Classes that the model never saw: {listing(self.unseen_classes, 10)}")
        shown = list(self.per_class.items())
        if len(shown) > SHOWN_CLASSES:
            lines += ["", f"The {SHOWN_CLASSES} of {len(shown):,} classes with the lowest F1:"]
            shown = sorted(shown, key=lambda item: (not item[1].support, item[1].f1 or 0))[:SHOWN_CLASSES]
        width = max(len("class"), *(len(str(name)) for name, _ in shown))
        lines += ["", f"{'class':<{width}}  precision  recall      F1     support"]
        lines += [
            f"{name!s:<{width}}  {_percent(of.precision):>9}  {_percent(of.recall):>6}  {_percent(of.f1):>6}"
            f"  {of.support:>10,}"
            for name, of in shown
        ]
        if self.confusions:
            lines += ["", "Commonest confusions:"]
            lines += [
                f"  {pair['true']} taken for {pair['predicted']}: {pair['count']:,}"
                for pair in self.confusions[:SHOWN_CONFUSIONS]
            ]
        lines += ["", "rows kept  confidence from  accuracy     checked"]
        lines += [
            f"{point['kept']:>9.0%}  {point['threshold']:<15}  {_percent(point['accuracy']):>8}"
            f"  {point['checked']:>10,}"
            for point in self.curve
        ]
        return "\n".join(lines if self.precision is None else [*lines, "", self._verdict()])

    def _verdict(self) -> str:
        goal = f"at least {100 * self.precision:g}% right"
        if self.accepted:
            return (
                f"With 90% certainty, the {self.accepted:,} rows with a confidence of {self.threshold} or "
                f"more are {goal}. They are {self.accepted / self.n_inferred:.1%} of the rows that this run "
                "labelled."
            )
        if self.flaw is not None:
            advice = f"{self.flaw} {DRAW_AN_AUDIT}"
        elif self.more_checks is None:
            advice = (
                "The surest rows fall short too, so more checks are unlikely to help. Label more, and refit."
            )
        else:
            advice = (
                f"It would take about {self.more_checks:,} more checks that go like these: draw them with "
                "`suggest --random` and another --seed, and pass both sheets."
            )
        return f"No rows can be promised to be {goal}. {advice}"


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def _scores(counts: sparse.csr_array, names: list[Any], n_blank: int) -> dict[str, Any]:
    """From a square matrix of counts, with a row for each true class and a column for each predicted one."""
    right, support, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    pairs = counts.tocoo()
    wrong = np.flatnonzero(pairs.row != pairs.col)
    n_rows = int(support.sum()) + n_blank
    return {
        "accuracy": float(right.sum() / n_rows),
        "interval": audit.exact_interval(int(right.sum()), n_rows),
        "balanced_accuracy": float(np.mean(right[support > 0] / support[support > 0])),
        "n_rows": n_rows,
        "n_blank": n_blank,
        "per_class": {
            name: Bunch(
                precision=_share(right[i], predicted[i]),
                recall=_share(right[i], support[i]),
                f1=_share(2 * right[i], support[i] + predicted[i]),
                support=int(support[i]),
            )
            for i, name in enumerate(names)
        },
        "confusions": [
            {"true": names[pairs.row[i]], "predicted": names[pairs.col[i]], "count": int(pairs.data[i])}
            for i in wrong[np.argsort(-pairs.data[wrong], kind="stable")]
        ],
    }


def _add_pairs(counts: sparse.csr_array, true: Array, predicted: Array, size: int) -> sparse.csr_array:
    counts.resize((size, size))
    return counts + sparse.csr_array((np.ones(len(true), np.int64), (true, predicted)), (size, size))


def _curve(tally: audit.Tally) -> list[dict[str, Any]]:
    return [
        {
            "kept": float(tally.rows[place] / tally.rows[-1]),
            "threshold": float(audit.THRESHOLDS[place]),
            "accuracy": _share(tally.checked[place] - tally.wrong[place], tally.checked[place]),
            "checked": int(tally.checked[place]),
        }
        for place in np.unique(tally.keeping(CURVE_SHARES))
    ]


def _promised(tally: audit.Tally, precision: float | None, flaw: str | None) -> dict[str, Any]:
    if precision is None:
        return dict.fromkeys(("precision", "threshold", "accepted", "more_checks"))
    found, more = audit.Promise(), None
    if flaw is None:
        found = audit.promise(tally, precision)
        more = 0 if found.accepted else audit.more_checks(tally, precision)
    return {"precision": float(precision), **found._asdict(), "more_checks": more}


def evaluate(
    model: Any,
    truth: Any,
    *,
    label_column: str | None = None,
    precision: float | None = None,
    memory_limit: str | float | None = None,
    unlabelled: Any = (),
    keep_classes: Any = (),
    rename: Mapping[Any, Any] | None = None,
) -> Evaluation:
    """Compare the labels that a fit gave its own rows with true ones, leaving out the rows it trained on.

    `model` is a fitted classifier or the path of a run. `truth` is anything that `fit` takes as y, and
    may cover only some rows; `label_column` names its column in a table. With `precision`, and the truth
    for a uniform sample, it finds the confidence from which the run's labels are that precise.
    `unlabelled`, `keep_classes` and `rename` are as for `open_data`.
    """
    if precision is not None and not (isinstance(precision, Real) and 0 < precision < 1):
        raise InputError(f"precision must lie between 0 and 1, such as 0.95, and it is {precision!r}.")
    run = Run.of(model, "evaluate")
    if truth is None:
        raise InputError("evaluate needs the true labels, but truth is None.")
    limit = memory_limit or run.model.memory_limit
    room = math.inf if limit is None else resolve_limit(limit) - OWN_BYTES
    naming = {"unlabelled": unlabelled, "keep_classes": keep_classes, "rename": rename}
    c, matcher = len(run.classes), ClassMatcher(run.classes)
    counts, n_excluded, any_known, checks = sparse.csr_array((c, c), dtype=np.int64), 0, False, Checks(run)
    for batch in read_truth(run, truth, label_column, room=room, **naming):
        positions = np.array([matcher.position(name) for name in batch.classes.tolist()], np.int64)
        any_known |= bool((positions < c).any())
        new = ~np.isin(batch.rows, run.labels.rows)
        n_excluded += int((~new).sum())
        true, predicted = positions[batch.codes[new]], run.codes[batch.rows[new]]
        counts = _add_pairs(counts, true, predicted, len(matcher.names))
        if batch.asked is not None:
            checks.add_sheets(batch.asked)
        checks.add(batch.rows[new], true == predicted)
    if (unseen := matcher.names[c:]) and not any_known:
        raise InputError(
            f"None of the true classes ({listing(unseen, 5)}) is among the model's "
            f"({listing(matcher.names[:c], 5)}). Name them as the training labels do."
        )
    if not counts.sum():
        raise InputError(
            f"All {n_excluded:,} rows with a true label were trained on. Give true labels for other rows."
            if n_excluded
            else "No row has a true label: every one is -1 or empty."
        )
    tally = checks.tally()
    flaw = checks.flaw(tally, n_excluded)
    return Evaluation(
        **_scores(counts, matcher.names, len(checks.blank)),
        n_excluded=n_excluded,
        n_inferred=int(tally.rows[-1]),
        unseen_classes=unseen,
        curve=_curve(tally),
        flaw=flaw,
        **_promised(tally, precision, flaw),
    )
