"""Running independent tasks on whichever dask scheduler the user has chosen."""

import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import dask.local
import dask.threaded
from dask.base import get_scheduler

from largescale.engine.memory import WORKER_BYTES, release_freed, reuse_temporaries
from largescale.errors import StorageError, UnreachableError
from largescale.io.failures import retried
from largescale.linalg.threads import using_threads
from largescale.store.files import Files

#: A task stores its own result, so running it twice is harmless and nothing comes back through dask.
Task = Callable[[], None]
#: Tasks that need less than this leave too little behind to be worth handing back.
LARGE_TASK = 5_000_000
#: Nor is it worth it with this much to spend.
ROOMY = 8e9


class Runner(ABC):
    #: Whether tasks see this process's memory.
    in_process = False
    threads: int
    #: How many worker processes take their tasks' memory from the job's own limit.
    local_workers = 0

    @abstractmethod
    def task_room(self, budget: float) -> float:
        """The most that one task may use, when this process may use `budget` for data."""

    @abstractmethod
    def run(self, tasks: Sequence[Task], need: float, budget: float, done: Callable[[int], None]) -> None:
        """Run tasks that each need `need` bytes, calling `done` with the position of each that ends."""

    def check(self, files: Files, path: str) -> None:  # noqa: B027
        """Make sure that every worker can take part. `path` is for a file that lasts as long as the job."""


def perform(task: Task, threads: int, trim: bool) -> None:
    reuse_temporaries()
    try:
        with using_threads(threads):
            retried(task)
    except UnreachableError as error:
        # The input could be opened when the job began, so it is not the user's mistake.
        raise StorageError(str(error)) from error
    if trim:
        release_freed()


class LocalRunner(Runner):
    """One of dask's schedulers for a single machine."""

    def __init__(self, get: Any, threads: int) -> None:
        self.get, self.threads = get, threads
        self.in_process = get in (dask.threaded.get, dask.local.get_sync)

    def task_room(self, budget: float) -> float:
        return budget if self.in_process else budget - WORKER_BYTES

    def run(self, tasks: Sequence[Task], need: float, budget: float, done: Callable[[int], None]) -> None:
        room = int(budget // max(need + (0 if self.in_process else WORKER_BYTES), 1))
        width = 1 if self.get is dask.local.get_sync else max(min(self.threads, len(tasks), room), 1)
        # With few tasks, each may use every core, so that none idles while the last ones end.
        threads = self.threads if len(tasks) < 4 * width else -(-self.threads // width)
        trim = need > LARGE_TASK and budget < ROOMY
        name = uuid.uuid4().hex
        graph = {(name, i): (partial(perform, task, threads, trim),) for i, task in enumerate(tasks)}
        callbacks = [(None, None, None, lambda key, *_: done(key[1]), None)]
        if not self.in_process:
            self.get(graph, list(graph), num_workers=width, callbacks=callbacks)
        elif width == 1:
            dask.local.get_sync(graph, list(graph), callbacks=callbacks)
        else:
            # A pool of our own is waited for on failure, so no task writes after the job has given up.
            with ThreadPoolExecutor(width) as pool:
                self.get(graph, list(graph), pool=pool, callbacks=callbacks)


def threaded_runner(threads: int) -> Runner:
    return LocalRunner(dask.threaded.get, threads)


def active_runner(threads: int) -> Runner:
    """The user's client or scheduler, or else threads. Inside a dask task, always threads."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            sys.modules["distributed"].get_worker()
            return threaded_runner(threads)
    elif not (dask.config.get("scheduler", None) or dask.config.get("scheduler-address", None)):
        # There can be no client, and looking for one would import distributed.
        return threaded_runner(threads)
    get = get_scheduler() or dask.threaded.get
    client = getattr(get, "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return LocalRunner(get, threads)
    from largescale.engine.cluster import ClusterRunner

    return ClusterRunner(client)
