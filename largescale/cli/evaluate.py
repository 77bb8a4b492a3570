import json
import shlex
from typing import Any

import click

from largescale.cli.common import Common, common_options
from largescale.cli.label_options import label_options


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
@click.option(
    "--precision",
    type=float,
    metavar="SHARE",
    help="Find the confidence from which the labels are this precise, such as 0.95. LABELS must be a random "
    "sample, as from `suggest --random`.",
)
@label_options
@common_options
def command(
    run: str,
    truth: tuple[str, ...],
    label_column: str | None,
    precision: float | None,
    naming: dict[str, Any],
    common: Common,
) -> None:
    """Compare the labels in RUN with true ones, leaving out the rows that it was trained on."""
    from largescale.io.data import LabelFiles
    from largescale.review.evaluation import evaluate
    from largescale.store.runs import shown

    with common.reviewing():
        labels = LabelFiles(truth, label_column)
        result = evaluate(run, labels, precision=precision, memory_limit=common.memory, **naming)
    if common.as_json:
        # JSON has no word for infinity, but its parsers read this number so. null would mean no threshold.
        click.echo(json.dumps(result).replace('"threshold": Infinity', '"threshold": 1e999'))
        return
    click.echo(str(result))
    if result.accepted:
        export = f"largescale export {shlex.quote(shown(run))} --out FILE --min-confidence {result.threshold}"
        click.echo(f"To write them: {export}")
