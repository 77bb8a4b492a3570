"""What every model stores, and graphs."""

from largescale.store.kinds.upgrade import Upgrade, becomes

CLASSES = {
    "saved": "base.fitted:Saved",
    "fitted": "base.fitted:Fitted",
    "training": "base.fitted:Training",
    "labelling": "base.labelling:Labelling",
    "origin": "engine.origin:Origin",
    "round": "base.rounds:Round",
    "schema": "io.schema:Schema",
    "cell-counts": "io.formats.table:CellCounts",
    "understood": "base.understood:Understood",
    "cost": "engine.progress:Cost",
    "graph": "graph.knn_graph:Graph",
    "heat": "graph.weights:Heat",
    "learned-lists": "graph.edges:LearnedLists",
    "neighbour-lists": "neighbours.search:NeighbourLists",
    "metric": "neighbours.metrics:Metric",
    "leaf-index": "neighbours.leaves:LeafIndex",
    "scaling": "linalg.scaling:Scaling",
}

# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "estimators.base:Saved": becomes("saved"),
    "estimators.base:Fitted": becomes("fitted"),
    "estimators.base:Training": becomes("training"),
    "stages.labelling:Labelling": becomes("labelling"),
    "execution.progress:Cost": becomes("cost"),
    "estimators.graph:Graph": becomes("graph"),
    "stages.edges:Heat": becomes("heat"),
    "stages.graph_regression:LearnedLists": becomes("learned-lists"),
    "stages.neighbours:NeighbourLists": becomes("neighbour-lists"),
    "numerics.metrics:Metric": becomes("metric"),
    "numerics.leaves:LeafIndex": lambda fields: (
        "leaf-index",
        {k: v for k, v in fields.items() if k != "refined"},
    ),
    "numerics.scaling:Scaling": becomes("scaling"),
}
