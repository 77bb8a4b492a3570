"""The `largescale` command: its subcommands, and how failures end."""

import gc
import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from largescale.cli.common import start_workers_early
from largescale.errors import DamagedStoreError, InputError, LargescaleError, ReplacedError, TakenOverError
from largescale.version import __version__

#: Each is the function `command` in the module of its name, imported only when it is run.
COMMANDS = ("demo", "fit", "predict", "graph", "evaluate", "suggest", "why", "export", "report")
#: Those that run tasks, and so have a use for `--workers`.
JOBS = ("fit", "predict", "graph")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"largescale.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] in JOBS and not ctx.resilient_parsing:
            start_workers_early(ctx, args[1:])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except (InputError, DamagedStoreError) as error:
                _fail(str(error), 2)
            except (TakenOverError, ReplacedError) as error:
                _fail(str(error), 1)
            except OSError as error:
                cause = str(error).rstrip(".")
                _fail(f"{cause}. Finished work is kept: put that right and run the same command again.", 1)
            except LargescaleError as error:
                _fail(str(error), 1)
            except KeyboardInterrupt:
                _fail("Interrupted. Run the same command again to carry on.", 130)


def _fail(message: str, code: int) -> None:
    click.echo(f"Error: {message}", err=True)
    sys.exit(code)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def cli() -> None:
    """Label millions of rows from a few hundred labelled ones.

    Results go to standard output and progress to standard error. Bad input exits with 2.
    """


def main() -> None:
    # Jobs hold BLAS to one thread and share out the cores themselves, so its own pool need not start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # What the imports make all lives on, so garbage collection starts only with the command itself.
    gc.disable()
    cli(prog_name="largescale")
