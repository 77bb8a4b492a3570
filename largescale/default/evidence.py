"""An expert's evidence for a class is log P(class | row) − log P(class), up to a factor that stacking finds.

These records give it for any row, from the row's features.
"""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.default.forest import Forest
from largescale.default.probabilities import softmax
from largescale.default.ridge import KernelScores, LinearScores


def log_ratio(probabilities: Array, shares: Array, floor: float) -> Array:
    """The floor keeps any one expert from vetoing a class."""
    return np.log(probabilities + np.float32(floor)) - np.log(shares + floor, dtype=np.float32)


@dataclass(frozen=True)
class RegressionEvidence:
    """scale·(ŷ − shares), for a regression's estimates ŷ of zero-one targets."""

    regression: LinearScores | KernelScores
    shares: Array
    #: The slope of the log odds at one half.
    scale: float = 4.0

    def __call__(self, features: Array) -> Array:
        return np.float32(self.scale) * (self.regression(features) - self.shares.astype(np.float32))


@dataclass(frozen=True)
class DiscriminantEvidence:
    log_odds: LinearScores
    shares: Array
    floor: float

    def __call__(self, features: Array) -> Array:
        return log_ratio(softmax(self.log_odds(features)), self.shares, self.floor)


@dataclass(frozen=True)
class ForestEvidence:
    forest: Forest
    shares: Array
    floor: float

    def __call__(self, features: Array) -> Array:
        return log_ratio(self.forest(features), self.shares, self.floor)


Evidence = RegressionEvidence | DiscriminantEvidence | ForestEvidence | LinearScores
