from dataclasses import asdict
from typing import Any

import click

from largescale.cli.common import Common, common_options
from largescale.cli.suggest import show_options


@click.command("why")
@click.argument("run")
@click.argument("keys", nargs=-1, required=True, metavar="ROW_OR_ID...")
@click.option(
    "-n", type=click.IntRange(min=1), default=5, show_default=True, help="How many labelled rows to list."
)
@click.option("--rows", is_flag=True, help="Take them as row numbers, although the ids are numbers too.")
@show_options
@common_options
def command(run: str, keys: tuple[str, ...], n: int, rows: bool, common: Common, **shown: Any) -> None:
    """Explain rows' labels: the runner-up class, and the labelled rows that weighed most."""
    from largescale.review.explanation import why

    with common.reviewing():
        found = why(run, [click.INT(key) for key in keys] if rows else keys, n, **shown)
    common.show({"rows": list(map(asdict, found))}, "\n\n".join(map(str, found)))
