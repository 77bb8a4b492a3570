"""What a local worker loads as it starts, while the driver is still busy with its own imports."""

import gc
import signal
from importlib import import_module
from typing import Any

from largescale.linalg.jit import kernel


@kernel
def _first_kernel() -> int:
    """numba sets itself up on the first call of any kernel."""
    return 0


def dask_setup(worker: Any) -> None:
    # Ctrl-C reaches every process of the terminal. The driver reports it, and closes its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    for name in "engine.cluster", "engine.intake", "neighbours.search":
        import_module(f"largescale.{name}")
    _first_kernel()
    # What the imports made lives on, so later collections need not look through it.
    gc.freeze()
    gc.enable()
