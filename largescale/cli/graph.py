from dataclasses import asdict
from functools import partial

import click

from largescale.cli.common import Common, column_options, common_options, data_options
from largescale.engine.ids import remembered_id
from largescale.engine.progress import watcher
from largescale.graph.knn_graph import knn_graph, plan_graph
from largescale.io.data import open_data
from largescale.io.tables import check_apart
from largescale.neighbours.metrics import ENGINES, Metric
from largescale.neighbours.search import Search
from largescale.store import runs


@click.command("graph")
@click.argument("data")
@click.option("--out", required=True, metavar="GRAPH", help="The folder or URL for the graph.")
@click.option("-k", "--n-neighbors", type=int, default=15, show_default=True, help="Neighbours per row.")
@click.option(
    "--metric", default="euclidean", show_default=True, help="euclidean, cosine or another of pynndescent's."
)
@click.option("--engine", type=click.Choice(ENGINES), default="auto", show_default=True)
@click.option("--recall", default=0.98, show_default=True, help="The share of true neighbours to aim for.")
@click.option("--patch-rows", type=click.IntRange(min=1), metavar="N", help="The most rows searched at once.")
@click.option("--dry-run", is_flag=True, help="State the memory and disk needed, and stop.")
@data_options
@column_options
@common_options
def command(
    data: str,
    out: str,
    n_neighbors: int,
    metric: str,
    engine: str,
    recall: float,
    patch_rows: int | None,
    dry_run: bool,
    key: str | None,
    id_column: str | None,
    label_column: str | None,
    columns: tuple[str, ...],
    drop_columns: tuple[str, ...],
    common: Common,
) -> None:
    """Find the nearest neighbours of every row of DATA, for `fit --graph` and for `suggest`."""
    check_apart(out, [data])
    runs.check_writable(out, "graph")
    X = open_data(
        data,
        key=key,
        label_column=label_column,
        id_column=id_column,
        columns=columns or None,
        drop_columns=drop_columns,
        usual_id=remembered_id(out),
    )
    with common.running() as running:
        running["work_dir"] = common.work_dir or out
        if dry_run:
            plan = plan_graph(
                X, Search(n_neighbors, Metric(metric), engine, patch_rows, recall=recall), **running
            )
        else:
            with runs.destination(out, "graph", partial(watcher().note, "Waiting for another job.")) as held:
                graph = knn_graph(
                    X,
                    n_neighbors,
                    metric,
                    engine=engine,
                    recall=recall,
                    patch_rows=patch_rows,
                    random_state=common.seed,
                    **running,
                )
                held.publish(graph)
    if dry_run:
        common.show(asdict(plan), str(plan))
        return
    facts = {
        "n_rows": graph.n_rows,
        "n_neighbors": n_neighbors,
        "metric": metric,
        "recall": graph.recall,
        "graph": runs.shown(out),
    }
    common.show(
        facts,
        f"Found {n_neighbors} neighbours for each of {graph.n_rows:,} rows.",
        f"Measured recall: {graph.recall:.3f}.",
        f"Saved the graph to {facts['graph']}.",
    )
