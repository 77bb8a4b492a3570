"""What the report's figures show, gathered from a run in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from largescale.base.labelling import GIVEN, UNREACHED
from largescale.base.rounds import Round
from largescale.blocks import Array, sample_rows, square_norms
from largescale.review.layout import lay_out
from largescale.review.run import Run
from largescale.store.lazy import LazyArray

MAP_ROWS, MAP_LABELS = 2000, 100
#: Of more classes than this only the largest are mapped, so that each has enough dots to be seen.
MAP_CLASSES = 80
#: The map's measures, in its own units: its side and margin, and the type for few and for many classes.
SIDE, MARGIN, LARGE_TYPE, SMALL_TYPE = 1000, 40, 32, 21
FEW_CLASSES, MAP_NAMES = 12, 40
#: A bold letter's width and a line's height, for type of size 1.
LETTER = np.array([0.68, 1.3])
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


def _mapped_rows(run: Run, seed: int) -> Array:
    """A sample of the largest classes. By probabilities, the place of a labelled row says nothing."""
    largest = by_size(run)[:MAP_CLASSES]
    size = round(MAP_ROWS * run.n_rows / run.labelling.sizes[largest].sum())
    rows = sample_rows(run.n_rows, size, seed)
    if run.training.features is None and len(unlabelled := run.some_unlabelled(size, seed)) > 1:
        rows = unlabelled
    kept = rows[np.isin(run.codes[rows], largest)]
    return kept if len(kept) > 1 else rows[:MAP_ROWS]


def _placed(run: Run, rows: Array, seed: int) -> tuple[str, Array]:
    """The kind of map, and the rows' places in the unit square."""
    if run.training.features is not None:
        return "features", lay_out(run.points(rows, seed), seed)
    if len(run.classes) > 2:
        return "probabilities", lay_out(run.points(rows, seed), seed)
    heights = np.random.default_rng(seed).random(len(rows))
    return "strip", np.column_stack([run.probabilities(rows)[:, 1], heights])


def _captions(named: list[tuple[str, Array]], type_size: int) -> list[Caption]:
    """Each name where its dots are densest, unless an earlier one is in the way."""
    captions: list[Caption] = []
    for name, places in named:
        # Long names often differ only at their end.
        text = name if len(name) <= 18 else f"{name[:9]}…{name[-8:]}"
        reach = type_size * LETTER * (len(text) + 1, 1) / 2
        place = _densest(places).clip(reach + MARGIN / 2, SIDE - reach).round()
        if not any((np.abs(place - other.place) < reach + other.reach).all() for other in captions):
            captions.append(Caption(text, place, reach))
    return captions[:MAP_NAMES]


def class_map(run: Run, unreached_groups: list[Array], seed: int) -> dict[str, Any]:
    """A sample's dots by class, those of labelled and of unreached rows, and captions."""
    mapped, ringed = by_size(run)[:MAP_CLASSES], run.labels.rows[:0]
    if run.training.features is not None:
        ringed = run.labels.rows[np.isin(run.labels.codes, mapped)]
        ringed = ringed[sample_rows(len(ringed), MAP_LABELS, seed)]
    rows = np.unique(np.concatenate([_mapped_rows(run, seed), ringed, *unreached_groups]))
    kind, places = _placed(run, rows, seed)
    places = MARGIN + (SIDE - 2 * MARGIN) * places.astype(np.float64)
    codes, is_ringed = run.codes[rows], np.isin(rows, ringed)
    unreached = LazyArray(run.labelling.source)[rows] == UNREACHED
    named = [(f"Group {i}", places[np.isin(rows, group)]) for i, group in enumerate(unreached_groups, 1)]
    groups = []
    for rank, code in enumerate(mapped):
        if (members := (codes == code) & ~unreached).any():
            name, rings = str(run.classes[code]), _dots(places[members & is_ringed])
            groups.append({"name": name, "rank": rank, "dots": _dots(places[members]), "given": rings})
            named.append((name, places[members]))
    type_size = LARGE_TYPE if len(named) <= FEW_CLASSES else SMALL_TYPE
    return {
        "kind": kind,
        "n_rows": len(rows),
        "n_classes": len(mapped),
        "groups": groups,
        "unreached": _dots(places[unreached]),
        "captions": _captions(named, type_size),
        "type_size": type_size,
    }


def rounds_plot(rounds: list[Round]) -> dict[str, str]:
    """The points of SVG shapes in a box 100 wide and high: round by round, from 0% at the foot to 100%."""
    steps = np.linspace(0, 100, len(rounds))

    def points(shares: list[float | None]) -> list[str]:
        pairs = zip(steps, shares, strict=True)
        return [f"{x:.1f},{100 - 100 * share:.1f}" for x, share in pairs if share is not None]

    intervals = [each.estimated_accuracy or (None, None, None) for each in rounds]
    estimate, low, high = (points(list(shares)) for shares in zip(*intervals, strict=True))
    shapes = {"estimate": estimate, "band": low + high[::-1], "changed": points([r.changed for r in rounds])}
    return {name: " ".join(shape) for name, shape in shapes.items()}


def curve(values: Array) -> str:
    """The points of an SVG line through `values`, in a box 100 wide and high."""
    heights = (values - values.min()) / (np.ptp(values) or 1)
    steps = np.linspace(0, 100, len(values))
    return " ".join(f"{x:.1f},{98 - 96 * y:.1f}" for x, y in zip(steps, heights, strict=True))
