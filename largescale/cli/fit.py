import time
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from largescale.base import rounds
from largescale.base.label_table import check_min_confidence
from largescale.cli.common import Common, column_options, common_options, data_options, probabilities_option
from largescale.cli.label_options import label_options
from largescale.cli.predict import min_confidence_option
from largescale.cli.settings import DEFAULT_MODEL, MODELS, configured, setting_options
from largescale.cli.summary import summarise
from largescale.engine.ids import remembered_id
from largescale.engine.progress import watcher
from largescale.errors import InputError
from largescale.graph.setting import graph_rows, is_given
from largescale.io.data import open_data, with_label_files
from largescale.io.formats.location import Location
from largescale.io.tables import check_apart, check_destination
from largescale.store import runs

model_option = click.option(
    "--model",
    type=click.Choice(list(MODELS), case_sensitive=False),
    default=DEFAULT_MODEL,
    metavar="NAME",
    help=f"One of {', '.join(MODELS)}. The first is the default.",
)


def fit_into(run: str, model: Any, X: Any, y: Any, predictions: str | None = None, **table: Any) -> None:
    """Fit, and make the result the current one of `run`, which is the work folder unless there is another.

    `table` holds the options of `write_labels`, for `predictions`.
    """
    model.set_params(work_dir=model.work_dir or run)
    with runs.destination(
        run, "run", partial(watcher().note, "Waiting for another job that is using the run.")
    ) as held:
        model._replaced = previous = rounds.current_fit(run)
        model._adopt(rounds.after(previous, model.fit(X, y)._fitted), model._lazy)
        del model._replaced
        held.publish(model._saved(with_training=True))
        if predictions is not None:
            model.write_labels(predictions, **table)


def _table_options(
    model: Any, predictions: str | None, probabilities: bool, min_confidence: float | None
) -> dict[str, Any]:
    """The options of `write_labels`, checked before the fit."""
    check_min_confidence(min_confidence)
    if min_confidence is None:
        return {"probabilities": probabilities}
    if predictions is None:
        raise InputError("--min-confidence goes with --predictions.")
    if not hasattr(model, "predict_proba"):
        raise InputError(f"{type(model).__name__} predicts numbers, so it has no --min-confidence.")
    return {"probabilities": probabilities, "min_confidence": min_confidence}


@click.command("fit")
@click.argument("data", required=False)
@click.option(
    "--labels", multiple=True, metavar="FILE", help="One label per row, or a table of some. May be repeated."
)
@click.option(
    "--out", required=True, metavar="RUN", help="The folder or URL for the model, labels and graph."
)
@model_option
@click.option(
    "--predictions", metavar="FILE", help="Also write every row's label: .csv, .xlsx, .parquet, .zarr, .npy."
)
@probabilities_option
@min_confidence_option
@click.option("--dry-run", is_flag=True, help="State the memory and disk needed, and stop.")
@data_options
@column_options
@label_options
@common_options
def command(
    data: str | None,
    labels: tuple[str, ...],
    out: str,
    model: str,
    predictions: str | None,
    probabilities: bool,
    min_confidence: float | None,
    dry_run: bool,
    key: str | None,
    id_column: str | None,
    label_column: str | None,
    columns: tuple[str, ...],
    drop_columns: tuple[str, ...],
    naming: dict[str, Any],
    common: Common,
    **settings: Any,
) -> None:
    """Label every row of DATA from a few labelled ones. Run it again to resume or to refit.

    With --graph, DATA may be left out: the rows are then known by their edges alone.
    """
    started, estimator = time.perf_counter(), configured(model, settings, common.seed)
    if not labels and label_column is None:
        raise InputError("Give labels: --labels FILE, or --label-column NAME for a column of the data.")
    table = _table_options(estimator, predictions, probabilities, min_confidence)
    graph = settings["graph"] if is_given(settings["graph"]) else None
    if data is None and graph is None:
        raise InputError("Give DATA, or a --graph whose nodes are the rows.")
    # A run may be refitted on its own graph.
    is_own = graph is not None and Location.of(graph).public == Location.of(out).public
    check_apart(out, [data, *labels, None if is_own else graph])
    runs.check_writable(out, "run")
    if predictions is not None:
        check_destination(predictions, inputs=[data, *labels, out, common.work_dir, graph])
    parts = {"key": key, "label_column": label_column, "id_column": id_column, **naming}
    if data is None:
        X = graph_rows(graph, **parts)
    else:
        features: dict[str, Any] = {"columns": columns or None, "drop_columns": drop_columns}
        X = open_data(data, usual_id=remembered_id(out), **features, **parts)
    X, y = with_label_files(X, labels)
    with common.running() as running:
        estimator.set_params(**running)
        if dry_run:
            plan = estimator.set_params(work_dir=common.work_dir or out).plan(X, y)
        else:
            fit_into(out, estimator, X, y, predictions, **table)
    if dry_run:
        common.show(asdict(plan), *plan.understood.lines(), str(plan))
        return
    facts, lines = summarise(estimator)
    lines = [*estimator.understood_.lines(), *lines]
    facts |= {"understood": estimator.understood_.facts()}
    facts |= {"run": runs.shown(out), "seconds": round(time.perf_counter() - started, 2)}
    written = f", and the labels to {runs.shown(predictions)}" if predictions else ""
    common.show(facts, *lines, f"Saved the run to {facts['run']}{written}, in {facts['seconds']:.1f} s.")


command.params += setting_options()
