"""A job: its limits, its stores, and its stages, each built once and resumed where it stopped."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
from largescale.io import leftovers
from largescale.io.failures import retried
from largescale.linalg.threads import using_threads
from largescale.store import marker, records, runs
from largescale.store.claims import Claim
from largescale.store.files import Files
from largescale.store.stores import Column, FileStore, MemoryStore, Store
from largescale.store.workspace import Workspace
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
        self._claim: Claim | None = None
        self.exit = ExitStack()

    def __enter__(self) -> "Job":
        self.exit.enter_context(using_threads(self.threads))
        self.meter = Meter(with_children=not self.runner.in_process)
        self.exit.callback(self.meter.stop)
        return self

    def __exit__(self, *_: object) -> None:
        self.exit.close()

    @cached_property
    def _workspace(self) -> Workspace:
        space = Workspace(None if self.dry else self.work_dir)
        self._claim = space.claim
        if not self.dry and not self.runner.in_process:
            self.exit.callback(
                space.store.discard, probe := f"{space.scratch}/probe-{leftovers.owned_name()}"
            )
            self.runner.check(space.store.files, probe)
        return space

    @property
    def disk(self) -> FileStore:
        return self._workspace.store

    @property
    def scratch_folder(self) -> str:
        return marker.SCRATCH if self.small else self._workspace.scratch

    @property
    def scratch(self) -> Store:
        return self._memory if self.small else self.disk

    @property
    def store(self) -> Store:
        return self.scratch if self.work_dir is None else self.disk

    def plan(self, needs: Needs, input_bytes: float, resumable: bool) -> Plan:
        """Decide what stays in memory, or refuse the job. A long one keeps scratch where it can resume."""
        room = self.runner.task_room(self.budget - needs.driver)
        workers = self.runner.local_workers
        limit = self.limit + workers * WORKER_BYTES
        least = PROCESS_BYTES + needs.driver + workers * WORKER_BYTES + max(workers, 1) * needs.task
        if needs.task > room or needs.driver > self.budget:
            here = self.runner.in_process or workers or needs.driver > self.budget
            raise ResourceError(
                (
                    f"This job needs {size_text(least)} of memory, and the limit is {size_text(limit)}. "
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
        if self.runner.in_process or workers or math.isinf(room):
            return Plan(int(least), limit, disk)
        return Plan(int(WORKER_BYTES + needs.task), int(WORKER_BYTES + room), disk, per_worker=True)

    def announce(self, plan: Plan) -> None:
        """State the plan, and refuse it if the disk lacks room."""
        watcher().note(str(plan))
        if plan.disk and (files := Files(self.work_dir or tempfile.gettempdir())).local:
            root = Path(files.root)
            free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
            # What an earlier attempt left in the work folder is part of the estimate.
            if plan.disk > free and (self.work_dir is None or plan.disk > free + files.size()):
                raise ResourceError(
                    f"This job needs about {size_text(plan.disk)} of disk, and {files.name} has "
                    f"{size_text(free)} free. Free some, or set work_dir (--work-dir) to a larger disk."
                )

    def stage(self, kind: str, inputs: Any, build: Callable[["Stage"], Result]) -> Result:
        """What `build` returns for these inputs: from the store if it is there and intact."""
        name = f"{kind}-{records.fingerprint((__version__, marker.FORMAT, inputs))}"
        with self._alone(path := f"{marker.STAGES}/{name}"):
            if self.store.is_complete(path):
                Stage(self, name, self.store).discard_scratch()
                try:
                    return self._verified(self.store.load(path))
                except DamagedStoreError as error:
                    self.check_claim(afresh=True)
                    watcher().note(f"{error.location} is {error.problem}: rebuilding it.")
                    self.store.remove(path)
            # Tasks and the store retry by themselves. This is for input that the driver reads.
            try:
                return retried(self._built, name, build)
            except DamagedStoreError as error:
                self.check_claim(afresh=True)
                if name not in error.location:
                    raise
                watcher().note(f"{error.location} is {error.problem}: starting its stage again.")
                Stage(self, name, self.store).discard_scratch()
                return retried(self._built, name, build)

    def _built(self, name: str, build: Callable[["Stage"], Result]) -> Result:
        result = build(stage := Stage(self, name, self.store))
        if stage.resumed:
            self._verified(result)
        self.store.save(stage.path, result)
        stage.discard_scratch()
        return result

    @contextmanager
    def _alone(self, stage: str) -> Iterator[None]:
        if self.work_dir is None:
            yield
            return
        waiting = partial(
            watcher().note, "Waiting for another job that is doing the same work in this folder."
        )
        with self._workspace.building(stage, waiting) as claim:
            outer, self._claim = self._claim, claim
            try:
                yield
            finally:
                self._claim = outer

    def check_claim(self, *, afresh: bool = False) -> None:
        """Stop if this job has stalled, and another has taken over its work."""
        if self._claim is not None:
            self._claim.check(afresh=afresh)

    def adopt(self, value: Result) -> Result:
        """A result of another job, brought into this one's store if that is on disk, where tasks look."""
        if self.store.address is None:
            return value
        own = runs.bound_to(self.store, value)
        for stage in runs.stages_of(own):
            self._workspace.pin(stage)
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
        name = f"passing-{leftovers.owned_name()}"
        self.exit.callback(self.scratch.discard, f"{self.scratch_folder}/{name}")
        return Stage(self, name, self.scratch)

    def temporary_column(self, shape: Sequence[int], dtype: Any, chunk_rows: int) -> Column:
        """A result that outlasts the job, and is deleted when it is no longer referred to."""
        path = f"{self.scratch_folder}/temporary-{leftovers.owned_name()}"
        column = self.scratch.column(path, shape, dtype, chunk_rows)
        leftovers.when_unused(column, partial(self.scratch.discard, path))
        return column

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
