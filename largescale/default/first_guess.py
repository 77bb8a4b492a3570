"""The first guess, which assumes nothing of the classes' sizes. It sizes them, and starts self-training."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.default.anchors import Anchors
from largescale.default.class_prior import ClassPrior, chosen_by_class, estimated_prior
from largescale.default.evidence import RegressionEvidence
from largescale.default.labelled import LabelledNodes
from largescale.default.probabilities import softmax
from largescale.default.ridge import kernel_ridge, linear_ridge
from largescale.default.stacking import combine, fit_stack

#: The weights of label spreading, kernel ridge and linear ridge, before held-out labels adjust them.
USUAL = np.array([0.6, 0.7, 0.4])
#: Their weights where each row should count for one class: to size the classes, and to start self-training.
SIZING, STARTING = np.array([3.0, 3.0, 2.0]), np.array([2.0, 2.0, 0.0])


def first_evidence(anchors: Anchors, labels: LabelledNodes, shares: Array, max_iter: int) -> Array:
    """(3, anchors, classes), from label spreading on the label-free graph and the two ridge regressions."""
    regressions = (fit(anchors.features, anchors.variance, labels) for fit in (kernel_ridge, linear_ridge))
    spread = anchors.graph.log_spread(labels.targets(len(anchors)), max_iter)
    return np.stack([spread, *(RegressionEvidence(one, shares)(anchors.features) for one in regressions)])


def rough_classes(anchors: Anchors, labels: LabelledNodes, max_iter: int) -> Array:
    return combine(STARTING, first_evidence(anchors, labels, labels.shares, max_iter)).argmax(axis=1)


@dataclass(frozen=True)
class FirstGuess:
    """The `first_evidence` from all labels, and that for each label of `held` when it was held out."""

    evidence: Array
    held: LabelledNodes
    held_evidence: Array

    def class_prior(self, anchors: Anchors, labels: LabelledNodes) -> ClassPrior:
        if chosen_by_class(labels.counts):
            probabilities = softmax(combine(SIZING, self.evidence))
        else:
            # Labels that were not chosen by their class say how often a row with this evidence has each.
            stack = fit_stack(self.held_evidence, self.held.codes, labels.shares, USUAL)
            probabilities = stack.probabilities(self.evidence, labels.shares)
        return estimated_prior(anchors.mean(probabilities), labels)

    def starting_weights(self, labels: LabelledNodes, given_graph: bool) -> Array:
        """A given graph or the features beside it may be useless, so held-out labels weigh them."""
        if not given_graph:
            return STARTING
        weights = fit_stack(self.held_evidence, self.held.codes, labels.shares, USUAL).weights
        return weights * STARTING.sum() / weights.sum()
