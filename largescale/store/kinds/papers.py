"""The records of the retargeted and the KL-weighted models."""

import numpy as np

from largescale.store.kinds.upgrade import Fields, Upgrade, becomes

CLASSES = {
    "linear-predictor": "retargeted.predictor:LinearPredictor",
    "feature-map": "retargeted.predictor:FeatureMap",
    "graph-kernel": "retargeted.graph_kernel:GraphKernel",
    "graph-kernel-predictor": "retargeted.graph_kernel:GraphKernelPredictor",
    "nystrom": "linalg.nystrom:Nystrom",
    "residual-classifier": "kl.classifiers.decision:ResidualClassifier",
    "kl-dictionary": "kl.classifiers.dictionary:Dictionary",
    "kl-tuning": "kl.classifiers.tuning:Tuning",
    "robust-line": "kl.regressor.moments:Line",
}

# Format 1 had these values built in. They are spelt out here, apart from today's, which may be retuned.
_TUNING = {
    "steps": 3,
    "width": 0.6,
    "class_width": 0.7,
    "shrinkage": 0.2,
    "most_level": 4.0,
    "mean_alphas": (*np.geomspace(1, 0.01, 9).tolist(), 0.0),
    "mean_width": 1.0,
    "atom_alphas": (0.0, 0.0, 0.0),
    "atom_width": 0.7,
    "atom_relief": 0.25,
    "gains": (0.6, 1.0, 1.6),
    "gain_refits": 3,
    "match_tolerance": 2.0,
    "same_level_advantage": 1.2,
    "least_agreement": 0.235,
    "least_relative_agreement": 0.7,
    "winning_concentration": 1.4,
}


def _linear_predictor(fields: Fields) -> tuple[str, Fields]:
    return "linear-predictor", fields | {"sharpness": float(np.log(19 * (len(fields["intercept"]) - 1)))}


def _dictionary(fields: Fields) -> tuple[str, Fields]:
    prior = fields["prior"]
    probe = np.flatnonzero(prior)
    alpha = fields["noise"] * (0.5 + 2.5 * min(1, len(fields["atoms"]) / len(probe)))
    if len(probe) > 2048 or np.ptp(prior[probe]):
        mass = np.cumsum(prior, dtype=np.float64)
        probe = np.searchsorted(mass, np.sort(np.arange(1, 2049) * (np.sqrt(5) - 1) / 2 % 1) * mass[-1])
    return "kl-dictionary", fields | {"probe": probe, "alpha": alpha, "class_alpha": 0.1 * alpha}


# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "numerics.linear:LinearPredictor": _linear_predictor,
    "numerics.linear:FeatureMap": becomes("feature-map"),
    "numerics.nystrom:Nystrom": becomes("nystrom"),
    "numerics.kl_classifier:ResidualClassifier": becomes("residual-classifier"),
    "numerics.kl_dictionary:Dictionary": _dictionary,
    "numerics.kl_search:Tuning": becomes("kl-tuning", **_TUNING),
    "numerics.kl_moments:Line": becomes("robust-line"),
}
