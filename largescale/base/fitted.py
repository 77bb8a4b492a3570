"""What a fit leaves: the records that a run and a saved model hold."""

from dataclasses import dataclass, field
from typing import Any

from largescale.base.labelling import Labelling
from largescale.base.moved_rows import Witnesses
from largescale.engine.ids import StoredIds
from largescale.engine.origin import Origin
from largescale.engine.progress import Cost
from largescale.graph.knn_graph import Graph
from largescale.io.labels import Labels
from largescale.io.schema import Schema
from largescale.store.stores import Column


@dataclass(frozen=True)
class Training:
    """What a fit found out about its own rows. A run keeps it; a saved model does not."""

    labels: Labels | None = None
    labelling: Labelling | None = None
    graph: Graph | None = None
    #: The rows as the default model embedded them.
    features: Column | None = None
    #: Public attributes with a value for each row, by name.
    columns: dict[str, Column] = field(default_factory=dict)
    #: Other public attributes that grow with the training data, by name.
    attributes: dict[str, Any] = field(default_factory=dict)
    ids: StoredIds | None = None
    costs: dict[str, Cost] = field(default_factory=dict)
    #: Where the data was.
    origin: Origin | None = None
    #: The default model's top level, with a sample of the rows to choose suggestions from.
    anchors: Any = None
    witnesses: Witnesses | None = None


@dataclass(frozen=True)
class Fitted:
    #: A record that turns blocks of rows into results.
    predictor: Any
    #: The estimator's public attributes, by name.
    attributes: dict[str, Any]
    training: Training | None = None
    #: What the predictor takes to hold and to run, in bytes.
    memory: float = 0
    #: The column that named the training rows.
    id_column: str | None = None
    #: How named columns become the predictor's features.
    schema: Schema | None = None
    #: Which matrix of its input the fit was told to use.
    key: str | None = None


@dataclass(frozen=True)
class Saved:
    estimator: str
    params: dict[str, Any]
    fitted: Fitted
