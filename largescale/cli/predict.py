from typing import Any

import click

from largescale.catalogue import load
from largescale.cli.common import Common, common_options, data_options, probabilities_option
from largescale.errors import InputError
from largescale.io.tables import SUFFIXES, check_destination
from largescale.store import runs

table_option = click.option(
    "--out", required=True, metavar="FILE", help=f"The table to write: {' '.join(SUFFIXES)}."
)
min_confidence_option = click.option(
    "--min-confidence",
    type=float,
    metavar="LEVEL",
    help="Leave the label empty where the confidence is lower, such as the threshold from `evaluate`.",
)


def load_model(run: str, **class_options: Any) -> Any:
    """The estimator at a path. One that predicts numbers refuses any of `class_options` that is set."""
    model = load(run)
    if not hasattr(model, "predict"):
        raise InputError(
            f"{runs.shown(run)} is a graph, which has no model. Give the output of `largescale fit`."
        )
    for name, value in class_options.items():
        if value is not None and value is not False and not hasattr(model, "classes_"):
            raise InputError(
                f"{type(model).__name__} predicts numbers, so it has no --{name.replace('_', '-')}."
            )
    return model


@click.command("predict")
@click.argument("run")
@click.argument("data")
@table_option
@probabilities_option
@min_confidence_option
@data_options
@common_options
def command(
    run: str,
    data: str,
    out: str,
    probabilities: bool,
    min_confidence: float | None,
    key: str | None,
    id_column: str | None,
    label_column: str | None,
    common: Common,
) -> None:
    """Label the rows of DATA with the model in RUN, which may also be a saved model."""
    check_destination(out, inputs=[run, data])
    model = load_model(run, probabilities=probabilities, min_confidence=min_confidence)
    X = model._opened_new(data, key=key, label_column=label_column, id_column=id_column)
    facts: dict[str, Any] = {}
    with common.running() as running:
        model.set_params(**running)
        if hasattr(model, "classes_"):
            facts = model._predicted(X, out, probabilities, min_confidence)._asdict()
        n_rows = len(facts.pop("labels") if facts else model.predict(X, out=out))
    part = f" of {X.options['key']!r}" if X.options["key"] else ""
    lines = [f"Wrote predictions for {n_rows:,} rows{part} to {runs.shown(out)}."]
    if facts.get("n_unreached"):
        verdict = "This batch is unlike the training rows. " if facts["unlike_training"] else ""
        lines.append(f"{verdict}Unreached rows, which no labelled row is like: {facts['n_unreached']:,}.")
    if min_confidence is not None:
        lines.append(
            f"Left empty, with a confidence under {min_confidence}: {facts['n_withheld']:,}. "
            "An audit's promise does not cover new rows."
        )
    common.show({"n_rows": n_rows, "out": runs.shown(out), **facts}, *lines)
