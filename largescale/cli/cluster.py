"""Local worker processes, on loopback and within the user's memory limit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from largescale.engine.memory import PROCESS_BYTES, WORKER_BYTES, resolve_limit, size_text
from largescale.engine.runners import WORKER_SHARE
from largescale.errors import ResourceError

#: Of what the processes' libraries leave, the calling process keeps this much for the model and the labels.
DRIVER_SHARE = 0.12


@contextmanager
def local_workers(n: int, memory: str | None, threads: int | None) -> Iterator[int]:
    """Make a cluster the active one. Yields the part of the memory limit that is left for this process."""
    limit = resolve_limit(memory)
    if (spare := limit - PROCESS_BYTES - n * WORKER_BYTES) <= 0:
        raise ResourceError(
            f"{n} workers and this process need {size_text(limit - spare)} of memory for their libraries "
            f"alone, and the limit is {size_text(limit)}. Raise --memory or use fewer --workers."
        )
    each = WORKER_BYTES + (1 - DRIVER_SHARE) * spare / n
    # Tasks leave nothing in a worker's memory, so there is nothing to spill and no reason to pause.
    config = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}
    with (
        dask.config.set({**config, "distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=n,
            threads_per_worker=threads or max(CPU_COUNT // n, 1),
            memory_limit=int(each / WORKER_SHARE),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster),
    ):
        yield int(PROCESS_BYTES + DRIVER_SHARE * spare)
