from typing import Any

import click

from largescale.cli.common import Common, common_options
from largescale.cli.suggest import show_options
from largescale.store import runs


@click.command("report")
@click.argument("run")
@click.option(
    "--out", default="report.html", show_default=True, metavar="FILE.html", help="The page to write."
)
@show_options
@common_options
def command(run: str, out: str, common: Common, **shown: Any) -> None:
    """Describe RUN in one HTML file that opens offline."""
    from largescale.review.page import report

    with common.reviewing():
        report(run, out, random_state=common.seed, **shown)
    common.show({"out": runs.shown(out)}, f"Wrote the report to {runs.shown(out)}.")
