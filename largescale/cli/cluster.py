"""The command line's clusters: local worker processes on loopback, or a scheduler that is already running."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from largescale.engine.memory import (
    LOCAL_WORKERS,
    PROCESS_BYTES,
    WORKER_BYTES,
    WORKER_SHARE,
    resolve_limit,
    size_text,
)
from largescale.errors import ClusterError, ResourceError
from largescale.io import leftovers

#: Seconds to wait for a scheduler's answer, and for local workers, whose imports may come over a network.
CONNECTING, STARTING = 15, 300
CONFIG = {
    # Tasks leave nothing in a worker's memory, so there is nothing to spill and no reason to pause.
    **{f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")},
    "distributed.worker.profile.enabled": False,
}


class LocalWorkers:
    """Processes that start in the background, within the user's memory limit."""

    def __init__(self, n: int, memory: str | None, threads: int | None) -> None:
        limit = resolve_limit(memory)
        if (spare := limit - PROCESS_BYTES - n * WORKER_BYTES) <= 0:
            raise ResourceError(
                f"{n} workers and this process need {size_text(limit - spare)} of memory for their libraries "
                f"alone, and the limit is {size_text(limit)}. Raise --memory or use fewer --workers."
            )
        self.n, self.threads = n, threads or max(CPU_COUNT // n, 1)
        self.each = WORKER_BYTES + spare / n
        #: What the workers' libraries leave. A job shares it between this process and their tasks.
        self.job_limit = limit - n * WORKER_BYTES

    @contextmanager
    def started(self) -> Iterator["LocalWorkers"]:
        folder = leftovers.temporary_folder()
        try:
            with (
                dask.config.set({**CONFIG, "temporary-directory": folder}),
                LocalCluster(
                    n_workers=0,
                    threads_per_worker=self.threads,
                    memory_limit=int(self.each / WORKER_SHARE),
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False, "local_directory": folder},
                    silence_logs=logging.CRITICAL,
                    preload=["largescale.cli.worker"],
                ) as self._cluster,
            ):
                self._cluster.scale(self.n)
                yield self
        finally:
            leftovers.delete(folder)

    @contextmanager
    def active(self) -> Iterator[None]:
        with Client(self._cluster) as client, dask.config.set({LOCAL_WORKERS: self.n}):
            try:
                client.wait_for_workers(self.n, timeout=STARTING)
            except TimeoutError:
                raise ClusterError(
                    f"The workers did not start in {STARTING} s. Leave out --workers."
                ) from None
            yield


@contextmanager
def connected(address: str) -> Iterator[None]:
    # A lost scheduler is reported once, by the job, and not in the tracebacks that dask would log.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECTING)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No dask scheduler answers at {address}: {error}") from error
    with client:
        yield
