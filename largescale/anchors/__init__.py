"""The default model's in-memory level: embed rows, label a capped set of anchors, predict from them."""

from largescale.anchors.embedding import Embedding, fit_embedding
from largescale.anchors.fit import AnchorFit, fit_anchors
from largescale.anchors.graph import N_NEIGHBORS
from largescale.anchors.predictor import Predictor
from largescale.anchors.selection import choose_rows

__all__ = [
    "N_NEIGHBORS",
    "AnchorFit",
    "Embedding",
    "Predictor",
    "choose_rows",
    "fit_anchors",
    "fit_embedding",
]
