"""What a job tells whoever is watching, and what it notes of its own time and memory."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

import psutil


class Watcher:
    """Ignores everything. Displays override it."""

    def note(self, message: str) -> None: ...

    def advance(self, title: str, done: int, total: int) -> None: ...


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def watcher() -> Watcher:
    return _watcher.get() or Watcher()


@contextmanager
def watched_by(new: Watcher) -> Iterator[None]:
    token = _watcher.set(new)
    try:
        yield
    finally:
        _watcher.reset(token)


class Cost(NamedTuple):
    seconds: float
    #: The most that this process and its local workers held, sampled ten times a second.
    peak_bytes: int


class Meter:
    """The cost of each of a job's steps, by title."""

    def __init__(self, with_children: bool) -> None:
        self.costs: dict[str, Cost] = {}
        this = psutil.Process()
        self._processes = [this, *(this.children(recursive=True) if with_children else [])]
        self._peak = 0
        self._stopped = threading.Event()
        threading.Thread(target=self._keep_sampling, daemon=True).start()

    def _sample(self) -> int:
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        self._peak = max(self._peak, total)
        return self._peak

    def _keep_sampling(self) -> None:
        while not self._stopped.wait(0.1):
            self._sample()

    def stop(self) -> None:
        self._stopped.set()

    @contextmanager
    def step(self, title: str, done: int, total: int) -> Iterator[Callable[[int], None]]:
        """Measure a step, and yield the function that reports more of its parts as done."""
        listener, started, self._peak = watcher(), time.perf_counter(), 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            listener.advance(title, done, total)

        advance(0)
        yield advance
        seconds, peak = self.costs.get(title, (0.0, 0))
        self.costs[title] = Cost(seconds + time.perf_counter() - started, max(peak, self._sample()))
