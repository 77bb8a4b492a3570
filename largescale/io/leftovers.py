"""Temporary files and folders, named after their process so that a later one can clear them if it dies."""

import hashlib
import os
import platform
import re
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

OWNER = re.compile(r"(?P<machine>[0-9a-f]{8})_(?P<process>\d{1,9})_(?P<made>\d{10})_[0-9a-f]{8}")
#: Whether another machine's process lives cannot be asked, so its things are left for a week.
FOREIGN_SECONDS = 7 * 24 * 3600


@cache
def _machine() -> str:
    """Equal for processes that see each other's ids, which those of two containers do not."""
    marks = [platform.node()]
    with suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:8]


def owned_name() -> str:
    """A new name, or part of one, that says which process made it and when."""
    return f"{_machine()}_{os.getpid()}_{int(time.time()):010}_{uuid.uuid4().hex[:8]}"


def owner_has_died(name: str) -> bool:
    """Whether `name` was made on this machine, by a process that is gone."""
    import psutil

    if not (owner := OWNER.search(name)) or owner["machine"] != _machine():
        return False
    try:
        return bool(psutil.Process(int(owner["process"])).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def is_abandoned(name: str) -> bool:
    if (owner := OWNER.search(name)) and owner["machine"] != _machine():
        return time.time() - int(owner["made"]) > FOREIGN_SECONDS
    return owner_has_died(name)


def delete(path: str) -> None:
    """Remove a local file or folder, as far as that can be done."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.remove(path)


def sweep(folder: str, prefix: str) -> None:
    """Delete the abandoned entries of a local folder whose names start with `prefix`."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(prefix) and is_abandoned(name):
                delete(os.path.join(folder, name))


def temporary_folder() -> str:
    """A new private folder, for the caller to delete. Those of killed processes go first."""
    sweep(tempfile.gettempdir(), "largescale-")
    return tempfile.mkdtemp(prefix=f"largescale-{owned_name()}-")


def when_unused(value: Any, clear: Callable[[], None]) -> None:
    """Call `clear` when `value` is collected or the program ends, but never in a forked child."""
    maker = os.getpid()

    def finalise() -> None:
        if os.getpid() == maker:
            with suppress(OSError):
                clear()

    weakref.finalize(value, finalise)
