"""The default model's records."""

from largescale.store.kinds.upgrade import Upgrade, becomes

CLASSES = {
    "embedded-rows": "default.two_levels:Embedded",
    "embedding": "default.embedding:Embedding",
    "column-scaling": "default.embedding:ColumnScaling",
    "term-weights": "default.embedding:TermWeights",
    "default-predictor": "default.two_levels:EmbeddedPredictor",
    "anchor-predictor": "default.predictor:AnchorPredictor",
    "stacking": "default.blend:Blend",
}

# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "stages.two_levels:Embedded": becomes("embedded-rows"),
    "anchors.embedding:Embedding": becomes("embedding"),
    "anchors.embedding:ColumnScaling": becomes("column-scaling"),
    "anchors.embedding:TermWeights": becomes("term-weights"),
    "stages.two_levels:EmbeddedPredictor": becomes("default-predictor"),
    "anchors.predictor:Predictor": becomes("anchor-predictor"),
    "anchors.blend:Blend": becomes("stacking"),
}
