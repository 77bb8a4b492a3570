"""Running tasks on a dask cluster, whose workers may come and go."""

import copy
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import dask

from largescale.engine.memory import LOCAL_WORKERS, WORKER_BYTES, WORKER_SHARE, reserved, worker_allocator
from largescale.engine.progress import watcher
from largescale.engine.runners import LARGE_TASK, Runner, Task, perform
from largescale.errors import ClusterError, LargescaleError
from largescale.store.files import Files
from largescale.version import __version__

#: How often dask runs a task again after an error that is not one of ours, such as a worker's own fault.
RETRIES = 2


def _worker_room(limit: float | None) -> float:
    return WORKER_SHARE * limit - WORKER_BYTES if limit else float("inf")


@dataclass(frozen=True)
class Requirement:
    """What a worker needs to take part: the driver's version, and sight of a file that the driver wrote."""

    version: str
    address: str
    path: str

    def refuse(self, worker: str, version: str | None, visible: bool) -> None:
        if version != self.version:
            found = f"largescale {version}" if version else "no largescale"
            raise ClusterError(
                f"Worker {worker} has {found}. Install version {self.version} on every worker."
            )
        if not visible:
            raise ClusterError(
                f"Worker {worker} cannot see {Files(self.address).name}. Set work_dir (--work-dir) to a "
                "shared path or an object store, and give the workers its credentials."
            )


@lru_cache(64)
def _admit(requirement: Requirement, worker: str) -> None:
    """Once for each job on each worker, however late it joins."""
    requirement.refuse(worker, __version__, Files(requirement.address).exists(requirement.path))


def _perform_on_worker(
    task: Task, need: float, room: float, alone: bool, requirement: Requirement | None
) -> LargescaleError | None:
    """Our own errors are final, so they are returned: dask would retry whatever is raised."""
    from distributed import get_worker

    worker = get_worker()
    try:
        if requirement is not None:
            _admit(requirement, worker.address)
        with reserved(need, min(room, _worker_room(worker.memory_manager.memory_limit))), worker_allocator():
            perform(task, worker.state.nthreads if alone else 1, need > LARGE_TASK)
    except LargescaleError as error:
        # Without its causes, which may not survive pickling.
        return copy.copy(error).with_traceback(None)
    return None


class ClusterRunner(Runner):
    def __init__(self, client: Any) -> None:
        self.client, self.local_workers = client, dask.config.get(LOCAL_WORKERS, 0)
        self._requirement: Requirement | None = None

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self.client.status != "running":
                raise ClusterError(
                    "The dask scheduler was lost, or cancelled the job. Finished work is kept: "
                    "run the same command again when the cluster is back."
                ) from error
            raise

    def _workers(self) -> list[dict[str, Any]]:
        with self._connected():
            return list(self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"].values())

    @cached_property
    def _first_workers(self) -> list[dict[str, Any]]:
        while not (workers := self._workers()):
            watcher().note("Waiting for the cluster's first worker.")
            # An adaptive cluster grows only for queued tasks. While the result is held it keeps one worker,
            # so the job does not go to the back of a batch queue between its steps.
            with self._connected():
                self._call = self.client.submit(os.getpid, pure=False)
                self._call.result()
        return workers

    @property
    def threads(self) -> int:  # type: ignore[override]
        return max(sum(worker["nthreads"] for worker in self._workers()), 1)

    def task_room(self, budget: float) -> float:
        if self.local_workers:
            return budget / self.local_workers
        return min(_worker_room(worker["memory_limit"]) for worker in self._first_workers)

    def check(self, files: Files, path: str) -> None:
        files.write(path, [b"here"])
        self._requirement = Requirement(__version__, files.address, path)

        def version() -> str | None:
            # Sent by value, so that it also runs on a worker that could not unpickle a task.
            from importlib import import_module, util

            return import_module("largescale").__version__ if util.find_spec("largescale") else None

        with self._connected():
            # A worker that dies just now gives no answer, and takes no part.
            versions = self.client.run(version, on_error="ignore")
        for worker, found in versions.items():
            self._requirement.refuse(worker, found, visible=True)

    def run(self, tasks: Sequence[Task], need: float, budget: float, done: Callable[[int], None]) -> None:
        from distributed import KilledWorker, as_completed

        alone, room = (
            len(tasks) < self.threads,
            self.task_room(budget) if self.local_workers else float("inf"),
        )
        on_worker = partial(
            _perform_on_worker, need=need, room=room, alone=alone, requirement=self._requirement
        )
        with self._connected():
            key = f"largescale-{uuid.uuid4().hex}"
            futures = self.client.map(on_worker, tasks, pure=False, key=key, retries=RETRIES)
        positions = {future.key: i for i, future in enumerate(futures)}
        waiting = as_completed(futures)
        # A finished task is forgotten at once, so that it is not run again if its worker dies.
        del futures
        try:
            for future in waiting:
                with self._connected():
                    failure = future.exception() if future.status == "error" else future.result()
                if isinstance(failure, KilledWorker):
                    raise ClusterError(
                        "A task was running on several workers when they died, most likely from lack of "
                        "memory. Give the workers more, or lower patch_rows (--patch-rows)."
                    ) from failure
                if failure is not None:
                    raise failure
                done(positions[future.key])
                future.release()
        finally:
            if waiting.futures and self.client.status == "running":
                with suppress(OSError):
                    self.client.cancel(list(waiting.futures))
