"""What is kept of users' labels, ids and graphs."""

from largescale.store.kinds.upgrade import Upgrade, becomes

CLASSES = {
    "labels": "io.labels:Labels",
    "naming": "io.class_names:Naming",
    "given-graph": "graph.given:GivenGraph",
    "witnesses": "base.moved_rows:Witnesses",
    "ids": "engine.ids:StoredIds",
}

# Format 1 named each kind by its module.
UPGRADES: dict[str, Upgrade] = {
    "storage.labels:Labels": becomes("labels"),
    "estimators.data:StoredIds": becomes("ids"),
}
