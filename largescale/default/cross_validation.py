"""Cross-validation of everything that depends on the labels, the learned metric and its graph included."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.default.anchors import Anchors, LinkedRows
from largescale.default.class_prior import ClassPrior, given_prior
from largescale.default.evidence import ForestEvidence, log_ratio
from largescale.default.experts import FOREST, Lesson, Opinions, ask_experts
from largescale.default.first_guess import FirstGuess, first_evidence
from largescale.default.forest import grow_forest
from largescale.default.labelled import LabelledNodes
from largescale.default.stacking import combine
from largescale.linalg.threads import parallel_map

N_FOLDS = 4
#: Folds with up to this many scores run side by side. Larger ones take turns, which bounds the memory.
PARALLEL_SCORES = 600_000
#: Such large folds are run only until this many labels are checked: plenty to stack and to estimate.
ENOUGH_LABELS = 700
#: Stands for the fit that holds nothing out.
NO_FOLD = N_FOLDS
#: Under the logarithm of the forest's votes, which are coarse.
FOREST_FLOOR = 0.05


@dataclass(frozen=True)
class FitSettings:
    class_prior: Array | None
    given_graph: bool
    #: For a table of mixed units, the principal axes, which lead back to its columns.
    table_axes: Array | None
    #: Bounds each solve on the graph.
    max_iter: int
    seed: int


@dataclass(frozen=True)
class CheckedExperts:
    prior: ClassPrior
    #: From all the labels.
    opinions: Opinions
    #: Which labels were held out, each once.
    checked: Array
    #: (experts, checked labels, classes), as it is handed down to any row.
    evidence: Array


def runs_side_by_side(n_anchors: int, n_classes: int) -> bool:
    # The work on each anchor that does not grow with the classes is about that of 32.
    return n_anchors * max(n_classes, 32) <= PARALLEL_SCORES


def cross_validate(
    anchors: Anchors, labels: LabelledNodes, labelled: LinkedRows, settings: FitSettings
) -> CheckedExperts:
    folds, small = labels.folds(N_FOLDS), runs_side_by_side(len(anchors), labels.n_classes)
    if not small:
        folds[folds >= np.ceil(N_FOLDS * ENOUGH_LABELS / len(labels))] = -1
    checked, numbers = folds >= 0, [NO_FOLD, *np.unique(folds[folds >= 0]).tolist()]

    def each_fold(function: Callable[[int], Any]) -> dict[int, Any]:
        return dict(zip(numbers, (parallel_map if small else map)(function, numbers), strict=True))

    def held_out(n_experts: int, of_fold: Callable[[int], Array]) -> Array:
        joined = np.empty((n_experts, checked.sum(), labels.n_classes), np.float32)
        for fold in numbers[1:]:
            joined[:, folds[checked] == fold] = of_fold(fold)
        return joined

    def guess_first(fold: int) -> Array:
        return first_evidence(anchors, labels.only(folds != fold), labels.shares, settings.max_iter).astype(
            np.float16
        )

    firsts = each_fold(guess_first)
    held_firsts = held_out(3, lambda fold: firsts[fold][:, labels.nodes[folds == fold]])
    guess = FirstGuess(firsts[NO_FOLD].astype(np.float32), labels.only(checked), held_firsts)
    prior = (
        guess.class_prior(anchors, labels)
        if settings.class_prior is None
        else given_prior(settings.class_prior, labels)
    )
    starting = guess.starting_weights(labels, settings.given_graph)
    del guess

    def ask(fold: int) -> Opinions | Array:
        lesson = Lesson(anchors, labels.only(folds != fold), prior, settings.max_iter)
        start = combine(starting, firsts.pop(fold).astype(np.float32))
        opinions = ask_experts(lesson, start, settings.given_graph, settings.seed)
        return opinions if fold == NO_FOLD else opinions.on(labelled.only(folds == fold))

    answers = each_fold(ask)
    opinions = answers[NO_FOLD]
    evidence = held_out(len(opinions.names), answers.__getitem__)
    if settings.table_axes is not None:
        # The forest needs no folds: each label is held out of a third of its trees.
        forest, votes = grow_forest(
            labelled.features, labels.codes, labels.n_classes, settings.table_axes, settings.seed
        )
        expert = ForestEvidence(forest, prior.sampled, FOREST_FLOOR)
        opinions = replace(opinions, of_features={**opinions.of_features, FOREST: expert})
        evidence = np.concatenate([evidence, log_ratio(votes[checked], expert.shares, expert.floor)[None]])
    return CheckedExperts(prior, opinions, checked, evidence)
