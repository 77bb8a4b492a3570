import click

from largescale.cli.common import Common, common_options, probabilities_option
from largescale.cli.predict import load_model, min_confidence_option, table_option
from largescale.cli.suggest import show_options
from largescale.io.tables import check_destination
from largescale.store import runs


@click.command("export")
@click.argument("run")
@table_option
@probabilities_option
@min_confidence_option
@click.option("--runner-up", is_flag=True, help="Add the second likeliest class and its probability.")
@show_options
@common_options
def command(
    run: str,
    out: str,
    probabilities: bool,
    min_confidence: float | None,
    runner_up: bool,
    show: tuple[str, ...],
    data: str | None,
    common: Common,
) -> None:
    """Write the labels of RUN's own rows, without fitting again."""
    check_destination(out, inputs=[run, data])
    options = {
        "probabilities": probabilities,
        "min_confidence": min_confidence,
        "runner_up": runner_up,
        "show": show or None,
        "data": data,
    }
    model = load_model(run, **options).set_params(memory_limit=common.memory)
    is_classifier = hasattr(model, "classes_")
    with common.reviewing():
        model.write_labels(out, **(options if is_classifier else {}))
    n_rows = len(model.transduction_ if is_classifier else model.fitted_values_)
    facts, lines = (
        {"n_rows": n_rows, "out": runs.shown(out)},
        [f"Wrote {n_rows:,} rows to {runs.shown(out)}."],
    )
    if min_confidence is not None:
        from largescale.base.label_table import count_withheld, training_guesses

        facts["n_withheld"] = count_withheld(training_guesses(model._training()[1]), min_confidence)
        lines.append(f"Left empty, with a confidence under {min_confidence}: {facts['n_withheld']:,}.")
    common.show(facts, *lines)
