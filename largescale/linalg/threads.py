"""Using several cores without changing a single bit of the result.

BLAS runs on one thread, and work is cut into pieces whose size never depends on the number of cores.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (loads scipy's own BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController

from largescale.blocks import Array, Block, slices

Item = TypeVar("Item")
Result = TypeVar("Result")

_local = threading.local()
_lock = threading.Lock()
_blas_limits: list[Any] = []
_controller = cache(ThreadpoolController)
_helpers = cache(lambda: ThreadPoolExecutor(1024, "largescale"))


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let `parallel_map` use `count` threads from this thread, and hold BLAS to one."""
    before = thread_count()
    with _lock:
        _blas_limits.append(None if _blas_limits else _controller().limit(limits=1, user_api="blas"))
    _local.count = count
    try:
        with np.errstate(under="ignore"):
            yield
    finally:
        _local.count = before
        with _lock:
            if outermost := _blas_limits.pop():
                outermost.restore_original_limits()


def thread_count() -> int:
    return getattr(_local, "count", 1)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order. Nested calls run serially."""
    items = list(items)
    if min(thread_count(), len(items)) <= 1:
        return [function(item) for item in items]
    count, results, left = thread_count(), dict[int, Result](), iter(list(range(len(items))))

    def work() -> None:
        try:
            # Taking from a list's iterator is atomic.
            for number in left:
                results[number] = function(items[number])
        finally:
            deque(left, maxlen=0)

    # The caller works too, so the call ends even if no helper is free, as after a fork.
    helpers = [_helpers().submit(work) for _ in range(min(count, len(items)) - 1)]
    _local.count = 1
    try:
        work()
    finally:
        _local.count = count
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()
    return [results[number] for number in range(len(items))]


def parallel_sum(function: Callable[[Item], Array], items: Iterable[Item]) -> Array:
    """The float64 sum of `function` over the items, added in order and held a few at a time."""
    items = list(items)
    total = np.zeros(())
    for wave in slices(len(items), 2 * thread_count()):
        for term in parallel_map(function, items[wave]):
            total = np.add(total, term, out=total if total.ndim else None, dtype=np.float64)
    return total


def map_rows(function: Callable[[Block], Array], rows: Block, size: int = 4096) -> Array:
    """Apply a row-wise `function` to `size` rows at a time, so that its temporaries stay small."""
    if rows.shape[0] <= size:
        return function(rows)
    first = function(rows[:size])
    out = np.empty((rows.shape[0], *first.shape[1:]), first.dtype)
    out[:size] = first

    def fill(part: slice) -> None:
        out[part] = function(rows[part])

    parallel_map(fill, slices(rows.shape[0], size)[1:])
    return out


def _piece_rows(left: Block, right: Array) -> int:
    """Wide rows go in shorter pieces, so that a few thousand of them still spread over the cores."""
    if not isinstance(left, np.ndarray):
        return 4096
    return min(
        max((1 << 18) // max(left.shape[1], 1), 2 * right.shape[-1] if right.ndim > 1 else 0, 64), 4096
    )


def matmul(left: Block, right: Array) -> Array:
    """left @ right, for a tall dense or CSR `left`."""
    return map_rows(lambda part: part @ right, left, _piece_rows(left, right))


def cross(left: Array, right: Array) -> Array:
    """left.T @ right in float64, for tall dense arrays."""
    return parallel_sum(lambda part: left[part].T @ right[part], slices(len(left), _piece_rows(left, right)))
