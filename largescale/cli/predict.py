import click

from largescale.catalogue import load
from largescale.cli.common import Common, common_options, data_options, probabilities_option
from largescale.errors import InputError
from largescale.io.data import open_data
from largescale.io.tables import check_destination
from largescale.store import runs


@click.command("predict")
@click.argument("run")
@click.argument("data")
@click.option(
    "--out", required=True, metavar="FILE", help="The table to write: .csv, .parquet, .zarr or .npy."
)
@probabilities_option
@data_options
@common_options
def command(
    run: str,
    data: str,
    out: str,
    probabilities: bool,
    key: str | None,
    id_column: str | None,
    label_column: str | None,
    common: Common,
) -> None:
    """Label the rows of DATA with the model in RUN, which may also be a saved model."""
    check_destination(out, inputs=[run, data])
    model = load(run)
    if not hasattr(model, "predict"):
        raise InputError(
            f"{runs.shown(run)} is a graph, which has no model. Give the output of `largescale fit`."
        )
    if probabilities and not hasattr(model, "classes_"):
        raise InputError(f"{type(model).__name__} predicts numbers, so it has no --probabilities.")
    X = open_data(data, key=key, label_column=label_column, id_column=id_column)
    with common.running() as running:
        n_rows = len(
            model.set_params(**running).predict(
                X, out=out, **({"probabilities": True} if probabilities else {})
            )
        )
    common.show(
        {"n_rows": n_rows, "out": runs.shown(out)},
        f"Wrote predictions for {n_rows:,} rows to {runs.shown(out)}.",
    )
