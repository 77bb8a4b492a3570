"""How much memory there is, what a job needs, and keeping a process's tasks within their share."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from dask.utils import parse_bytes

from largescale.errors import InputError

#: What a process holds beside data: the interpreter, the libraries, compiled code and the heap's slack.
PROCESS_BYTES = 480_000_000
#: The same for a worker, which needs neither scikit-learn nor the table writers.
WORKER_BYTES = 310_000_000
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.2f} GB" if n_bytes >= 1e9 else f"{max(n_bytes / 1e6, 1):.0f} MB"


def resolve_limit(limit: str | float | None) -> int:
    """A size such as "2GB" in bytes. By default, most of what this machine or container has free."""
    if limit is None:
        available = psutil.virtual_memory().available + PROCESS_BYTES
        for path in CGROUP_LIMITS:
            with suppress(OSError, ValueError):
                available = min(available, int(Path(path).read_text()))
        return int(0.8 * available)
    try:
        return int(parse_bytes(limit))
    except (ValueError, AttributeError):
        raise InputError(f"The memory limit must be a size such as '2GB', not {limit!r}.") from None


@cache
def _allocator() -> Any:
    with suppress(OSError):
        return ctypes.CDLL("libc.so.6")
    return None


@cache
def reuse_temporaries() -> None:
    """Have glibc recycle arrays of a few megabytes, where it would map and fault in each one afresh.

    These are the sizes that it would reach by itself, except in a dask worker, which fixes smaller ones.
    """
    if (allocator := _allocator()) is not None:
        allocator.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        allocator.mallopt(M_TRIM_THRESHOLD, 64 << 20)


def release_freed() -> None:
    """Hand freed memory back to the system. glibc keeps each thread's for later, which counts as resident."""
    if (allocator := _allocator()) is not None:
        allocator.malloc_trim(0)


_in_use = 0.0
_changed = threading.Condition()


@contextmanager
def reserved(need: float, budget: float) -> Iterator[None]:
    """Wait until the tasks running in this process leave room for one more."""
    global _in_use
    with _changed:
        _changed.wait_for(lambda: _in_use < 1 or _in_use + need <= budget)
        _in_use += need
    try:
        yield
    finally:
        with _changed:
            _in_use -= need
            _changed.notify_all()
