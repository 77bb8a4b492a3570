"""What the report's figures show, gathered from a run in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from largescale.base.labelling import GIVEN
from largescale.blocks import Array, sample_rows, square_norms
from largescale.review.layout import lay_out
from largescale.review.run import Run

MAP_ROWS, MAP_LABELS, MAP_NAMES = 3000, 100, 20
#: The map's measures, in its own units.
SIDE, MARGIN, LETTER_WIDTH, LINE_HEIGHT = 1000, 40, 22, 40
BINS = 20


class Confidence(NamedTuple):
    """Of the rows that were not given a label."""

    histogram: Array
    #: For each class, or NaN if it has no such row.
    means: Array


class Caption(NamedTuple):
    text: str
    place: Array
    #: Half its width and height.
    reach: Array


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


def _placed(run: Run, seed: int) -> tuple[str, Array, Array, Array]:
    """The kind of map, its rows, those of them to ring, and their places in the unit square."""
    rows = sample_rows(run.n_rows, MAP_ROWS, seed)
    if run.training.features is not None:
        rows = np.union1d(rows, ringed := run.some_labelled(MAP_LABELS, seed))
        return "features", rows, ringed, lay_out(run.points(rows, seed), seed)
    # By probabilities, the labelled rows of a class all lie in one place, which says nothing.
    if len(unlabelled := run.some_unlabelled(MAP_ROWS, seed)) > 1:
        rows = unlabelled
    if len(run.classes) > 2:
        return "probabilities", rows, rows[:0], lay_out(run.points(rows, seed), seed)
    heights = np.random.default_rng(seed).random(len(rows))
    return "strip", rows, rows[:0], np.column_stack([run.probabilities(rows)[:, 1], heights])


def _caption(name: str) -> str:
    # Long names often differ only at their end.
    return name if len(name) <= 16 else f"{name[:8]}…{name[-7:]}"


def class_map(run: Run, seed: int) -> dict[str, Any]:
    """A sample's dots by class, the dots of labelled rows, and captions for the largest classes."""
    kind, rows, ringed, places = _placed(run, seed)
    places = MARGIN + (SIDE - 2 * MARGIN) * places.astype(np.float64)
    codes, is_ringed = run.codes[rows], np.isin(rows, ringed)
    groups: list[dict[str, Any]] = []
    captions: list[Caption] = []
    for rank, code in enumerate(by_size(run)):
        if not (members := codes == code).any():
            continue
        name, dots, rings = str(run.classes[code]), _dots(places[members]), _dots(places[members & is_ringed])
        groups.append({"name": name, "rank": rank, "dots": dots, "given": rings})
        if rank < MAP_NAMES:
            text = _caption(name)
            reach = np.array([LETTER_WIDTH * len(text) + 10, LINE_HEIGHT]) / 2
            place = _densest(places[members]).clip(reach + MARGIN / 2, SIDE - reach).round()
            if not any((np.abs(place - other.place) < reach + other.reach).all() for other in captions):
                captions.append(Caption(text, place, reach))
    return {"kind": kind, "n_rows": len(rows), "groups": groups, "captions": captions}


def curve(values: Array) -> str:
    """The points of an SVG line through `values`, in a box 100 wide and high."""
    heights = (values - values.min()) / (np.ptp(values) or 1)
    steps = np.linspace(0, 100, len(values))
    return " ".join(f"{x:.1f},{98 - 96 * y:.1f}" for x, y in zip(steps, heights, strict=True))
