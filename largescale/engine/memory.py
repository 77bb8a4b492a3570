"""How much memory there is, what a job needs, and keeping a process's tasks within their share."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from dask.utils import parse_bytes

from largescale.errors import InputError

#: What a process holds beside data: the interpreter, the libraries, compiled code and the heap's slack.
PROCESS_BYTES = 480_000_000
#: The same for a worker, which needs neither scikit-learn nor the table writers.
WORKER_BYTES = 310_000_000
#: dask pauses a worker at this share of its memory limit.
WORKER_SHARE = 0.8
#: The setting of dask's in which the command line says how many workers share this machine's limit.
LOCAL_WORKERS = "largescale.local-workers"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
#: The most that glibc raises its threshold for mapping to, and where it starts.
RECYCLED_BYTES, FIRST_MMAP_THRESHOLD = 32 << 20, 128 << 10
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
#: Version 2's hard and throttling limits, and version 1's.
CGROUP_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.2f} GB" if n_bytes >= 1e9 else f"{max(n_bytes / 1e6, 1):.0f} MB"


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control group and of all above it: a container's, SLURM's or systemd's."""
    groups = [CGROUPS, CGROUPS / "memory"]
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups += [CGROUPS / controllers / group for group in (own, *own.parents)]
    for group in groups:
        for name in CGROUP_LIMITS:
            with suppress(OSError, ValueError):
                yield int((group / name).read_text())


def _granted_limits() -> Iterator[int]:
    """What a batch system granted, where it enforces that without control groups."""
    # SLURM counts in MiB, and 0 stands for the whole node.
    with suppress(KeyError, ValueError):
        yield int(os.environ["SLURM_MEM_PER_NODE"]) << 20
    with suppress(KeyError, ValueError):
        yield int(os.environ["SLURM_MEM_PER_CPU"]) * int(os.environ["SLURM_CPUS_ON_NODE"]) << 20
    with suppress(ImportError):
        import resource

        yield resource.getrlimit(resource.RLIMIT_RSS)[0]


def resolve_limit(limit: str | float | None) -> int:
    """A size such as "2GB" in bytes. By default, most of what is free and this job is allowed."""
    if limit is None:
        allowed = [size for size in (*_cgroup_limits(), *_granted_limits()) if size > 0]
        return int(0.8 * min([psutil.virtual_memory().available + PROCESS_BYTES, *allowed]))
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

    It does so by itself for sizes up to the largest block yet freed, so no setting is changed.
    """
    np.empty(RECYCLED_BYTES - (1 << 16), np.uint8)


@cache
def _fixed_thresholds() -> tuple[int, int] | None:
    """The sizes for trimming and mapping, if this process was started with them fixed."""
    with suppress(KeyError, ValueError, psutil.Error):
        started_with = psutil.Process().environ()
        mapping = started_with.get("MALLOC_MMAP_THRESHOLD_", FIRST_MMAP_THRESHOLD)
        return int(started_with["MALLOC_TRIM_THRESHOLD_"]), int(mapping)
    return None


_tasks_running = 0


@contextmanager
def worker_allocator() -> Iterator[None]:
    """dask starts its workers with small fixed thresholds. Raise them only while our tasks run."""
    global _tasks_running

    def set_thresholds(trimming: int, mapping: int) -> None:
        _allocator().mallopt(M_TRIM_THRESHOLD, trimming)
        _allocator().mallopt(M_MMAP_THRESHOLD, mapping)

    if (own := _fixed_thresholds()) is None or _allocator() is None:
        yield
        return
    with _changed:
        _tasks_running += 1
        set_thresholds(2 * RECYCLED_BYTES, RECYCLED_BYTES)
    try:
        yield
    finally:
        with _changed:
            _tasks_running -= 1
            if not _tasks_running:
                set_thresholds(*own)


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
