"""The options that commands share, and the setting that they run in."""

import gc
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import click

from largescale.errors import InputError, ResourceError

Command = Callable[..., None]
#: `evaluate`, `suggest` and `report` stream a run or sample it, so their peak does not grow with its rows.
REVIEW_BYTES = 650_000_000
EARLY_WORKERS = "largescale.workers"


def options(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(function: Command) -> Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


data_options = options(
    click.option("--key", metavar="NAME", help="Which matrix of DATA to use, where it holds several."),
    click.option("--id-column", metavar="NAME", help="The column that names the rows."),
    click.option(
        "--label-column", metavar="NAME", help="The column that holds labels. It is never a feature."
    ),
)
column_options = options(
    click.option(
        "--columns", metavar="A,B", multiple=True, help="Use just these columns of a table as features."
    ),
    click.option(
        "--drop-columns", metavar="A,B", multiple=True, help="Leave these columns out of the features."
    ),
)
probabilities_option = click.option(
    "--probabilities", is_flag=True, help="Add a column for each class to the table."
)


@dataclass
class Common:
    memory: str | None
    work_dir: str | None
    workers: int | None
    scheduler: str | None
    threads: int | None
    seed: int
    quiet: bool
    as_json: bool

    @contextmanager
    def running(self) -> Iterator[dict[str, Any]]:
        """Show progress and connect to any cluster. Yields the library's settings for how to run."""
        from largescale.engine.display import display
        from largescale.engine.progress import watched_by

        settings = {"memory_limit": self.memory, "work_dir": self.work_dir, "n_jobs": self.threads}
        with ExitStack() as stack:
            if self.workers and self.scheduler:
                raise InputError("Give --workers or --scheduler, not both.")
            if self.workers:
                from largescale.cli.cluster import LocalWorkers

                context = click.get_current_context(silent=True)
                if (workers := context.meta.get(EARLY_WORKERS) if context else None) is None:
                    workers = stack.enter_context(
                        LocalWorkers(self.workers, self.memory, self.threads).started()
                    )
                stack.enter_context(workers.active())
                settings["memory_limit"] = workers.job_limit
            elif self.scheduler:
                from largescale.cli.cluster import connected

                stack.enter_context(connected(self.scheduler))
            if not self.quiet:
                stack.enter_context(watched_by(stack.enter_context(display())))
            yield settings

    @contextmanager
    def reviewing(self) -> Iterator[None]:
        """Work on a finished run in this process, on its threads and within the memory limit."""
        from dask.system import CPU_COUNT

        from largescale.engine.memory import resolve_limit, size_text
        from largescale.linalg.threads import using_threads

        if self.memory is not None and (limit := resolve_limit(self.memory)) < REVIEW_BYTES:
            raise ResourceError(
                f"This command needs {size_text(REVIEW_BYTES)} of memory, and the limit is "
                f"{size_text(limit)}. Raise --memory."
            )
        with using_threads(self.threads or CPU_COUNT):
            yield

    def show(self, facts: dict[str, Any], *lines: str) -> None:
        """Print a command's result, as JSON or as the lines that are not empty."""
        click.echo(
            json.dumps(facts, default=lambda value: value.tolist())
            if self.as_json
            else "\n".join(filter(None, lines))
        )


def common_options(function: Command) -> Command:
    """Add the shared options, and pass them on as one argument, `common`."""

    @wraps(function)
    def collected(**arguments: Any) -> None:
        common = Common(**{field.name: arguments.pop(field.name) for field in fields(Common)})
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        function(common=common, **arguments)

    positive = click.IntRange(min=1)
    return options(
        click.option(
            "--memory",
            metavar="SIZE",
            help="Peak memory on this machine, such as 2GB.  [default: 80% of what is free]",
        ),
        click.option(
            "--work-dir",
            metavar="DIR",
            help="A cache of stages, and the place for scratch.  [default: the output]",
        ),
        click.option("--workers", type=positive, metavar="N", help="Start this many local worker processes."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on an existing dask cluster."),
        click.option(
            "--threads", type=positive, metavar="N", help="Threads in this process, or in each worker."
        ),
        click.option("--seed", type=int, default=0, show_default=True),
        click.option("--quiet", is_flag=True, help="Show no progress."),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    )(collected)


def start_workers_early(context: click.Context, arguments: list[str]) -> None:
    """Start any local workers now, so that they load their libraries while the command loads its own."""
    shared = click.command()(common_options(lambda common: None))
    given = shared.make_context(
        None, list(arguments), resilient_parsing=True, ignore_unknown_options=True, allow_extra_args=True
    ).params
    if isinstance(given["workers"], int) and not {"-h", "--help", "--scheduler"} & set(arguments):
        from largescale.cli.cluster import LocalWorkers

        workers = LocalWorkers(given["workers"], given["memory"], given["threads"])
        context.meta[EARLY_WORKERS] = context.with_resource(workers.started())
