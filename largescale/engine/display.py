"""Progress on standard error: bars on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from largescale.engine.progress import Watcher

#: Seconds after which a step that is still running gets a line, and then between its lines.
FIRST_LINE, NEXT_LINES = 2.0, 10.0
#: Seconds between looks at the step in hand. A finished one waits this long for another pass to join it.
TICK = 0.5


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


@dataclass
class _Step:
    """Passes of one title that follow each other. The counts are those of the latest."""

    title: str
    began: float
    #: When it is next due a line, if it is still running then.
    due: float
    passes: int = 0
    resumed: bool = False
    pass_began: float = 0
    changed: float = 0
    done_at_start: int = 0
    done: int = 0
    total: int = 0

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def progress(self, now: float) -> str:
        passes = f"pass {self.passes}, " if self.passes > 1 else ""
        if self.done == self.done_at_start:
            return f"{self.title}: {passes}running for {_duration(now - self.began)}"
        pace = (self.changed - self.pass_began) / (self.done - self.done_at_start)
        left = _duration(pace * (self.total - self.done))
        return f"{self.title}: {passes}{self.done / self.total:.0%}, about {left} left"

    def outcome(self) -> str:
        passes = f"{self.passes} passes " if self.passes > 1 else ""
        resumed = " (resumed)" if self.resumed else ""
        return f"{self.title}: {passes}done in {_duration(self.changed - self.began)}{resumed}"


class Lines(Watcher):
    """A line for each step when it ends, and now and then while a long one runs."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._step: _Step | None = None
        self._lock = threading.RLock()

    def _print(self, message: str) -> None:
        print(f"[{time.monotonic() - self._began:7.1f}s] {message}", file=sys.stderr, flush=True)

    def end_step(self) -> None:
        with self._lock:
            if self._step is not None and self._step.finished:
                self._print(self._step.outcome())
                self._step = None

    def note(self, message: str) -> None:
        with self._lock:
            self.end_step()
            self._print(message)

    def advance(self, title: str, done: int, total: int) -> None:
        with self._lock:
            now = time.monotonic()
            if self._step is None or self._step.title != title:
                self.end_step()
                self._step = _Step(title, now, now + FIRST_LINE)
            if (step := self._step).finished or done < step.done:
                step.passes, step.pass_began, step.done_at_start = step.passes + 1, now, done
                step.resumed |= done > 0
            step.done, step.total, step.changed = done, total, now

    def tick(self) -> None:
        with self._lock:
            if (step := self._step) is None:
                return
            now = time.monotonic()
            if step.finished and now - step.changed >= TICK:
                self.end_step()
            elif not step.finished and now >= step.due:
                self._print(step.progress(now))
                step.due = now + NEXT_LINES


@contextmanager
def _lines() -> Iterator[Lines]:
    lines, stopped = Lines(), threading.Event()

    def keep_ticking() -> None:
        while not stopped.wait(TICK):
            lines.tick()

    (ticker := threading.Thread(target=keep_ticking, daemon=True)).start()
    try:
        yield lines
    finally:
        stopped.set()
        ticker.join()
        lines.end_step()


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
        with _lines() as lines:
            yield lines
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
