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

from largescale.engine.memory import WORKER_BYTES, release_freed, reserved, reuse_temporaries
from largescale.errors import ClusterError
from largescale.linalg.threads import using_threads
from largescale.store.stores import FileStore
from largescale.version import __version__

#: A task stores its own result, so running it twice is harmless and nothing comes back through dask.
Task = Callable[[], None]
#: Tasks that need less than this leave too little behind to be worth handing back.
LARGE_TASK = 5_000_000
#: Nor is it worth it with this much to spend.
ROOMY = 8e9
#: dask pauses a worker at this share of its memory limit.
WORKER_SHARE = 0.8


class Runner(ABC):
    #: Whether tasks see this process's memory.
    in_process = False
    threads: int

    @abstractmethod
    def task_room(self, budget: float) -> float:
        """The most that one task may use, when this process may use `budget` for data."""

    @abstractmethod
    def run(self, tasks: Sequence[Task], need: float, budget: float, done: Callable[[int], None]) -> None:
        """Run tasks that each need `need` bytes, calling `done` with the position of each that ends."""

    def check(self, store: FileStore) -> None:  # noqa: B027
        """Make sure that every worker can take part."""


def _perform(task: Task, threads: int, trim: bool) -> None:
    reuse_temporaries()
    with using_threads(threads):
        task()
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
        graph = {(name, i): (partial(_perform, task, threads, trim),) for i, task in enumerate(tasks)}
        callbacks = [(None, None, None, lambda key, *_: done(key[1]), None)]
        if not self.in_process:
            self.get(graph, list(graph), num_workers=width, callbacks=callbacks)
        elif width == 1:
            dask.local.get_sync(graph, list(graph), callbacks=callbacks)
        else:
            # A pool of our own is waited for on failure, so no task writes after the job has given up.
            with ThreadPoolExecutor(width) as pool:
                self.get(graph, list(graph), pool=pool, callbacks=callbacks)


def _worker_room(limit: float | None) -> float:
    return WORKER_SHARE * limit - WORKER_BYTES if limit else float("inf")


def _perform_on_worker(task: Task, need: float, alone: bool) -> None:
    from distributed import get_worker

    worker = get_worker()
    with reserved(need, _worker_room(worker.memory_manager.memory_limit)):
        _perform(task, worker.state.nthreads if alone else 1, need > LARGE_TASK)


class ClusterRunner(Runner):
    def __init__(self, client: Any) -> None:
        self.client = client
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            raise ClusterError("The dask cluster has no workers. Start some with `dask worker`.") from None
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.threads = sum(worker["nthreads"] for worker in workers)
        self.room = min(_worker_room(worker["memory_limit"]) for worker in workers)

    def task_room(self, budget: float) -> float:
        return self.room

    def check(self, store: FileStore) -> None:
        folder = f"scratch/probe-{uuid.uuid4().hex}"
        store.files.write(f"{folder}/here", [b"here"])
        address = store.files.address

        def probe() -> tuple[str | None, bool]:
            # Sent by value, so that it also runs on a worker that lacks the package.
            from importlib import import_module, util

            if util.find_spec("largescale") is None:
                return None, False
            try:
                visible = import_module("largescale.store.files").Files(address).exists(f"{folder}/here")
            except Exception:
                visible = False
            return import_module("largescale").__version__, visible

        try:
            # A worker that dies just now gives no answer, and takes no part.
            answers = self.client.run(probe, on_error="ignore")
        finally:
            store.remove(folder)
        for worker, (version, visible) in answers.items():
            if version != __version__:
                found = f"largescale {version}" if version else "no largescale"
                raise ClusterError(
                    f"Worker {worker} has {found}. Install version {__version__} on every worker."
                )
            if not visible:
                raise ClusterError(
                    f"Worker {worker} cannot see {store.files.name}. Set work_dir (--work-dir) to a shared "
                    "path or an object store, and give the workers its credentials."
                )

    def run(self, tasks: Sequence[Task], need: float, budget: float, done: Callable[[int], None]) -> None:
        from distributed import KilledWorker, as_completed

        perform = partial(_perform_on_worker, need=need, alone=len(tasks) < self.threads)
        futures = self.client.map(perform, tasks, pure=False, key=f"largescale-{uuid.uuid4().hex}")
        positions = {future.key: i for i, future in enumerate(futures)}
        waiting = as_completed(futures)
        # A finished task is forgotten at once, so that it is not run again if its worker dies.
        del futures
        try:
            for future in waiting:
                future.result()
                done(positions[future.key])
                future.release()
        except KilledWorker as error:
            raise ClusterError(
                "A task was running on several workers when they died, most likely from lack of memory. "
                "Give the workers more, or lower patch_rows (--patch-rows)."
            ) from error
        finally:
            self.client.cancel(list(waiting.futures))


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
    return ClusterRunner(client) if hasattr(client, "scheduler_info") else LocalRunner(get, threads)
