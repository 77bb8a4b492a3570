"""Every estimator by name, imported only when asked for, and opening what was saved."""

from importlib import import_module
from typing import Any

#: The module of each estimator. On the command line, a model's name is its class's in lower case.
ESTIMATORS = {
    "SemiSupervisedClassifier": "default",
    "LSR": "retargeted",
    "DLSR": "retargeted",
    "ReLSR": "retargeted",
    "SSGReLSR": "graph_models",
    "SSGLReLSR": "graph_models",
    "GLR": "kl_classifiers",
    "COLR": "kl_classifiers",
    "FLR": "kl_classifiers",
    "WGLR": "kl_classifiers",
    "WCOLR": "kl_classifiers",
    "WFLR": "kl_classifiers",
    "KLRegressor": "kl_regressor",
}


def estimator_class(name: str) -> Any:
    return getattr(import_module(f"largescale.estimators.{ESTIMATORS[name]}"), name)


def load(path: Any) -> Any:
    """Open a saved model, a saved graph or a run. A run adds its training rows' labels and its graph."""
    from largescale.storage import runs

    kind, saved = runs.read(path)
    if kind == "graph":
        return saved
    model = estimator_class(saved.estimator)(**saved.params)
    model._adopt(saved.fitted, lazy=True)
    return model
