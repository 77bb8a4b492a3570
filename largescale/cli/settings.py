"""Models' settings as options, taken from their constructors."""

import inspect
import json
from typing import Any

import click

from largescale.base.model import RUNNING
from largescale.catalogue import ESTIMATORS, estimator_class
from largescale.errors import InputError

DEFAULT_MODEL = "semisupervisedclassifier"
MODELS = {name.lower(): estimator_class(name) for name in ESTIMATORS}
PARAMETERS = {name: inspect.signature(model).parameters for name, model in MODELS.items()}
HELP = {
    "alpha": "The ridge penalty, or auto.",
    "bandwidth": "The width of the heat weights, or auto.",
    "class_prior": 'Known class shares: 0.9,0.1 in sorted order, or {"ok": 0.9, "fault": 0.1}.',
    "engine": "auto, leaves or pynndescent.",
    "fit_intercept": "Fit an unpenalised intercept.",
    "fusion_weight": "The share of the per-class residuals in the fused ones, or auto.",
    "gamma": "The width of the rbf kernel, or of the KL weights.",
    "graph": "A saved graph or run, an edge list, a .npz or obsp/NAME; for ssgrelsr also knn or sparse.",
    "graph_weight": "The weight of the graph term, or auto.",
    "kernel": "linear; rbf for a non-linear boundary; graph (ssgrelsr, ssglrelsr) for the graph's features.",
    "max_anchors": "The most unlabelled rows that are handled in memory.",
    "max_atoms": "The most training rows kept; past it, classes are summarised.",
    "max_iter": "The most rounds.",
    "metric": "euclidean, cosine or another of pynndescent's.",
    "metric_params": 'The metric\'s arguments, such as {"p": 3}.',
    "n_candidates": "How many near rows may rebuild a row; none for all rows.",
    "n_components": "The number of rbf landmarks, or half the number of groups for the graph kernel.",
    "n_neighbors": "Neighbours per row.",
    "patch_rows": "The most rows searched at once.",
    "prior": "A weight for each feature, as a list or a .npy file; 0 masks a feature.",
    "reconstruction_weight": "The weight of the reconstruction term, or auto.",
    "rescale": "Centre the rows and bring them to unit mean square norm.",
    "solver": "auto, or matrix_free never to form a d x d matrix.",
    "sparsity": "The penalty on the weights of the sparse graph, or auto.",
    "tol": "The relative change at which to stop.",
    "weights": "heat, heat_unsquared, mutual, or auto: mutual with the rbf kernel, else heat.",
}


def _flag(name: str) -> str:
    return name.replace("_", "-")


def setting_options() -> list[click.Option]:
    options = []
    for name in sorted({name for held in PARAMETERS.values() for name in held} - {*RUNNING, "random_state"}):
        users = [model for model, held in PARAMETERS.items() if name in held]
        shown = ", ".join("default" if model == DEFAULT_MODEL else model for model in users)
        text = f"{HELP.get(name, '')}  [{shown}]".strip()
        if isinstance(PARAMETERS[users[0]][name].default, bool):
            options.append(click.Option([f"--{_flag(name)}/--no-{_flag(name)}"], default=None, help=text))
        else:
            options.append(click.Option([f"--{_flag(name)}"], metavar="VALUE", help=text))
    return options


def _value(name: str, text: Any) -> Any:
    """A number, a list of numbers, JSON, none, a file of numbers, or else the text itself."""
    if not isinstance(text, str) or name == "graph":
        return text
    if text.lower().endswith((".npy", ".npz")):
        from largescale.io.formats.numbers import read_numbers

        return read_numbers(text)
    for parse in (int, float, json.loads, lambda text: [float(part) for part in text.split(",")]):
        try:
            return parse(text)
        except ValueError:
            continue
    return None if text.lower() == "none" else text


def configured(model: str, given: dict[str, Any], seed: int) -> Any:
    """The estimator with the settings that were given."""
    settings = {name: _value(name, text) for name, text in given.items() if text is not None}
    if foreign := sorted(set(settings) - set(PARAMETERS[model])):
        raise InputError(
            f"--{_flag(foreign[0])} is not a setting of the {model} model. See `largescale fit --help`."
        )
    return MODELS[model](
        **settings, **({"random_state": seed} if "random_state" in PARAMETERS[model] else {})
    )
