"""How large each class is, and probabilities that respect those sizes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, expit

from largescale.blocks import Array
from largescale.default.labelled import LabelledNodes
from largescale.default.probabilities import normalised, odds

#: How hard known shares are enforced. Below 1, strong evidence can leave a class off its share.
FIRM = 0.8
#: The same for shares that are only estimated.
LOOSE = 0.15
SINKHORN_ROUNDS = 10
#: The variance of the log of a share that is estimated from n labels per class is about this over n.
NOISE_BY_CLASS, NOISE_AT_RANDOM = 0.3, 0.6
#: The variance of the log shares of classes that are not even.
UNEVEN_VARIANCE = 0.5
#: The log odds that two classes are uneven. They fall with more classes, which are often even by design.
PRIOR_ODDS = 1.0
#: No class is taken to be smaller than this part of an even share.
LEAST_SHARE = 0.02
EM_ROUNDS = 4


@dataclass(frozen=True)
class ClassPrior:
    shares: Array
    #: From 0, where the shares are just a prior, to 1, where the classes' sizes are made to match them.
    firmness: float
    #: The shares that the labels were drawn with, apart from any preference for some rows over others.
    sampled: Array
    #: Whether the shares were estimated with no help from the labels' numbers.
    in_doubt: bool = False

    def factors(self, likelihoods: Array, masses: Array) -> Array:
        """Damped Sinkhorn scaling: f = shares·t^(−firmness), where tₖ = Σᵢ massᵢ·Lᵢₖ / (Lᵢ·f)."""
        factors = shares = self.shares.astype(np.float32)
        for _ in range(SINKHORN_ROUNDS):
            totals = (masses / (likelihoods @ factors)) @ likelihoods
            factors = shares * (totals / totals.min()) ** np.float32(-self.firmness)
            factors /= factors.max()
        return factors

    def posterior(self, scores: Array, masses: Array) -> Array:
        """Probabilities from log likelihoods."""
        likelihoods = odds(scores)
        likelihoods *= self.factors(likelihoods, masses)
        return normalised(likelihoods)


def chosen_by_class(counts: Array) -> bool:
    """Whether someone took as many labels from each class, in which case their numbers say nothing."""
    return bool(np.mean(counts == counts.max()) > 0.5)


def given_prior(shares: Array, labels: LabelledNodes) -> ClassPrior:
    return ClassPrior(shares, FIRM, labels.shares if chosen_by_class(labels.counts) else shares)


def estimated_prior(found: Array, labels: LabelledNodes, trust: float = 1) -> ClassPrior:
    """Even shares, or the shares that a first guess `found`, as far as those differ by more than noise.

    With g the centred log shares, the two hypotheses are g ~ N(0, noise) and g ~ N(0, noise + uneven).
    """
    by_class, counts, c = chosen_by_class(labels.counts), labels.counts, labels.n_classes
    gaps = np.log(found + LEAST_SHARE / c)
    gaps -= gaps.mean()
    noise = (NOISE_BY_CLASS if by_class else NOISE_AT_RANDOM) / counts.mean()
    signal = UNEVEN_VARIANCE / (UNEVEN_VARIANCE + noise)
    log_bayes_factor = (gaps @ gaps / noise * signal + (c - 1) * np.log(1 - signal)) / 2
    uneven = trust * expit(log_bayes_factor + PRIOR_ODDS - np.log(c - 1))
    shares = np.exp(uneven * gaps)
    shares /= shares.sum()
    return ClassPrior(shares, FIRM + uneven * (LOOSE - FIRM), labels.shares if by_class else shares, by_class)


def refined_prior(
    prior: ClassPrior, scores: Array, masses: Array, labels: LabelledNodes, right: Array
) -> ClassPrior:
    """Where the labels' numbers say nothing, estimate the shares again from the stack's calibrated `scores`.

    Each round of EM sets them to the rows' mean posterior. More rounds would magnify the stack's bias.
    They count as far as the held-out labels that were `right` show that the stack beats guessing.
    """
    if not chosen_by_class(labels.counts):
        return prior
    likelihoods, shares = odds(scores), prior.shares.astype(np.float32)
    for _ in range(EM_ROUNDS):
        shares = shares * ((masses / (likelihoods @ shares)) @ likelihoods) / masses.sum()
    no_better = betainc(right.sum() + 1, (~right).sum() + 0.5, 1 / labels.n_classes)
    return estimated_prior(shares.astype(np.float64), labels, max(1 - 2 * no_better, 0))
