"""Label millions of rows from a few hundred labelled ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from largescale.catalogue import ESTIMATORS, load
from largescale.errors import (
    ClusterError,
    DamagedStoreError,
    GraphWarning,
    InputError,
    LargescaleError,
    ResourceError,
    StorageError,
)
from largescale.version import __version__

if TYPE_CHECKING:
    from largescale.default.estimator import SemiSupervisedClassifier
    from largescale.graph.knn_graph import Graph, knn_graph
    from largescale.io.data import open_data
    from largescale.kl.classifiers.estimators import COLR, FLR, GLR, WCOLR, WFLR, WGLR
    from largescale.kl.regressor.estimator import KLRegressor
    from largescale.retargeted.estimators import DLSR, LSR, ReLSR
    from largescale.retargeted.graph_estimators import SSGLReLSR, SSGReLSR
    from largescale.review.annotation import annotate
    from largescale.review.evaluation import evaluate
    from largescale.review.explanation import why
    from largescale.review.page import report
    from largescale.review.splitter import SemiSupervisedKFold
    from largescale.review.suggestions import suggest

#: Each of these is imported on first use, so that the command line starts quickly.
_MODULES = {
    **ESTIMATORS,
    "Graph": "graph.knn_graph",
    "knn_graph": "graph.knn_graph",
    "open_data": "io.data",
    "annotate": "review.annotation",
    "evaluate": "review.evaluation",
    "report": "review.page",
    "suggest": "review.suggestions",
    "why": "review.explanation",
    "SemiSupervisedKFold": "review.splitter",
}
_ERRORS = [
    ClusterError,
    DamagedStoreError,
    GraphWarning,
    InputError,
    LargescaleError,
    ResourceError,
    StorageError,
]
__all__ = ["__version__", "load"]
__all__ += [*_MODULES, *(error.__name__ for error in _ERRORS)]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'largescale' has no attribute {name!r}")
    return getattr(import_module(f"largescale.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
