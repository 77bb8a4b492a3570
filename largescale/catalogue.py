"""Every estimator by name, imported only when asked for, and opening what was saved."""

from importlib import import_module
from typing import Any

#: The module of each estimator. On the command line, a model's name is its class's in lower case.
ESTIMATORS = {
    "SemiSupervisedClassifier": "default.estimator",
    "LSR": "retargeted.estimators",
    "DLSR": "retargeted.estimators",
    "ReLSR": "retargeted.estimators",
    "SSGReLSR": "retargeted.graph_estimators",
    "SSGLReLSR": "retargeted.graph_estimators",
    "GLR": "kl.classifiers.estimators",
    "COLR": "kl.classifiers.estimators",
    "FLR": "kl.classifiers.estimators",
    "WGLR": "kl.classifiers.estimators",
    "WCOLR": "kl.classifiers.estimators",
    "WFLR": "kl.classifiers.estimators",
    "KLRegressor": "kl.regressor.estimator",
}


def estimator_class(name: str) -> Any:
    return getattr(import_module(f"largescale.{ESTIMATORS[name]}"), name)


def load(path: Any) -> Any:
    """Open a saved model, a saved graph or a run. A run adds its training rows' labels and its graph."""
    from largescale.store import runs

    kind, saved = runs.read(path)
    if kind == "graph":
        return saved
    model = estimator_class(saved.estimator)(**saved.params)
    model._adopt(saved.fitted, lazy=True)
    return model
