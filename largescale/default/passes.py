"""The default model's passes over the rows: reading the labelled ones, and handing the scores down to all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.base.labelling import Labelling, Top, labelling_needs
from largescale.blocks import Array
from largescale.default.anchors import LinkedRows
from largescale.default.cross_validation import FitSettings, runs_side_by_side
from largescale.default.fit import AnchorFit, fit_anchors
from largescale.default.predictor import HandDown
from largescale.default.ridge import LANDMARKS
from largescale.engine.dataset import Dataset
from largescale.engine.plan import Needs
from largescale.engine.stage import Results, Stage
from largescale.graph.hierarchy import SAMPLE_ROWS, Hierarchy
from largescale.io.labels import Labels
from largescale.linalg.projection import searchable
from largescale.neighbours.lists import list_matrix

#: The top level has this many groups, doubled until there are so many for each class and for each label.
#: Fewer groups lose accuracy. With doublings, a refit on more labels seldom needs new groups.
LEAST_GROUPS, GROUPS_PER_CLASS, GROUPS_PER_LABEL = 5000, 100, 2
#: A graph of weights need not follow the features, so the experts that see each row's features make up less.
GIVEN_GRAPH_GROUPS = 40_000
#: Up to this many rows, merging them would save little.
UNMERGED_ROWS = 15_000
#: Time and memory grow with groups times classes.
MOST_SCORES = 10_000_000


@dataclass(frozen=True)
class TopLevel:
    """What a run keeps of the default model's anchors, to suggest rows and to explain labels."""

    hierarchy: Hierarchy
    hand_down: HandDown
    #: The labelled rows' links to the groups.
    labelled: LinkedRows


def top_size(n_rows: int, labels: Labels, max_anchors: int, given_weights: bool) -> int:
    c = len(labels.classes)
    wanted = max(
        GROUPS_PER_CLASS * c, GROUPS_PER_LABEL * len(labels.rows), GIVEN_GRAPH_GROUPS * given_weights
    )
    size = LEAST_GROUPS << max(int(np.ceil(np.log2(wanted / LEAST_GROUPS))), 0)
    size = n_rows if n_rows <= max(UNMERGED_ROWS, 1.5 * size) else size
    return max(min(size, max_anchors, MOST_SCORES // c), 2)


def anchor_bytes(features: Dataset, n_groups: int, labels: Labels) -> float:
    """The peak of the fit in memory."""
    (m, width), n, c = features.shape, len(labels.rows), len(labels.classes)
    anchors = n_groups + n * (n_groups < m)
    at_once = 2 if runs_side_by_side(anchors, c) else 1
    per_anchor = 8 * width + 1000 + 42 * c + at_once * (1600 + 6 * width + 60 * c)
    kernel_ridge = 120 * min(n, LANDMARKS) ** 2
    return (
        anchors * per_anchor + n * (8 * width + 80 * c) + kernel_ridge + min(m, SAMPLE_ROWS) * 8 * width + 3e7
    )


def predictor_bytes(n_anchors: int) -> float:
    return 1200 * n_anchors + 4e7


def label_needs(features: Dataset, n_groups: int, labels: Labels) -> Needs:
    fitting, own = anchor_bytes(features, n_groups, labels), labelling_needs(features, len(labels.classes))
    held = predictor_bytes(n_groups + len(labels.rows))
    return Needs(max(fitting, own.task + held), driver=held, stored=own.stored + 4 * features.shape[0])


def label_all(
    stage: Stage, features: Dataset, hierarchy: Hierarchy, labels: Labels, settings: FitSettings
) -> tuple[AnchorFit, TopLevel, Labelling]:
    n_groups, shared = len(hierarchy.top.sizes), stage.share(labels)
    links = hierarchy.groups, hierarchy.shares
    taken = features.map(
        stage, "Reading labelled rows", _labelled_part, shared, *links, per_row=60, holding=labels.rows
    )
    arguments: tuple[Any, ...] = stage.share(hierarchy), taken, shared, settings
    fit, labelled = stage.call(
        "Learning from the labels", _fit, *arguments, memory=anchor_bytes(features, n_groups, labels)
    ).get()

    labelling = Labelling.start(stage, features, len(labels.classes), with_novelty=True)
    extra = (
        labelling_needs(features, len(labels.classes)).task - features.read_bytes + predictor_bytes(n_groups)
    )
    arguments = stage.share(fit.hand_down), shared, *links, n_groups, labelling
    written = features.map(stage, "Labelling rows", _label_block, *arguments, extra=extra)
    return fit, TopLevel(hierarchy, fit.hand_down, labelled), labelling.finished(written)


def linked_rows(features: Array, groups: Array, shares: Array, n_groups: int) -> LinkedRows:
    """From the columns as they are stored."""
    weights = searchable(shares)
    return LinkedRows(
        searchable(features),
        list_matrix(groups.astype(np.int32), weights / weights.sum(axis=1, keepdims=True), n_groups),
    )


def _labelled_part(start: int, block: Array, labels: Labels, *links: Any) -> list[Array]:
    rows = labels.within(start, start + len(block))[0]
    return [block[rows], *(column.read(start, start + len(block))[rows] for column in links)]


def _fit(
    hierarchy: Hierarchy, taken: Results, labels: Labels, settings: FitSettings
) -> tuple[AnchorFit, LinkedRows]:
    n_groups, sample = len(hierarchy.top.sizes), hierarchy.sample
    features, groups, shares = map(np.concatenate, zip(*taken, strict=True))
    labelled = linked_rows(features, groups, shares, n_groups)
    unlabelled = np.flatnonzero(~np.isin(sample.rows[: sample.n_random], labels.rows))
    others = linked_rows(
        sample.features[unlabelled], sample.groups[unlabelled], sample.shares[unlabelled], n_groups
    )
    return fit_anchors(
        hierarchy.top, labelled, labels.codes, np.isin(labels.rows, labels.drawn), others, settings
    ), labelled


def _label_block(
    start: int,
    block: Array,
    hand_down: HandDown,
    labels: Labels,
    groups: Any,
    shares: Any,
    n_groups: int,
    out: Labelling,
) -> Any:
    links = groups.read(start, start + len(block)), shares.read(start, start + len(block))
    novelty = np.empty(len(block), np.float32)

    def probabilities(part: slice) -> Array:
        found, novelty[part] = hand_down(linked_rows(block[part], links[0][part], links[1][part], n_groups))
        return found

    top = Top.of(probabilities, len(block), len(out.sizes), out.classes.shape[1])
    return out.write(start, top, labels, None, novelty)
