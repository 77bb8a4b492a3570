"""What held-out labels say of the model, of the labels-only baseline, and of each label."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.default.anchors import Anchors
from largescale.default.class_prior import ClassPrior
from largescale.default.cross_validation import N_FOLDS
from largescale.default.estimate import HeldOut, Interval, estimate_accuracy
from largescale.default.evidence import RegressionEvidence
from largescale.default.labelled import LabelledNodes
from largescale.default.probabilities import softened, softmax
from largescale.default.ridge import kernel_ridge
from largescale.default.stacking import fit_stack

#: The share of labels that are taken to be wrong before any is checked.
MISLABELLED = 0.05
#: The share of rightly labelled rows that look wholly like another class. So no label is surely wrong.
LOOK_ALIKES = 0.01
#: The weight of kernel ridge as the only expert, before held-out labels adjust it.
BASELINE_WEIGHT = 1.5


@dataclass(frozen=True)
class HeldScores:
    """A model's log likelihoods of the classes for the `checked` labels, each when it was held out."""

    checked: Array
    scores: Array
    noise: float

    def accuracy(
        self, labels: LabelledNodes, prior: ClassPrior, at_random: Array, rows: Array, novelty: Array
    ) -> Interval:
        """Of rows that have these probabilities and this `novelty`."""
        codes = labels.codes[self.checked]
        delivered = softened(softmax(self.scores + np.log(prior.shares)), self.noise, prior.shares)
        weights = (prior.shares / prior.sampled)[codes]
        held = HeldOut(
            delivered.max(axis=1),
            delivered.argmax(axis=1) == codes,
            weights,
            at_random[self.checked],
            prior.in_doubt,
        )
        return estimate_accuracy(held, labels.counts, rows.max(axis=1), novelty)


def baseline(
    anchors: Anchors, labels: LabelledNodes, prior: ClassPrior, features: Array
) -> tuple[HeldScores, Array]:
    """Kernel ridge on the labelled rows alone: held-out scores, and probabilities for some `features`."""

    def evidence(known: LabelledNodes, rows: Array) -> Array:
        return RegressionEvidence(kernel_ridge(anchors.features, anchors.variance, known), labels.shares)(
            rows
        )

    folds = labels.folds(N_FOLDS)
    checked = folds >= 0
    held = np.empty((1, checked.sum(), labels.n_classes), np.float32)
    for fold in np.unique(folds[checked]):
        held[0, folds[checked] == fold] = evidence(
            labels.only(folds != fold), anchors.features[labels.nodes[folds == fold]]
        )
    stack = fit_stack(
        held, labels.codes[checked], labels.shares, np.array([BASELINE_WEIGHT]), with_offsets=False
    )
    # It knows no class prior but the labels' own shares.
    scores = stack.scores(held) + np.log(labels.shares / prior.shares, dtype=np.float32)
    return HeldScores(checked, scores, stack.noise), stack.probabilities(
        evidence(labels, features)[None], labels.shares
    )


def doubts(labels: LabelledNodes, prior: ClassPrior, *judges: HeldScores) -> tuple[Array, Array]:
    """The chance that each label is wrong, and its likeliest class, by the last judge that checked it."""
    doubt, alternative = np.zeros(len(labels), np.float32), labels.codes.copy()
    by_mistake = MISLABELLED / labels.n_classes
    for judge in judges:
        probabilities = softmax(judge.scores + np.log(prior.sampled))
        allowed = softened(probabilities, LOOK_ALIKES, prior.sampled)
        own = allowed[np.arange(len(allowed)), labels.codes[judge.checked]]
        doubt[judge.checked] = by_mistake / (by_mistake + (1 - MISLABELLED) * own)
        alternative[judge.checked] = probabilities.argmax(axis=1)
    return doubt, alternative
