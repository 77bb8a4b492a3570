"""The report: one HTML file that needs no network and runs no script."""

from importlib import resources
from numbers import Real
from typing import Any

import numpy as np

from largescale.engine.memory import size_text
from largescale.engine.running import seed_of
from largescale.graph.knn_graph import LOW_RECALL
from largescale.io.tables import Path, check_destination, whole_file
from largescale.linalg.threads import thread_count, using_threads
from largescale.review import figures
from largescale.review.run import Run
from largescale.review.suggestions import suspect_table
from largescale.version import __version__

SHOWN_SUSPECTS = 10
#: Fitted numbers that have a place of their own on the page.
SHOWN_ELSEWHERE = ("n_features_in_", "n_iter_", "converged_", "n_graph_components_")


def _choices(run: Run) -> dict[str, Any]:
    """What the default model chose or, for the others, the numbers that their settings came to."""
    if hasattr(run.model, "choices_"):
        return run.model.choices_
    settings = {name: value for name, value in run.model._saved_params().items() if name != "random_state"}
    fitted = run.model._fitted.attributes.items()
    settings |= {name.removesuffix("_"): value for name, value in fitted if name not in SHOWN_ELSEWHERE}
    return {
        name: f"{value:.4g}" if isinstance(value, float) else value
        for name, value in settings.items()
        if isinstance(value, str | Real)
    }


def _suspects(run: Run) -> dict[str, Any] | None:
    if (table := suspect_table(run, 10 * SHOWN_SUSPECTS)) is None:
        return None
    disputed = [line for line in table.records() if line["given"] != line["predicted"]]
    keys = list(table.columns)
    return {"keys": keys[: keys.index("label")], "lines": disputed[:SHOWN_SUSPECTS]}


def _classes(run: Run, confidence: figures.Confidence) -> list[dict[str, Any]]:
    n_given = np.bincount(run.labels.codes, minlength=len(run.classes))
    return [
        {
            "name": run.classes[code],
            "rank": rank,
            "size": run.labelling.sizes[code],
            "n_given": n_given[code],
            "confidence": None if np.isnan(confidence.means[code]) else confidence.means[code],
        }
        for rank, code in enumerate(figures.by_size(run))
    ]


def _facts(run: Run, seed: int) -> dict[str, Any]:
    model, confidence = run.model, figures.confidence_of(run)
    objective = np.asarray(getattr(model, "objective_", ()), np.float64)
    return {
        "version": __version__,
        "model": type(model).__name__,
        "n_rows": run.n_rows,
        "n_features": model.n_features_in_,
        "n_labelled": len(run.labels.rows),
        "n_unreached": run.labelling.n_unreached,
        "map": figures.class_map(run, seed),
        "classes": _classes(run, confidence),
        "histogram": confidence.histogram.tolist(),
        "choices": _choices(run),
        "objective": objective.tolist(),
        "curve": figures.curve(objective) if len(objective) > 1 else None,
        "has_graph": run.training.graph is not None,
        "lists": run.lists,
        "low_recall": LOW_RECALL,
        "suspects": _suspects(run),
        "costs": run.training.costs,
        **{
            name: getattr(model, f"{name}_", None)
            for name in (
                "estimated_accuracy",
                "baseline_accuracy",
                "n_iter",
                "converged",
                "n_graph_components",
            )
        },
    }


def _render(facts: dict[str, Any]) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "size": size_text}
    page, style = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css")
    )
    return environment.from_string(page).render(facts, style=style)


def report(model: Any, path: Path = "report.html", *, random_state: Any = 0) -> None:
    """Describe a fitted classifier, or the run at a path, in one HTML file that opens offline."""
    check_destination(path, suffixes=[".html"], inputs=[model])
    run = Run.of(model, "report")
    with using_threads(thread_count()):
        page = _render(_facts(run, seed_of(random_state)))
    with whole_file(path) as file:
        file.write(page.encode())
