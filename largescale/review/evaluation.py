"""How a run's labels compare with true ones."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.matrix import listing
from largescale.review.run import Run
from largescale.review.truth import ClassMatcher, read_truth

SHOWN_CLASSES, SHOWN_CONFUSIONS = 30, 5


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


class Evaluation(Bunch):
    """A dict of plain values, which are also its attributes.

    `accuracy` and `balanced_accuracy` are over `n_rows` rows; `n_excluded` more were trained on.
    `per_class` maps each class to its precision, recall, f1 and support; an undefined share is None.
    `confusions` lists each mistake's true class, predicted class and count, commonest first.
    `unseen_classes` are the true classes that the model had no label for.
    """

    def __repr__(self) -> str:
        left_out = f", leaving out {self.n_excluded:,} that were trained on" if self.n_excluded else ""
        lines = [
            f"Accuracy: {self.accuracy:.1%} on {self.n_rows:,} rows{left_out}",
            f"Balanced accuracy: {self.balanced_accuracy:.1%}",
        ]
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
        return "\n".join(lines)


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def _scores(counts: sparse.csr_array, names: list[Any]) -> dict[str, Any]:
    """From a square matrix of counts, with a row for each true class and a column for each predicted one."""
    right, support, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    pairs = counts.tocoo()
    wrong = np.flatnonzero(pairs.row != pairs.col)
    return {
        "accuracy": float(right.sum() / support.sum()),
        "balanced_accuracy": float(np.mean(right[support > 0] / support[support > 0])),
        "n_rows": int(support.sum()),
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


def evaluate(model: Any, truth: Any, *, label_column: str | None = None) -> Evaluation:
    """Compare the labels that a fit gave its own rows with true ones, leaving out the rows it trained on.

    `model` is a fitted classifier or the path of a run. `truth` is anything that `fit` takes as y, and
    may cover only some rows; `label_column` names its column in a table.
    """
    run = Run.of(model, "evaluate")
    if truth is None:
        raise InputError("evaluate needs the true labels, but truth is None.")
    c, matcher = len(run.classes), ClassMatcher(run.classes)
    counts, n_excluded, any_known = sparse.csr_array((c, c), dtype=np.int64), 0, False
    for batch in read_truth(run, truth, label_column):
        positions = np.array([matcher.position(name) for name in batch.classes.tolist()], np.int64)
        any_known |= bool((positions < c).any())
        new = ~np.isin(batch.rows, run.labels.rows)
        n_excluded += int((~new).sum())
        true, predicted = positions[batch.codes[new]], run.codes[batch.rows[new]]
        counts = _add_pairs(counts, true, predicted, len(matcher.names))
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
    return Evaluation(**_scores(counts, matcher.names), n_excluded=n_excluded, unseen_classes=unseen)
