"""The errors and warnings that users can act on."""


class LargescaleError(Exception):
    """A failure whose message names its cause. The command line prints it without a traceback."""


class InputError(LargescaleError, ValueError):
    """The data, labels, settings or paths cannot be used as given."""


class ResourceError(InputError):
    """The job cannot fit in the memory or disk that it has."""


class UnreachableError(InputError):
    """A path is missing or forbidden. Once a job is reading it, that is a StorageError instead."""

    #: The path, or the URL without its credentials.
    address = ""


class StorageError(LargescaleError, OSError):
    """A disk, a network or an object store failed. Finished work is kept."""

    #: Whether trying again soon may succeed.
    passing = False


class TakenOverError(LargescaleError, OSError):
    """A job stalled for so long that another took its place."""


class ReplacedError(LargescaleError, OSError):
    """The store that a lazy result reads from no longer holds it."""


class ClusterError(LargescaleError, RuntimeError):
    """The dask cluster cannot run the job."""


class DamagedStoreError(LargescaleError, OSError):
    """Something that largescale stored is missing, truncated or fails its checksum."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(location, problem)
        self.location, self.problem = location, problem

    def __str__(self) -> str:
        return f"{self.location} is {self.problem}. Run the command that made it again to rebuild it."


class GraphWarning(UserWarning):
    """The graph serves some rows badly: no label reaches them, or the search missed their neighbours."""
