"""The weights that stacking starts from, and that it keeps when there are too few labels to hold out.

They were fitted to public sets of each kind, and rounded.
"""

import numpy as np

from largescale.blocks import Array
from largescale.default import experts

#: Each expert's weight on four kinds of data:
#:   gaps      clusters that no linear rule can follow, such as handwriting
#:   clusters  clusters that a linear rule follows about as well, such as topics
#:   diffuse   classes that the graph hardly parts
#:   table     columns in mixed units, whose classes tend to be the ends of one cloud
WEIGHTS = {
    experts.HARMONIC: (0.4, 0.3, 0.05, 0.7),
    experts.CUT: (3.0, 0.4, 0.2, 0.05),
    experts.QUADRATIC: (0.1, 0.3, 0.2, 0.1),
    experts.LINEAR: (0.03, 0.5, 1.2, 0.08),
    experts.KERNEL_RIDGE: (0.1, 0.1, 0.2, 0.35),
    experts.RIDGE: (0.1, 0.2, 0.4, 0.3),
    experts.FOREST: (0, 0, 0, 0.65),
}
#: The weights of the experts on a given graph that has clusters, and what the others then keep of theirs.
GIVEN_WEIGHTS, KEPT_BESIDE_GIVEN = {experts.GIVEN_HARMONIC: 0.4, experts.GIVEN_CUT: 1.2}, 0.3
#: What the experts on a given graph keep of their weights if it has no clusters.
KEPT_WITHOUT_CLUSTERS = 0.1
#: The leakage of a graph cut up to which it has clusters in full, and from which it has none.
CLUSTER_LEAKAGE = 0.1, 0.35
#: How many times more the linear discriminant leaks where gaps begin to count, and where they do in full.
GAP_RATIO = 1.6, 2.3
#: Leakages below this are alike: next to none.
NO_LEAKAGE = 0.005
#: Experts are as sure from few labels as from many, so with this many per class they get half their weight.
HALF_TRUSTED = 1.5


def usual_weights(
    names: list[str], leakage: dict[str, float], is_table: bool, labels_per_class: float
) -> Array:
    cut, linear, given_cut = (
        leakage.get(name, 1) for name in (experts.CUT, experts.LINEAR, experts.GIVEN_CUT)
    )
    clustered, given = np.interp([cut, given_cut], CLUSTER_LEAKAGE, (1, 0))
    gaps = clustered * np.interp((linear + NO_LEAKAGE) / (cut + NO_LEAKAGE), GAP_RATIO, (0, 1))
    kind = (0, 0, 0, 1) if is_table else (gaps, (1 - gaps) * clustered, (1 - gaps) * (1 - clustered), 0)
    weights = {
        name: np.dot(kind, row) * np.interp(given, (0, 1), (1, KEPT_BESIDE_GIVEN))
        for name, row in WEIGHTS.items()
    }
    weights |= {
        name: weight * np.interp(given, (0, 1), (KEPT_WITHOUT_CLUSTERS, 1))
        for name, weight in GIVEN_WEIGHTS.items()
    }
    return np.array([weights[name] for name in names]) * labels_per_class / (labels_per_class + HALF_TRUSTED)
