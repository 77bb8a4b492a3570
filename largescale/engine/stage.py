"""A stage of a job: numbered steps whose tasks store their own results, so that a rerun skips them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

from largescale.store.marker import STAGES
from largescale.store.stores import Column, Store

if TYPE_CHECKING:
    from largescale.engine.job import Job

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

    def __init__(self, job: "Job", name: str, store: Store) -> None:
        self.job, self.store, self.scratch = job, store, job.scratch
        self.path, self._folder = f"{STAGES}/{name}", f"{job.scratch_folder}/{name}"
        self._count = 0
        #: Whether any task's result came from an earlier attempt.
        self.resumed = False

    def next_path(self) -> str:
        self.job.check_claim()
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

                def done(task: int) -> None:
                    self.job.check_claim()
                    advance(len(left[task]))

                self.job.runner.run(tasks, memory, self.job.budget, done)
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
        self.job.check_claim()
        self.scratch.remove(self._folder)
