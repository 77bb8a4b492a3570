"""What the report's figures show, gathered from a run in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from largescale.blocks import Array, square_norms
from largescale.review.layout import lay_out
from largescale.review.run import Run, sample_rows
from largescale.stages.labelling import GIVEN

MAP_ROWS, MAP_LABELS, MAP_NAMES = 3000, 300, 20
#: The map's side and margin, in its own units.
SIDE, MARGIN = 1000, 40
BINS = 20


class Confidence(NamedTuple):
    """Of the rows that were not given a label."""

    histogram: Array
    #: For each class, or NaN if it has no such row.
    means: Array


def confidence_of(run: Run) -> Confidence:
    labelling, c = run.labelling, len(run.classes)
    histogram, sums, counts = np.zeros(BINS, np.int64), np.zeros(c), np.zeros(c)
    for number in range(labelling.source.n_chunks):
        inferred = labelling.source[number] != GIVEN
        codes, largest = labelling.classes[number][inferred, 0], labelling.probabilities[number][inferred, 0]
        histogram += np.histogram(largest.clip(0, 1), BINS, (0, 1))[0]
        sums += np.bincount(codes, largest, c)
        counts += np.bincount(codes, minlength=c)
    return Confidence(histogram, np.divide(sums, counts, out=np.full(c, np.nan), where=counts > 0))


def by_size(run: Run) -> Array:
    """The classes' positions, largest class first."""
    return np.argsort(-run.labelling.sizes, kind="stable")


def _dots(places: Array) -> str:
    """An SVG path that a round line cap turns into a dot at each place."""
    return "".join(f"M{x} {y}h0" for x, y in places.round().astype(int).tolist())


def _densest(places: Array) -> Array:
    some = places[:500]
    gaps = square_norms(some)[:, None] + square_norms(some) - 2 * some @ some.T
    return some[np.exp(-gaps / (SIDE / 15) ** 2).sum(axis=1).argmax()]


def class_map(run: Run, seed: int) -> dict[str, Any]:
    """A sample's dots by class, the dots of labelled rows, and where to write the largest classes' names."""
    given = run.labels.rows[sample_rows(len(run.labels.rows), MAP_LABELS, seed)]
    rows = np.union1d(sample_rows(run.n_rows, MAP_ROWS, seed), given)
    places = MARGIN + (SIDE - 2 * MARGIN) * lay_out(run.points(rows, seed), seed).astype(np.float64)
    codes, is_given, groups = run.codes[rows], np.isin(rows, given), list[dict[str, Any]]()
    named: list[Array] = []
    for rank, code in enumerate(by_size(run)):
        if not (members := codes == code).any():
            continue
        group = {"name": run.classes[code], "rank": rank, "dots": _dots(places[members])}
        groups.append(group | {"given": _dots(places[members & is_given])})
        if rank < MAP_NAMES:
            place = _densest(places[members]).clip(2 * MARGIN, SIDE - 2 * MARGIN).round()
            room = 22 * min(len(str(group["name"])), 14) + 10, 40
            if not any((np.abs(place - other) < room).all() for other in named):
                named.append(place)
                groups[-1]["place"] = place
    return {"groups": groups, "n_rows": len(rows), "of_features": run.training.features is not None}


def curve(values: Array) -> str:
    """The points of an SVG line through `values`, in a box 100 wide and high."""
    heights = (values - values.min()) / (np.ptp(values) or 1)
    steps = np.linspace(0, 100, len(values))
    return " ".join(f"{x:.1f},{98 - 96 * y:.1f}" for x, y in zip(steps, heights, strict=True))
