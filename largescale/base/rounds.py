"""The rounds of a labelling loop: what each fit with new labels came to, and how much it changed."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from largescale.base.fitted import Fitted, Training
from largescale.blocks import Array, sample_rows
from largescale.engine.ids import StoredIds
from largescale.errors import LargescaleError
from largescale.io.formats.columns import values_at
from largescale.io.row_ids import rows_of_ids
from largescale.store import records, runs
from largescale.store.lazy import LazyArray

#: Past this many rows the changed share is that of a sample, whose standard error is under 0.2 points.
COMPARED_ROWS = 100_000


class Round(NamedTuple):
    n_labelled: int
    #: The estimate with the ends of its 90% interval, if the model makes one.
    estimated_accuracy: tuple[float, float, float] | None
    #: The share of the rows whose label differs from the round before.
    changed: float | None = None


def _round_of(fitted: Fitted) -> Round | None:
    if (training := fitted.training) is None or training.labelling is None or training.labels is None:
        return None
    return Round(len(training.labels.rows), fitted.attributes.get("estimated_accuracy_"))


def rounds_of(fitted: Fitted | None) -> list[Round]:
    """Oldest first. Empty unless this is a classifier with its training rows."""
    if fitted is None or fitted.training is None or (own := _round_of(fitted)) is None:
        return []
    return fitted.training.attributes.get("rounds_", [own])


def _moved(rows: Array, old: StoredIds, new: StoredIds) -> Array:
    """Where some ascending rows are now, by their ids. Negative for those that are gone."""
    if records.fingerprint(old) == records.fingerprint(new):
        return rows
    return rows_of_ids(new, np.concatenate(list(values_at(old(), rows))))


def _names(training: Training, rows: Array) -> Array:
    """The class of each row, as text."""
    assert training.labels is not None and training.labelling is not None
    codes = LazyArray(training.labelling.classes, convert=lambda top: top[:, 0])[rows]
    return training.labels.classes.astype(str).astype(object)[codes]


def _continued(earlier: list[Round], own: Round, old: Training, new: Training) -> list[Round]:
    assert old.labels and old.labelling and new.labels and new.labelling
    sample = sample_rows(old.labelling.source.shape[0], COMPARED_ROWS, 0)
    rows = np.union1d(sample, old.labels.rows)
    same_rows = bool(old.origin and new.origin and old.origin.fingerprint == new.origin.fingerprint)
    now = _moved(rows, old.ids, new.ids) if old.ids and new.ids else rows
    if same_rows and (now < 0).any():  # Only the ids are new.
        now = rows
    present = (now >= 0) & (now < new.labelling.source.shape[0])
    rows, now = rows[present], now[present]
    before, after = _names(old, rows), _names(new, now)
    was_given = np.isin(rows, old.labels.rows)
    still_given = was_given & np.isin(now, new.labels.rows)
    n_kept = np.count_nonzero((before == after)[still_given])
    if n_kept == own.n_labelled == np.count_nonzero(was_given):
        return [*earlier[:-1], own._replace(changed=earlier[-1].changed)]
    known_by_id = bool(old.ids and new.ids and still_given.any())
    if not (same_rows or known_by_id or 2 * n_kept > len(old.labels.rows)):
        return [own]  # Other rows, so another job.
    # A class that is gone was renamed or merged into the one that its labelled rows now have.
    classes = set(new.labels.classes.astype(str).tolist())
    pairs = Counter(zip(before[still_given], after[still_given], strict=True)).most_common()
    renamed = {name: successor for (name, successor), _ in reversed(pairs) if name not in classes}
    changed = np.array([renamed.get(name, name) for name in before], object) != after
    compared = changed[np.isin(rows, sample)]
    return [*earlier, own._replace(changed=float(compared.mean()) if len(compared) else None)]


def after(previous: Fitted | None, fitted: Fitted) -> Fitted:
    """`fitted` as the round that follows `previous`. With the same labels it takes that round's place."""
    rounds, earlier = rounds_of(fitted), rounds_of(previous)
    if not rounds or fitted.training is None:
        return fitted
    # An estimator that was refitted may already know of the rounds in the run that it is saved to.
    if previous and previous.training and earlier and not (rounds[1:] and rounds[: len(earlier)] == earlier):
        own = rounds[-1]._replace(changed=None)
        try:
            rounds = _continued(earlier, own, previous.training, fitted.training)
        except (LargescaleError, OSError):  # The earlier labels were in a folder that has since been cleared.
            rounds = [*earlier, own]
    attributes = {**fitted.training.attributes, "rounds_": rounds}
    return replace(fitted, training=replace(fitted.training, attributes=attributes))


def current_fit(run: runs.Location) -> Fitted | None:
    """What a run holds now, if it holds a finished fit that can be read."""
    try:
        kind, saved = runs.read(run)
    except LargescaleError:
        return None
    return saved.fitted if kind == "run" else None
