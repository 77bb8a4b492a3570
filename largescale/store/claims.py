"""Letting one job at a time work on a part of a store, with no help from the file system's locks.

A job claims a subject by writing an empty file with a name of its own, and holds it if it then sees no
other. So it needs only that listings show what has been written, and works alike on a disk, NFS, Lustre
and S3. A rival takes over by deleting that file, once its process has died or has stopped beating.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from largescale.errors import DamagedStoreError, StorageError, TakenOverError
from largescale.io import leftovers
from largescale.store.files import Files

PREFIX = ".claim."
#: Seconds between a holder's beats, and the silence after which a rival takes over.
BEAT, LAPSE = 2.0, 20.0
#: Beside a claim are its latest beat and what it is about to commit. The claim itself is never rewritten,
#: so a holder that wakes from a stall cannot bring it back.
BEATS, NEXT = ".beat", ".next"


class Claim:
    def __init__(self, files: Files, subject: str) -> None:
        self.files, self._prefix = files, f"{PREFIX}{subject}."
        self._name = self._prefix + leftovers.owned_name()
        self._lost = False
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        #: Each rival's latest beat, and when it was first seen here: machines' clocks are not compared.
        self._heard: dict[str, tuple[bytes, float]] = {}

    def _is_silent(self, rival: str) -> bool:
        beat = b""
        with suppress(DamagedStoreError):
            beat = self.files.read(rival + BEATS)
        if rival not in self._heard or self._heard[rival][0] != beat:
            self._heard[rival] = beat, time.monotonic()
        return time.monotonic() - self._heard[rival][1] >= LAPSE

    def _has_rival(self) -> bool:
        """Whether another live job has a claim. Those of dead and silent ones are deleted."""
        names = {name for name in self.files.names() if name.startswith(self._prefix)}
        live = False
        for rival in {name.removesuffix(BEATS).removesuffix(NEXT) for name in names} - {self._name}:
            if rival in names and not leftovers.owner_has_died(rival) and not self._is_silent(rival):
                live = True
            else:
                # In this order: see `commit`.
                for suffix in "", NEXT, BEATS:
                    self.files.remove(rival + suffix)
        return live

    def acquire(self, on_wait: Callable[[], None]) -> None:
        pause = 0.0
        while True:
            if not self._has_rival():
                self.files.write(self._name, [])
                if not self._has_rival():
                    break
                self.files.remove(self._name)
                self._name = self._prefix + leftovers.owned_name()
            if not pause:
                on_wait()
            # Random, so that two jobs that stepped back together do not meet again.
            pause = min(2 * pause or BEAT / 32, BEAT / 2)
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        self._heart.start()

    def _keep_beating(self) -> None:
        while not self._lost and not self._stopped.wait(BEAT):
            # An outage silences the beat only while it lasts.
            with suppress(StorageError, TakenOverError):
                self.check(afresh=True)
                self.files.write(self._name + BEATS, [uuid.uuid4().bytes])

    def check(self, *, afresh: bool = False) -> None:
        """Raise if another job has taken over: as of the latest beat or, with `afresh`, as of now."""
        self._lost = self._lost or (afresh and not self.files.exists(self._name))
        if self._lost:
            raise TakenOverError(
                f"This job was silent for {LAPSE:.0f} s, and another took over {self.files.name}. "
                "Run it again if you still want its result."
            )

    def commit(self, path: str, content: bytes) -> None:
        """Replace a file durably, unless another job has taken over, however long this one stalls and where.

        A rival deletes the claim and then the staged content. If it came before the check, that fails; if
        after, there is nothing left to rename.
        """
        Files(self.files.address, durable=True).write(self._name + NEXT, [content])
        self.check(afresh=True)
        self._lost = not self.files.rename(self._name + NEXT, path)
        self.check()

    def stop_beating(self) -> None:
        self._stopped.set()
        if self._heart.is_alive():
            self._heart.join(BEAT)

    def release(self) -> None:
        self.stop_beating()
        for suffix in NEXT, BEATS, "":
            self.files.discard(self._name + suffix)


@contextmanager
def claimed(files: Files, subject: str, on_wait: Callable[[], None]) -> Iterator[Claim]:
    claim = Claim(files, subject)
    try:
        claim.acquire(on_wait)
        yield claim
    finally:
        claim.release()
