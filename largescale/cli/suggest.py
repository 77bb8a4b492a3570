import click

from largescale.cli.common import Common, common_options
from largescale.errors import InputError
from largescale.store import runs


@click.command("suggest")
@click.argument("run", metavar="RUN|GRAPH")
@click.option("-n", type=click.IntRange(min=1), default=100, show_default=True, help="How many rows to list.")
@click.option(
    "--out", metavar="FILE", help="Write the table as .csv, .tsv or .parquet.  [default: print it as CSV]"
)
@click.option("--suspect", is_flag=True, help="List the given labels that look most wrong instead.")
@click.option(
    "--all",
    "every",
    is_flag=True,
    help="With --suspect: list every given label, filled in, to correct and use in place of the originals.",
)
@common_options
def command(run: str, n: int, out: str | None, suspect: bool, every: bool, common: Common) -> None:
    """List the rows most worth labelling next, as a table to fill in and pass to `fit --labels`."""
    from largescale.review.suggestions import suggest

    if every and not suspect:
        raise InputError("--all goes with --suspect.")
    with common.reviewing():
        table = suggest(run, None if every else n, suspect=suspect, out=out, random_state=common.seed)
    facts = {"n_rows": len(table), "rows": table.records()}
    if out is None:
        common.show(facts, str(table))
        return
    if every:
        advice = "Correct its label column, and pass it to `fit --labels` in place of your other labels."
    elif suspect:
        advice = (
            "Correct the wrong ones in your own label files, or add --all for a table to use in their place."
        )
    else:
        advice = "Fill in its label column, and pass it to `fit` with another --labels."
    written = f"Wrote {len(table):,} rows to {runs.shown(out)}."
    common.show(facts | {"out": runs.shown(out)}, written, advice)
