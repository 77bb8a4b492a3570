"""A job's place on a disk or in an object store, and how it keeps out of the way of other jobs there."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from largescale.store import marker, runs
from largescale.store.claims import Claim, claimed
from largescale.store.stores import FileStore


class Workspace:
    """One of four: a temporary folder, the job's own output, a work folder, or another job's output.

    A job has the first two to itself. In the others it claims each stage that it builds. The last it only
    borrows: its scratch is kept apart, and it pins its stages against the clearing that follows a refit.
    """

    def __init__(self, location: runs.Location | None) -> None:
        #: The claim on the whole store, if it is the job's output.
        self.claim: Claim | None = None
        self._shared = self._borrowed = False
        if location is None:
            self.store = FileStore.in_temporary_folder()
        else:
            self.store = FileStore(files := runs.check_writable(location))
            self.claim = runs.claim_on(files)
            self._shared = self.claim is None
            if not (found := marker.read(files)) and not self._has_a_result():
                runs.mark_work_folder(files)
            else:
                self._borrowed = self._shared and (found or {}).get("kind") != marker.WORK_FOLDER
            runs.clear_abandoned(files)
        #: The folder for unfinished work.
        self.scratch = marker.BORROWED if self._borrowed else marker.SCRATCH

    def _has_a_result(self) -> bool:
        """A run that has lost its marker is left for its own refit to mark."""
        return any(name.startswith("result-") for name in self.store.names(marker.STAGES))

    def pin(self, stage: str) -> None:
        if self._borrowed:
            self.store.files.write(runs.pin_of(stage), [])

    def building(self, stage: str, on_wait: Callable[[], None]) -> AbstractContextManager[Claim | None]:
        """Be the only job at work on a stage's scratch."""
        self.pin(stage)
        if not self._shared:
            return nullcontext(self.claim)
        return claimed(self.store.files, stage.rpartition("/")[2], on_wait)
