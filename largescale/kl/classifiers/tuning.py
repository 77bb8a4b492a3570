"""Every number that steers a query's fit. A model stores them, so new defaults never change its answers."""

from dataclasses import dataclass

import numpy as np

#: Nine rounds from a penalty that admits only broad changes, such as lighting, and one without.
FALLING_ALPHAS = (*np.geomspace(1, 0.01, 9).tolist(), 0.0)


@dataclass(frozen=True)
class Tuning:
    #: None chooses one for each query.
    alpha: float | None = None
    gamma: float | None = None
    #: The least automatic γ, over the dictionary's noise per feature.
    floor: float = 0.5
    tol: float = 1e-2
    max_iter: int = 8

    # The descent.
    #: CG steps in a round. The weights are about to change, so an exact solve would be wasted.
    steps: int = 3
    #: The γ that the descent keeps, over the median square residual.
    width: float = 0.6
    #: The class fits' γ, over the median square residual of the best class.
    class_width: float = 0.7
    #: What the automatic α gains for each unit of noise that is left in a query.
    shrinkage: float = 0.2

    # The paths from the two starts: the least α of each round, and γ over the median square residual.
    mean_alphas: tuple[float, ...] = FALLING_ALPHAS
    mean_width: float = 1.0
    atom_alphas: tuple[float, ...] = (0.0, 0.0, 0.0)
    atom_width: float = 0.7
    #: Multiplies the automatic α. β on one atom has a far larger norm than β spread over many, and the full α
    #: would drive it away.
    atom_relief: float = 0.25
    #: The mean atom starts at most this many times as long as the query, which may be nearly blank.
    most_level: float = 4.0

    # Matching a query with single atoms.
    #: Damage changes a query's length, so the search for its gain starts from each of these.
    gains: tuple[float, ...] = (0.6, 1.0, 1.6)
    gain_refits: int = 3
    #: Features agree when they differ by less than about this many times the dictionary's noise, in squares.
    match_tolerance: float = 2.0
    #: A free gain can match a flat occluder to any flat part of an atom, so an atom that matches at its own
    #: brightness has its agreement multiplied by this.
    same_level_advantage: float = 1.2
    #: The share of features in which an atom must agree with a query to be tried as a start: in itself, and
    #: over the share in which all atoms together do. An atom with less was chosen by noise or by lighting.
    least_agreement: float = 0.235
    least_relative_agreement: float = 0.7
    #: The start from one atom wins if it gathers β in one class this many times better than the other. The
    #: lower objective is no guide, for the fit that draws the occluder too often has it.
    winning_concentration: float = 1.4

    @property
    def rounds(self) -> int:
        return 0 if self.gamma == np.inf else self.max_iter
