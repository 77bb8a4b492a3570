import click

from largescale.cli.common import Common, common_options


@click.command("evaluate")
@click.argument("run")
@click.option(
    "--truth",
    required=True,
    multiple=True,
    metavar="LABELS",
    help="The true labels of all or some of the run's rows. May be repeated.",
)
@click.option("--label-column", metavar="NAME", help="The column of LABELS that holds them.")
@common_options
def command(run: str, truth: tuple[str, ...], label_column: str | None, common: Common) -> None:
    """Compare the labels in RUN with true ones, leaving out the rows that it was trained on."""
    from largescale.io.data import LabelFiles
    from largescale.review.evaluation import evaluate

    with common.reviewing():
        result = evaluate(run, LabelFiles(truth, label_column))
    common.show(result, str(result))
