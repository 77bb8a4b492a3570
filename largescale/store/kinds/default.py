"""The default model's records."""

from largescale.store.kinds.upgrade import Upgrade, becomes

CLASSES = {
    "interpolation": "graph.interpolation:Interpolation",
    "hierarchy": "graph.hierarchy:Hierarchy",
    "groups": "graph.hierarchy:Groups",
    "embedded-rows": "graph.embedded:Embedded",
    "embedding": "graph.embedding:Embedding",
    "column-scaling": "graph.embedding:ColumnScaling",
    "term-weights": "graph.embedding:TermWeights",
    "default-predictor": "default.two_levels:EmbeddedPredictor",
    "anchor-predictor": "default.predictor:AnchorPredictor",
    "stacking": "default.blend:Blend",
}

# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "stages.two_levels:Embedded": becomes("embedded-rows"),
    "anchors.embedding:Embedding": becomes("embedding", radius=float("inf"), limit=1000.0),
    "anchors.embedding:ColumnScaling": becomes("column-scaling", tail=2.0),
    "anchors.embedding:TermWeights": becomes("term-weights"),
    "stages.two_levels:EmbeddedPredictor": becomes("default-predictor"),
    "anchors.predictor:Predictor": becomes("anchor-predictor"),
    "anchors.blend:Blend": becomes("stacking"),
}
