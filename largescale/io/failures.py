"""Telling a failure of a disk or a network from bad input, and trying again after one that may pass."""

import errno
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from largescale.errors import StorageError

Result = TypeVar("Result")

#: Seconds for which an operation is tried again: longer than a server takes to fail over or shed a burst.
PATIENCE = 30.0
#: The first pause, in seconds. Each may be twice as long as the last, up to a sixth of the patience.
FIRST_PAUSE = 0.2


def _codes(names: str) -> set[int]:
    return {getattr(errno, name) for name in names.split() if hasattr(errno, name)}


#: NFS and Lustre give these while a server is away. s3fs gives EBUSY for a 503 and EREMOTEIO for a 500.
PASSING_CODES = _codes(
    "EIO ESTALE EBUSY EAGAIN EREMOTEIO ETIMEDOUT ENOTCONN ESHUTDOWN ENETDOWN ENETUNREACH ENETRESET "
    "EHOSTDOWN EHOSTUNREACH"
)
#: Someone has to put these right.
LASTING_CODES = _codes("ENOSPC EDQUOT EFBIG EROFS EMFILE ENFILE ENOMEM")
#: The base classes of broken connections, by name: botocore and aiohttp are optional, and have their own.
PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError", "ResponseParserError"),
    *("ClientConnectionError", "ClientPayloadError", "CredentialRetrievalError"),
}


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _may_pass(error: BaseException) -> bool:
    status = getattr(error, "status", None)
    return (
        getattr(error, "errno", None) in PASSING_CODES
        or any(kind.__name__ in PASSING_CLASSES for kind in type(error).__mro__)
        or (isinstance(status, int) and (status >= 500 or status in (408, 429)))
        # Credentials that renew themselves may have done so by the next try.
        or (isinstance(error, PermissionError) and "expired" in str(error))
    )


def may_pass(error: BaseException) -> bool:
    return any(map(_may_pass, causes(error)))


def is_lasting(error: BaseException) -> bool:
    return any(getattr(cause, "errno", None) in LASTING_CODES for cause in causes(error))


def retried(action: Callable[..., Result], *arguments: Any) -> Result:
    """`action(*arguments)`, tried again while it raises a StorageError that may pass."""
    try:
        return action(*arguments)
    except StorageError as error:
        if not error.passing:
            raise
    # The patience runs from the first failure, which may come hours into a long action.
    import tenacity

    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, StorageError) and error.passing),
        wait=tenacity.wait_random_exponential(FIRST_PAUSE, PATIENCE / 6),
        stop=tenacity.stop_after_delay(PATIENCE) & tenacity.stop_after_attempt(2),
        reraise=True,
    )
    try:
        return attempts(action, *arguments)
    except StorageError as error:
        # It has had its time, so callers that also retry do not multiply the wait.
        error.passing = False
        raise
