"""The report: one HTML file that needs no network and runs no script."""

from importlib import resources
from numbers import Real
from typing import Any

import numpy as np

from largescale.base.rounds import rounds_of
from largescale.blocks import Array
from largescale.engine.memory import size_text
from largescale.engine.running import seed_of
from largescale.graph.knn_graph import LOW_RECALL
from largescale.io.tables import Path, check_destination, whole_file
from largescale.linalg.threads import thread_count, using_threads
from largescale.review import figures
from largescale.review.context import RowContext, Show, lines_of
from largescale.review.pool import unreached_groups
from largescale.review.run import Run
from largescale.review.suspects import find_suspects
from largescale.review.wording import in_words
from largescale.version import __version__

SHOWN_SUSPECTS, SHOWN_GROUPS, ROWS_PER_GROUP = 10, 6, 3
#: A label is called suspect only if it is more likely wrong than right.
SUSPECT_DOUBT = 0.5
#: Fitted numbers that have a place of their own on the page.
SHOWN_ELSEWHERE = ("n_features_in_", "n_iter_", "converged_", "n_graph_components_")


def _choices(run: Run) -> dict[str, Any]:
    """What the default model chose or, for the others, the numbers that their settings came to."""
    if hasattr(run.model, "choices_"):
        return run.model.choices_
    settings = {name: value for name, value in run.model._saved_params().items() if name != "random_state"}
    fitted = run.model._fitted.attributes.items()
    settings |= {name.removesuffix("_"): value for name, value in fitted if name not in SHOWN_ELSEWHERE}
    return {name: value for name, value in settings.items() if isinstance(value, str | Real)}


def _suspects(run: Run) -> list[dict[str, Any]] | None:
    if (suspects := find_suspects(run)) is None:
        return None
    disputed = np.flatnonzero((suspects.given != suspects.predicted) & (suspects.doubt > SUSPECT_DOUBT))
    return lines_of({name: values[disputed[:SHOWN_SUSPECTS]] for name, values in suspects._asdict().items()})


def _groups(run: Run, found: list[tuple[int, Array]]) -> list[dict[str, Any]]:
    """Each unreached group's size, the class that most of it was put in, and its most central rows."""
    return [
        {
            "size": round(size),
            "guess": run.classes[np.bincount(run.codes[rows]).argmax()],
            "rows": rows[:ROWS_PER_GROUP].tolist(),
        }
        for size, rows in found
    ]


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


def _facts(run: Run, context: RowContext, seed: int) -> dict[str, Any]:
    model, confidence = run.model, figures.confidence_of(run)
    objective = np.asarray(getattr(model, "objective_", ()), np.float64)
    found = unreached_groups(run, SHOWN_GROUPS, seed) if run.labelling.n_unreached else []
    suspects, groups, rounds = _suspects(run), _groups(run, found), rounds_of(model._fitted)
    mentioned = [line["rows"] for line in suspects or ()] + [row for group in groups for row in group["rows"]]
    return {
        "version": __version__,
        "model": type(model).__name__,
        "n_rows": run.n_rows,
        "n_features": model.n_features_in_,
        "n_labelled": len(run.labels.rows),
        "n_unreached": run.labelling.n_unreached,
        "map": figures.class_map(run, [rows[:ROWS_PER_GROUP] for _, rows in found], seed),
        "classes": _classes(run, confidence),
        "histogram": confidence.histogram.tolist(),
        "choices": _choices(run),
        "objective": objective.tolist(),
        "curve": figures.curve(objective) if len(objective) > 1 else None,
        "has_graph": run.training.graph is not None,
        "lists": run.lists,
        "low_recall": LOW_RECALL,
        "suspects": suspects,
        "groups": groups,
        "about": {line["row"]: line for line in lines_of(context.at(np.array(mentioned, np.int64)))},
        "id_title": context.id_title,
        "shown": list(context.shown),
        "rounds": rounds,
        "rounds_plot": figures.rounds_plot(rounds),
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
    environment.filters["in_words"] = in_words
    page, style = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css")
    )
    return environment.from_string(page).render(facts, style=style)


def report(
    model: Any, path: Path = "report.html", *, show: Show = None, data: Any = None, random_state: Any = 0
) -> None:
    """Describe a fitted classifier, or the run at a path, in one HTML file that opens offline.

    `show` names columns of the data to put beside the rows that it lists, and `data` is as for `suggest`.
    """
    run = Run.of(model, "report")
    context = run.context(show, data, ())
    check_destination(path, suffixes=[".html"], inputs=[model, *context.inputs])
    with using_threads(thread_count()):
        page = _render(_facts(run, context, seed_of(random_state)))
    with whole_file(path) as file:
        file.write(page.encode())
