"""Progress on standard error: bars on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from largescale.engine.progress import Watcher

SECONDS_BETWEEN_LINES = 10


class Lines(Watcher):
    def __init__(self) -> None:
        self.title, self.began = "", time.monotonic()
        self.printed = self.started = self.began
        self.done_at_start = self.done = self.total = 0

    def note(self, message: str) -> None:
        self.printed = time.monotonic()
        print(f"[{self.printed - self.began:7.1f}s] {message}", file=sys.stderr, flush=True)

    def advance(self, title: str, done: int, total: int) -> None:
        now = time.monotonic()
        if title != self.title or total != self.total or done <= self.done:
            self.started, self.done_at_start = now, done
        if title != self.title:
            self.note(f"{title}: {done} of {total}" + (" (resumed)" if done else ""))
        elif now - self.printed > SECONDS_BETWEEN_LINES and done > self.done_at_start:
            left = (now - self.started) / (done - self.done_at_start) * (total - done)
            self.note(f"{title}: {done} of {total}, about {timedelta(seconds=round(left))} left")
        self.title, self.done, self.total = title, done, total


class Bars(Watcher):
    def __init__(self, progress: Any) -> None:
        self.progress, self.tasks = progress, dict[str, Any]()

    def note(self, message: str) -> None:
        self.progress.console.print(message, markup=False, highlight=False)

    def advance(self, title: str, done: int, total: int) -> None:
        if title not in self.tasks:
            self.tasks[title] = self.progress.add_task(title, total=total, completed=done)
        elif done == 0:
            self.progress.reset(self.tasks[title], total=total)
        self.progress.update(self.tasks[title], completed=done, total=total)


@contextmanager
def display() -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        yield Bars(bars)
