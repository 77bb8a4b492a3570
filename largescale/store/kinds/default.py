"""The default model's records."""

import numpy as np

from largescale.store.kinds.upgrade import Fields, Pending, Upgrade, becomes

CLASSES = {
    "embedded-rows": "graph.embedded:Embedded",
    "embedding": "graph.embedding:Embedding",
    "column-scaling": "graph.embedding:ColumnScaling",
    "term-weights": "graph.embedding:TermWeights",
    "hierarchy": "graph.hierarchy:Hierarchy",
    "sampled-rows": "graph.hierarchy:SampledRows",
    "groups": "graph.coarsening:Groups",
    "interpolation": "graph.interpolation:Interpolation",
    "top-level": "default.passes:TopLevel",
    "linked-rows": "default.anchors:LinkedRows",
    "hand-down": "default.predictor:HandDown",
    "default-predictor": "default.predictor:EmbeddedPredictor",
    "anchor-predictor": "default.predictor:AnchorPredictor",
    "scorer": "default.scorer:Scorer",
    "novelty": "default.predictor:NoveltyModel",
    "novelty-curve": "default.reach:NoveltyCurve",
    "stack": "default.stacking:Stack",
    "linear-scores": "default.ridge:LinearScores",
    "kernel-scores": "default.ridge:KernelScores",
    "forest": "default.forest:Forest",
    "regression-evidence": "default.evidence:RegressionEvidence",
    "discriminant-evidence": "default.evidence:DiscriminantEvidence",
    "forest-evidence": "default.evidence:ForestEvidence",
}


def _anchor_predictor(old: Fields) -> tuple[str, Fields]:
    """Format 1 scored w₀·log(vote / shares + 0.01) + w₁·discriminant + log shares, and knew no novelty."""
    shares, stack = old["shares"], old["blend"]
    scorer = {
        "votes": old["votes"],
        "floor": 0.01 * shares,
        "experts": [Pending("linear-scores", {"slopes": old["slopes"], "offsets": old["offsets"]})],
        "weights": stack.weights,
        "offsets": (1 - stack.weights[0]) * np.log(shares),
        "noise": stack.noise,
        "shares": shares,
    }
    return "anchor-predictor", {
        "projection": old["projection"],
        "interpolation": Pending(
            "interpolation", {"index": old["index"], "n_links": 12, "decay": 4.0, "floor": 0.02}
        ),
        "scorer": Pending("scorer", scorer),
        "novelty": None,
    }


# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "stages.two_levels:Embedded": becomes("embedded-rows"),
    "anchors.embedding:Embedding": becomes("embedding", radius=np.inf, limit=1000.0),
    "anchors.embedding:ColumnScaling": becomes("column-scaling", tail=2.0),
    "anchors.embedding:TermWeights": becomes("term-weights"),
    "stages.two_levels:EmbeddedPredictor": becomes("default-predictor"),
    "anchors.predictor:Predictor": _anchor_predictor,
    "anchors.blend:Blend": becomes("stack", offsets=np.zeros(1)),
}
