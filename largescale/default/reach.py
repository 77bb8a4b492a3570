"""Where the labels reach, and from that the chance that no labelled row is like a given one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, softmax

from largescale.blocks import Array
from largescale.default.anchors import Anchors
from largescale.default.class_prior import chosen_by_class
from largescale.default.labelled import LabelledNodes
from largescale.graph.step import graph_step

#: Lazy steps from the labels, and then plain steps that average the logarithm of what arrived.
WALK_STEPS, AVERAGING_STEPS = 7, 3
#: Edge weights are raised to this power. Nearly ignoring them finds unknown classes best.
FLATTENING = 0.2
#: Added to what arrives, as a part of its mean, before the logarithm.
FLOOR = 1e-4
#: With the walk from all labels, these fill the sixteen columns that a step takes at once.
N_FOLDS = 15
#: The prior chance that some rows are unlike every label.
PRIOR = 0.2
#: The edge between known and unknown rows may lie at these quantiles of the reach, and be this soft.
QUANTILES, SOFTNESS = expit(np.linspace(-5, 3.5, 35)), (0.15, 0.3, 0.6)
#: Even unknown rows get a few labels that look like theirs: mistakes, and known rows that lie among them.
STRAY = 0.02
#: Rows beyond an edge may instead be known, and labelled more thinly than the others: by these factors, with
#: these prior chances.
THINLY = {0.3: 0.2, 0.14: 0.02}
#: Labels that were counted out class by class were hardly picked for where they lie, so those chances fall.
THINLY_BY_CLASS = 0.05
#: The reach of a part of the graph that holds no label lies below this, and its novelty is up to this.
ISLAND_REACH, ISLAND_NOVELTY = np.log(FLOOR) - 0.5, 0.8
#: The labels of a class are known rows, so an edge that leaves them less known than this is penalised.
LEAST_KNOWN = 0.6
#: Held-out labels reach each other, so two that lie together by chance are counted as two pieces of evidence.
#: This power on their likelihood makes up for that.
TEMPER = 0.75
CURVE_POINTS = 200


@dataclass(frozen=True)
class NoveltyCurve:
    """Novelty as a falling, piecewise linear function of the reach."""

    reach: Array
    novelty: Array

    def __call__(self, reach: Array) -> Array:
        return np.interp(reach, self.reach, self.novelty).astype(np.float32)


@dataclass(frozen=True)
class Reach:
    #: For each anchor.
    values: Array
    curve: NoveltyCurve
    #: For each anchor, the chance that it is a crowd of copies which the labels passed over.
    crowded: Array

    @property
    def novelty(self) -> Array:
        return np.maximum(self.curve(self.values), self.crowded)


def find_reach(anchors: Anchors, labels: LabelledNodes, guess: Array, crowded: Array) -> Reach:
    """`guess` holds a class for each anchor."""
    reach, folds = measure_reach(anchors, labels)
    held, others = labels.only(folds >= 0), np.setdiff1d(np.arange(len(anchors)), labels.nodes)
    held_reach = reach[held.nodes, 1 + folds[folds >= 0]]
    if not len(others):
        return Reach(reach[:, 0], NoveltyCurve(np.zeros(1), np.zeros(1)), crowded)
    # The held-out labels stand among the rows, so that none of their classes is empty.
    rows, masses = np.r_[reach[others, 0], held_reach], np.r_[anchors.masses[others], np.ones(len(held))]
    curve = fit_novelty(rows, np.r_[guess[others], held.codes], masses, held_reach, held)

    # An island of the graph is unknown however small, as far as labels lie on islands less often than rows.
    cut_off = np.average(rows <= ISLAND_REACH, weights=masses)
    expected = np.mean(held_reach <= ISLAND_REACH) if len(held) and anchors.has_features else 0
    islands = (curve.reach <= ISLAND_REACH) * ISLAND_NOVELTY * (1 - expected / max(cut_off, 1e-9))
    return Reach(reach[:, 0], replace(curve, novelty=np.maximum(curve.novelty, islands)), crowded)


def measure_reach(anchors: Anchors, labels: LabelledNodes) -> tuple[Array, Array]:
    """log of what lazy walks from the labels bring to each anchor, and each label's fold.

    The first column is for all labels, and each other one leaves out a fold.
    """
    flat = anchors.weights - sparse.diags_array(anchors.weights.diagonal())
    flat.eliminate_zeros()
    flat.data **= np.float32(FLATTENING)
    degrees, folds = flat.sum(axis=1), labels.folds(N_FOLDS)
    factors, alone = 1 / np.where(degrees > 0, degrees, 1), degrees == 0
    arrived: Array = np.zeros((len(anchors), 1 + N_FOLDS), np.float32)
    kept = np.c_[np.ones(len(labels), bool), folds[:, None] != np.arange(N_FOLDS)]
    np.add.at(arrived, labels.nodes, kept.astype(np.float32))
    arrived *= len(anchors) / arrived.sum(axis=0)
    for _ in range(WALK_STEPS):
        arrived = graph_step(flat, arrived, factors) / np.where(alone, 1, 2).astype(np.float32)[:, None]
    reach = np.log(arrived + np.float32(FLOOR))
    for _ in range(AVERAGING_STEPS):
        reach = graph_step(flat, reach, factors) - reach * ~alone[:, None]
    parts = connected_components(flat, directed=False)[1]
    labelled_parts = np.zeros((parts.max() + 1, 1 + N_FOLDS), bool)
    np.logical_or.at(labelled_parts, parts[labels.nodes], kept)
    return np.where(labelled_parts[parts], reach, np.float32(np.log(FLOOR) - 1)), folds


def fit_novelty(
    reach: Array, codes: Array, masses: Array, held_reach: Array, held: LabelledNodes
) -> NoveltyCurve:
    """From the reach of rows of these classes and masses, and that of the labels when they are `held` out.

    A row is known with chance w = σ((reach − edge) / softness). A label of class y is drawn from the known
    rows of y, so its likelihood is w(label) / the mean of w over y. Novelty is the posterior mean of 1 − w.
    """
    grid = np.linspace(reach.min(), reach.max() + 1e-3, CURVE_POINTS)

    def nearest(values: Array) -> Array:
        return np.rint(np.interp(values, grid, np.arange(len(grid)))).astype(np.intp)

    histograms = np.full((len(grid), held.n_classes), 1e-12)
    np.add.at(histograms, (nearest(reach), codes), masses)
    overall = histograms.sum(axis=1) / histograms.sum()
    histograms /= histograms.sum(axis=0)
    # An edge may also lie in a gap, such as that between the rows that nothing reaches and all others.
    edges = np.r_[
        np.quantile(reach, QUANTILES), np.linspace(grid[0], np.quantile(reach, QUANTILES[-1]), 9)[1:]
    ]
    steps = np.concatenate([expit((grid - edges[:, None]) / width) for width in SOFTNESS])
    # The hypotheses: an edge of the unknown rows, an edge of thinly labelled ones, and no edge.
    drawn = np.concatenate(
        [*(floor + (1 - floor) * steps for floor in (STRAY, *THINLY)), np.ones((1, len(grid)))]
    )
    known = np.r_[steps, np.ones((len(steps) * len(THINLY) + 1, len(grid)))]
    labelled = np.zeros(histograms.shape)
    np.add.at(labelled, (nearest(held_reach), held.codes), 1)
    known_labels = np.clip(known @ labelled / np.maximum(held.counts, 1) / LEAST_KNOWN, STRAY, 1)
    evidence = (
        np.log(drawn) @ labelled.sum(axis=1) + np.log(known_labels / (drawn @ histograms)) @ held.counts
    )
    # A small unknown share is likelier than a large one.
    prior = (steps @ overall) ** 2
    thinly = np.array(list(THINLY.values())) * (THINLY_BY_CLASS if chosen_by_class(held.counts) else 1)
    prior = np.outer([PRIOR, *thinly], prior / prior.sum()).ravel()
    prior = np.r_[prior, 1 - prior.sum()] + 1e-300
    novelty = 1 - softmax(TEMPER * evidence + np.log(prior)) @ known
    return NoveltyCurve(grid, novelty)
