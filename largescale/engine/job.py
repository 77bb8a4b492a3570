"""A job: its limits, its stores, and its stages, each built once and resumed where it stopped."""

import math
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from dask.system import CPU_COUNT

from largescale.engine.memory import PROCESS_BYTES, WORKER_BYTES, resolve_limit, size_text
from largescale.engine.plan import Needs, Plan
from largescale.engine.progress import Meter, watcher
from largescale.engine.runners import active_runner, threaded_runner
from largescale.engine.stage import Stage
from largescale.errors import DamagedStoreError, InputError, ResourceError
from largescale.linalg.threads import using_threads
from largescale.store import records, runs
from largescale.store.files import Files
from largescale.store.leases import lease
from largescale.store.stores import Column, FileStore, MemoryStore, Store
from largescale.version import __version__

Result = TypeVar("Result")


class Job:
    def __init__(
        self, memory_limit: str | float | None, work_dir: runs.Location | None, n_jobs: int | None
    ) -> None:
        self.limit, self.work_dir = resolve_limit(memory_limit), work_dir
        if n_jobs == 0:
            raise InputError("n_jobs must not be 0. Leave it out to use every core.")
        self.threads = max(CPU_COUNT + 1 + n_jobs, 1) if n_jobs and n_jobs < 0 else n_jobs or CPU_COUNT
        self.runner = active_runner(self.threads)
        #: What tasks in this process may use between them.
        self.budget: float = self.limit - PROCESS_BYTES
        #: Whether the input and the scratch are small enough to stay in memory.
        self.small = False
        #: Whether the job is only being planned, and must leave the work folder alone.
        self.dry = False
        self._memory = MemoryStore()
        self.exit = ExitStack()

    def __enter__(self) -> "Job":
        self.exit.enter_context(using_threads(self.threads))
        self.meter = Meter(with_children=not self.runner.in_process)
        self.exit.callback(self.meter.stop)
        return self

    def __exit__(self, *_: object) -> None:
        self.exit.close()

    @cached_property
    def disk(self) -> FileStore:
        if self.dry:
            return FileStore.in_temporary_folder()
        store = (
            FileStore.in_temporary_folder() if self.work_dir is None else runs.open_for_writing(self.work_dir)
        )
        self.runner.check(store)
        return store

    @property
    def scratch(self) -> Store:
        return self._memory if self.small else self.disk

    @property
    def store(self) -> Store:
        return self.scratch if self.work_dir is None else self.disk

    def plan(self, needs: Needs, input_bytes: float, resumable: bool) -> Plan:
        """Decide what stays in memory, or refuse the job. A long one keeps scratch where it can resume."""
        room = self.runner.task_room(self.budget - needs.driver)
        least = PROCESS_BYTES + needs.driver + needs.task
        if needs.task > room or needs.driver > self.budget:
            here = self.runner.in_process or needs.driver > self.budget
            raise ResourceError(
                (
                    f"This job needs {size_text(least)} of memory, and the limit is {size_text(self.limit)}. "
                    if here
                    else f"A task of this job needs {size_text(needs.task)}, and a worker has room for "
                    f"{size_text(max(room, 0))} beside its libraries. Use fewer, larger workers. "
                )
                + "Raise memory_limit (--memory) or, where the model has them, lower patch_rows "
                "(--patch-rows) and max_anchors (--max-anchors)."
            )
        held = input_bytes + needs.stored
        self.small = (
            self.runner.in_process
            and held + self.threads * needs.task <= 0.75 * room
            and not (resumable and self.work_dir is not None)
        )
        self.budget -= needs.driver + self.small * held
        disk = int(needs.stored) if not self.small or self.work_dir is not None else 0
        if self.runner.in_process or math.isinf(room):
            return Plan(int(least), self.limit, disk)
        return Plan(int(WORKER_BYTES + needs.task), int(WORKER_BYTES + room), disk, per_worker=True)

    def announce(self, plan: Plan) -> None:
        """State the plan, and refuse it if the disk lacks room."""
        watcher().note(str(plan))
        if plan.disk and (files := Files(self.work_dir or tempfile.gettempdir())).local:
            root = Path(files.root)
            free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
            # What an earlier attempt left in the work folder is part of the estimate.
            if plan.disk > free and (self.work_dir is None or plan.disk > free + files.fs.du(files.root)):
                raise ResourceError(
                    f"This job needs about {size_text(plan.disk)} of disk, and {files.name} has "
                    f"{size_text(free)} free. Free some, or set work_dir (--work-dir) to a larger disk."
                )

    def stage(self, kind: str, inputs: Any, build: Callable[["Stage"], Result]) -> Result:
        """What `build` returns for these inputs: from the store if it is there and intact."""
        name = f"{kind}-{records.fingerprint((__version__, inputs))}"
        stage = Stage(self, name, self.store)
        with self._alone(name):
            if self.store.is_complete(stage.path):
                stage.discard_scratch()
                try:
                    return self._verified(self.store.load(stage.path))
                except DamagedStoreError as error:
                    watcher().note(f"{error.location} is {error.problem}: rebuilding it.")
                    self.store.remove(stage.path)
            for last_try in (False, True):
                try:
                    result = build(stage)
                    if stage.resumed:
                        self._verified(result)
                    break
                except DamagedStoreError as error:
                    if last_try or name not in error.location:
                        raise
                    watcher().note(f"{error.location} is {error.problem}: starting its stage again.")
                    stage.discard_scratch()
                    stage = Stage(self, name, self.store)
            self.store.save(stage.path, result)
            stage.discard_scratch()
        return result

    def adopt(self, value: Result) -> Result:
        """A result of another job, brought into this one's store if that is on disk, where tasks look."""
        if self.store.address is None:
            return value
        own = runs.bound_to(self.store, value)
        if all(map(self.store.is_complete, runs.stages_of(own))):
            with suppress(DamagedStoreError):
                return self._verified(own)
        runs.copy_stages(value, self.store)
        return own

    def keep_local(self) -> None:
        """Run in this process, whatever cluster there is."""
        self.runner = threaded_runner(self.threads)

    def passing(self) -> "Stage":
        """A stage for work that is not worth resuming. Its scratch goes when the job ends."""
        stage = Stage(self, f"passing-{uuid.uuid4().hex[:16]}", self.scratch)
        self.exit.callback(stage.discard_scratch)
        return stage

    def _alone(self, name: str) -> AbstractContextManager[None]:
        if self.work_dir is None:
            return nullcontext()
        waiting = partial(watcher().note, f"Waiting for another job that is building {name}.")
        return lease(self.disk.files, f"{runs.SCRATCH}/{name}{runs.LOCK}", waiting)

    def _verified(self, record: Result) -> Result:
        chunks = [
            (c, n)
            for c in records.handles(record)
            if isinstance(c.store, FileStore)
            for n in range(c.n_chunks)
        ]
        self.passing().map("Checking stored results", _read_chunks, -(-len(chunks) // 16), chunks)
        return record


def _read_chunks(number: int, chunks: list[tuple[Column, int]]) -> None:
    for column, chunk in chunks[16 * number : 16 * (number + 1)]:
        column[chunk]
