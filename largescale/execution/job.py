"""A job: its limits, its stores, and its stages, each built once and resumed where it stopped."""

import math
import operator
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, TypeVar

from dask.system import CPU_COUNT

from largescale.errors import DamagedStoreError, InputError, ResourceError
from largescale.execution.memory import PROCESS_BYTES, WORKER_BYTES, Needs, resolve_limit, size_text
from largescale.execution.progress import Meter, watcher
from largescale.execution.runners import active_runner, threaded_runner
from largescale.numerics.threads import using_threads
from largescale.storage import records, runs
from largescale.storage.files import Files
from largescale.storage.leases import lease
from largescale.storage.store import Column, FileStore, MemoryStore, Store
from largescale.version import __version__

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ref:
    """A value in scratch. As an argument of a task, it is replaced by the value where the task runs."""

    store: Store
    path: str

    def get(self) -> Any:
        return self.store.pick([self.path], 0)[0]


@dataclass(frozen=True)
class Results:
    """What each task of a step returned, read when asked for."""

    store: Store
    path: str
    numbers: Sequence[int]

    def ref(self, number: int) -> Ref:
        return Ref(self.store, f"{self.path}/{number}")

    def __getitem__(self, number: int) -> Any:
        return self.ref(number).get()

    def put(self, number: int, value: Any) -> None:
        self.store.put(f"{self.path}/{number}", [value])

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in self.numbers)

    def total(self) -> Any:
        return reduce(operator.add, self)

    def discard(self) -> None:
        self.store.remove(self.path)


@dataclass(frozen=True)
class Plan:
    """The least memory that a job can run in, its limit, and the disk that it will use, in bytes."""

    memory: int
    limit: int
    disk: int
    #: Whether the memory figures are those of each worker process.
    per_worker: bool = False

    def __str__(self) -> str:
        disk = f"about {size_text(self.disk)}" if self.disk else "none"
        memory = f"needs {size_text(self.memory)}, limit {size_text(self.limit)}"
        return f"Memory{' of each worker' * self.per_worker}: {memory}. Disk: {disk}."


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


def _resolved(arguments: Sequence[Any]) -> list[Any]:
    return [argument.get() if isinstance(argument, Ref) else argument for argument in arguments]


def _keep(results: Results, numbers: Sequence[int], function: Callable[..., Any], arguments: Any) -> None:
    for number, result in zip(numbers, function(numbers, *_resolved(arguments)), strict=True):
        results.put(number, result)


def _each(function: Callable[..., Any], numbers: Sequence[int], *arguments: Any) -> Iterator[Any]:
    return (function(number, *arguments) for number in numbers)


def _once(function: Callable[..., Any], _: int, *arguments: Any) -> Any:
    return function(*arguments)


class Stage:
    """The steps of one stage. They are numbered as they come, so a rerun meets its own earlier work."""

    def __init__(self, job: Job, name: str, store: Store) -> None:
        self.job, self.store, self.scratch = job, store, job.scratch
        self.path, self._folder = f"{runs.STAGES}/{name}", f"{runs.SCRATCH}/{name}"
        self._count = 0
        #: Whether any task's result came from an earlier attempt.
        self.resumed = False

    def next_path(self) -> str:
        self._count += 1
        return f"{self._folder}/{self._count}"

    def column(self, name: str, shape: Sequence[int], dtype: Any, chunk_rows: int) -> Column:
        """A column of the stage's result."""
        return self.store.column(f"{self.path}/{name}", shape, dtype, chunk_rows)

    def scratch_column(self, shape: Sequence[int], dtype: Any, chunk_rows: int) -> Column:
        return self.scratch.column(self.next_path(), shape, dtype, chunk_rows)

    def results(self) -> Results:
        """A place where tasks can leave a numbered value each, beside what they return."""
        return Results(self.scratch, self.next_path(), ())

    def share(self, value: Any) -> Any:
        """A large argument for tasks, to be passed through the store and not through the scheduler."""
        path = self.next_path()
        if self.job.runner.in_process:
            return value
        self.scratch.put(f"{path}/0", [value])
        return Ref(self.scratch, f"{path}/0")

    def map_groups(
        self,
        title: str,
        function: Callable[..., Iterator[Any]],
        groups: Sequence[Sequence[int]],
        *arguments: Any,
        memory: float = 0,
        own: Sequence[Any] = (),
    ) -> Results:
        """One task per group: `function(numbers, *arguments)` yields a result for each one not done.

        With `own`, a task's last argument is the item at its first number.
        """
        results = Results(self.scratch, self.next_path(), [number for group in groups for number in group])
        finished = self.scratch.names(results.path)
        self.resumed |= bool(finished)
        left = [todo for group in groups if (todo := [n for n in group if str(n) not in finished])]
        if left:
            shared = _resolved(arguments) if self.job.runner.in_process else arguments
            where = Results(self.scratch, results.path, ())
            tasks = [
                partial(_keep, where, todo, function, [*shared, *own[todo[0] : todo[0] + 1]]) for todo in left
            ]
            total = len(results.numbers)
            with self.job.meter.step(title, total - sum(map(len, left)), total) as advance:
                self.job.runner.run(tasks, memory, self.job.budget, lambda i: advance(len(left[i])))
        return results

    def map(
        self, title: str, function: Callable[..., Any], n: int, *arguments: Any, memory: float = 0
    ) -> Results:
        """Run `function(i, *arguments)` for each i below n. `memory` is the peak of one call."""
        return self.map_groups(
            title, partial(_each, function), [[i] for i in range(n)], *arguments, memory=memory
        )

    def call(self, title: str, function: Callable[..., Any], *arguments: Any, memory: float = 0) -> Ref:
        """Run `function(*arguments)` as one task."""
        return self.map(title, partial(_once, function), 1, *arguments, memory=memory).ref(0)

    def checkpoint(self, build: Callable[["Stage"], Result]) -> Result:
        """Keep what `build` returns in place of all the scratch that it made."""
        path, part = self.next_path(), Stage(self.job, "", self.store)
        part.path, part._folder = self.path, self.next_path()
        if self.scratch.names(path):
            result, self.resumed = Ref(self.scratch, f"{path}/0").get(), True
        else:
            result = build(part)
            self.scratch.put(f"{path}/0", [result])
            self.resumed |= part.resumed
        part.discard_scratch()
        return result

    def discard_scratch(self) -> None:
        self.scratch.remove(self._folder)
