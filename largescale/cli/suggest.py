from typing import Any

import click

from largescale.cli.common import Common, common_options, options
from largescale.errors import InputError
from largescale.store import runs

show_options = options(
    click.option(
        "--show", multiple=True, metavar="NAME,NAME", help="Other columns of the data to put beside each row."
    ),
    click.option(
        "--data",
        metavar="DATA",
        help="For --show: the data if it has moved, or any table with a line for each of its rows.",
    ),
)


def _advice(random: bool, suspect: bool, every: bool) -> str:
    if every:
        return "Correct its label column, and pass it to `fit --labels` in place of your other labels."
    if suspect:
        return (
            "Correct the wrong ones in your own label files, or add --all for a table to use in their place."
        )
    if random:
        return "Fill in its label column, and pass it to `evaluate --truth`. A blank counts as wrong."
    return "Fill in its label column, and pass it to `fit` with another --labels."


@click.command("suggest")
@click.argument("run", metavar="RUN|GRAPH")
@click.option("-n", type=click.IntRange(min=1), default=100, show_default=True, help="How many rows to list.")
@click.option(
    "--out", metavar="FILE", help="Write the sheet as .csv, .tsv, .xlsx or .parquet.  [default: print CSV]"
)
@click.option("--random", is_flag=True, help="Draw a uniform sample of the unlabelled rows, for an audit.")
@click.option("--suspect", is_flag=True, help="List the given labels that look most wrong instead.")
@click.option(
    "--all",
    "every",
    is_flag=True,
    help="With --suspect: list every given label, filled in, to correct and use in place of the originals.",
)
@show_options
@common_options
def command(
    run: str, n: int, out: str | None, random: bool, suspect: bool, every: bool, common: Common, **shown: Any
) -> None:
    """List the rows most worth labelling next, as a sheet to fill in and pass to `fit --labels`."""
    from largescale.review.suggestions import suggest

    if every and not suspect:
        raise InputError("--all goes with --suspect.")
    size = None if every else n
    with common.reviewing():
        table = suggest(run, size, random=random, suspect=suspect, out=out, random_state=common.seed, **shown)
    facts = {"n_rows": len(table), "rows": table.records() if common.as_json else None}
    if out is None:
        common.show(facts, str(table))
        return
    written = f"Wrote {len(table):,} rows to {runs.shown(out)}."
    common.show(facts | {"out": runs.shown(out)}, written, _advice(random, suspect, every))
