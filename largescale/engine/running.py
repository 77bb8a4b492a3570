"""From the settings that every entry point shares to a running job."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from largescale.engine.job import Job
from largescale.engine.progress import watched_by
from largescale.errors import StorageError, UnreachableError
from largescale.io.data import Data
from largescale.io.tables import check_apart, overlap
from largescale.store import runs


def seed_of(random_state: Any) -> int:
    """A whole number as it is, or a draw from a numpy generator. None draws from the global one."""
    if isinstance(random_state, Integral):
        return int(random_state) % 2**31
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int((np.random if random_state is None else random_state).randint(2**31 - 1))


@contextmanager
def running(memory_limit: Any, work_dir: Any, n_jobs: int | None, verbose: bool, data: Data) -> Iterator[Job]:
    if work_dir is not None:
        check_apart(work_dir, [data.origin])
        runs.check_writable(work_dir)
    with ExitStack() as stack:
        if verbose:
            from largescale.engine.display import display

            stack.enter_context(watched_by(stack.enter_context(display())))
        try:
            yield stack.enter_context(Job(memory_limit, work_dir, n_jobs))
        except UnreachableError as error:
            # The data could be opened before the job began, so its going is not the user's mistake.
            if overlap(error.address, data.origin):
                raise StorageError(str(error)) from error
            raise
