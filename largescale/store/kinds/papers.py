"""The records of the retargeted and the KL-weighted models."""

from largescale.store.kinds.upgrade import Upgrade, becomes

CLASSES = {
    "linear-predictor": "retargeted.predictor:LinearPredictor",
    "feature-map": "retargeted.predictor:FeatureMap",
    "nystrom": "linalg.nystrom:Nystrom",
    "residual-classifier": "kl.classifiers.decision:ResidualClassifier",
    "kl-dictionary": "kl.classifiers.dictionary:Dictionary",
    "kl-tuning": "kl.classifiers.search:Tuning",
    "robust-line": "kl.regressor.moments:Line",
}

# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "numerics.linear:LinearPredictor": becomes("linear-predictor"),
    "numerics.linear:FeatureMap": becomes("feature-map"),
    "numerics.nystrom:Nystrom": becomes("nystrom"),
    "numerics.kl_classifier:ResidualClassifier": becomes("residual-classifier"),
    "numerics.kl_dictionary:Dictionary": becomes("kl-dictionary"),
    "numerics.kl_search:Tuning": becomes("kl-tuning"),
    "numerics.kl_moments:Line": becomes("robust-line"),
}
