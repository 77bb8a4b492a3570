"""The weights that stacking starts from, and that it keeps when there are too few labels to hold out.

They were fitted to public sets of each kind, and rounded.
"""

import numpy as np

from largescale.blocks import Array
from largescale.default import experts

#: Each expert's weight: on rows in clear clusters, on rows without them, and on tables of mixed units, where
#: classes tend to be the ends of one continuous cloud.
WEIGHTS = {
    experts.HARMONIC: (0.5, 0.05, 1.0),
    experts.CUT: (0.7, 0.1, 0.05),
    experts.QUADRATIC: (0.2, 0.2, 0.1),
    experts.LINEAR: (0.2, 1.0, 0.1),
    experts.KERNEL_RIDGE: (0.1, 0.3, 0.15),
    experts.RIDGE: (0.2, 0.3, 0.2),
    experts.FOREST: (0.3, 0.3, 0.6),
}
#: The weights of the experts on a given graph, if it has clear clusters; a tenth of them if it has none.
GIVEN_WEIGHTS = {experts.GIVEN_HARMONIC: 0.5, experts.GIVEN_CUT: 1.0}
#: The cohesion of a graph cut at which its clusters begin to count, and at which they count in full.
COHESIONS = 0.6, 0.9


def usual_weights(names: list[str], cohesion: dict[str, float], is_table: bool) -> Array:
    clear, given_clear = (
        np.interp(cohesion.get(name, 0), COHESIONS, (0, 1)) for name in (experts.CUT, experts.GIVEN_CUT)
    )
    kind = (0, 0, 1) if is_table else (clear, 1 - clear, 0)
    weights = {name: np.dot(kind, row) * (1 - 0.7 * given_clear) for name, row in WEIGHTS.items()}
    weights |= {name: weight * (0.1 + 0.9 * given_clear) for name, weight in GIVEN_WEIGHTS.items()}
    return np.array([weights[name] for name in names])
