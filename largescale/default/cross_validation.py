"""Cross-validation of everything that depends on the labels, the learned metric and its graph included."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.default.anchors import Anchors, LinkedRows
from largescale.default.class_prior import ClassPrior, given_prior
from largescale.default.experts import Lesson, Opinions, ask_experts
from largescale.default.first_guess import KERNEL, FirstGuess, first_evidence
from largescale.default.labelled import LabelledNodes
from largescale.default.stacking import combine
from largescale.linalg.threads import parallel_map

N_FOLDS = 4
#: Folds with up to this many scores run side by side. Larger ones take turns, which bounds the memory.
PARALLEL_SCORES = 600_000
#: Stands for the fit that holds nothing out.
NO_FOLD = N_FOLDS


@dataclass(frozen=True)
class CheckedExperts:
    prior: ClassPrior
    #: From all the labels.
    opinions: Opinions
    #: Each label's fold, or -1 if it could not be held out. The arrays below are for the others.
    folds: Array
    #: (experts, labels, classes), as it is handed down to any row.
    evidence: Array
    #: (1, labels, classes), from kernel ridge on the other labels alone.
    baseline_evidence: Array


def cross_validate(
    anchors: Anchors,
    labels: LabelledNodes,
    labelled: LinkedRows,
    class_prior: Array | None,
    given_graph: bool,
    max_iter: int,
    seed: int,
) -> CheckedExperts:
    folds = labels.folds(N_FOLDS)
    checked, numbers = folds >= 0, [NO_FOLD, *np.unique(folds[folds >= 0]).tolist()]
    small = len(anchors) * max(labels.n_classes, 32) <= PARALLEL_SCORES

    def each_fold(function: Callable[[int], Any]) -> dict[int, Any]:
        return dict(zip(numbers, (parallel_map if small else map)(function, numbers), strict=True))

    def held_out(n_experts: int, of_fold: Callable[[int], Array]) -> Array:
        joined = np.empty((n_experts, checked.sum(), labels.n_classes), np.float32)
        for fold in numbers[1:]:
            joined[:, folds[checked] == fold] = of_fold(fold)
        return joined

    firsts = each_fold(
        lambda fold: first_evidence(anchors, labels.only(folds != fold), labels.shares, max_iter).astype(
            np.float16
        )
    )
    held_firsts = held_out(3, lambda fold: firsts[fold][:, labels.nodes[folds == fold]])
    guess = FirstGuess(firsts[NO_FOLD].astype(np.float32), labels.only(checked), held_firsts)
    prior = guess.class_prior(anchors, labels) if class_prior is None else given_prior(class_prior, labels)
    starting = guess.starting_weights(labels, given_graph)
    del guess

    def ask(fold: int) -> Opinions | Array:
        lesson = Lesson(anchors, labels.only(folds != fold), prior, max_iter)
        opinions = ask_experts(
            lesson, combine(starting, firsts.pop(fold).astype(np.float32)), given_graph, seed
        )
        return opinions if fold == NO_FOLD else opinions.on(labelled.only(folds == fold))

    answers = each_fold(ask)
    evidence = held_out(len(answers[NO_FOLD].names), answers.__getitem__)
    return CheckedExperts(prior, answers[NO_FOLD], folds, evidence, held_firsts[[KERNEL]])
