"""The few operations that a store needs, on a disk and in an object store. Paths are whole."""

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from largescale.io import atomic, leftovers
from largescale.io.failures import may_pass

#: A file, and the first and last place in it. With None for the last, the rest of it.
Span = tuple[str, int, int | None]
ABSENT = (FileNotFoundError, NotADirectoryError)


class Disk:
    def write(self, path: str, buffers: Sequence[Any], durable: bool) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with atomic.replacing(path, durable=durable) as file:
            file.writelines(buffers)

    def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        """The bytes of each span, or None where the file is missing."""
        found: list[bytes | None] = []
        for path, start, stop in spans:
            try:
                with open(path, "rb") as file:
                    file.seek(start)
                    # A damaged table of offsets may ask for far more than there is.
                    found.append(
                        file.read(min(stop or 1 << 62, os.fstat(file.fileno()).st_size + start) - start)
                    )
            except ABSENT:
                found.append(None)
        return found

    def kind(self, path: str) -> str | None:
        """'file', 'directory' or None. os.path's own tests would take a failing disk for an absent file."""
        try:
            return "directory" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
        except ABSENT:
            return None

    def names(self, path: str) -> set[str]:
        try:
            return set(os.listdir(path))
        except ABSENT:
            return set()

    def remove(self, path: str) -> None:
        leftovers.delete(path)

    def rename(self, source: str, target: str) -> bool:
        """Durably. False if there is no such source."""
        try:
            os.replace(source, target)
        except FileNotFoundError:
            return False
        atomic.sync(os.path.dirname(target))
        return True

    def sync(self, path: str) -> None:
        """Make a folder, all that it holds and its own name survive a power cut."""
        atomic.sync_tree(path)
        atomic.sync(os.path.dirname(path))

    def drop_partial_files(self, path: str) -> None:
        for folder, _, names in os.walk(path):
            for name in names:
                if name.endswith(atomic.PARTIAL) and leftovers.is_abandoned(name):
                    leftovers.delete(os.path.join(folder, name))


def _is_absence(error: BaseException) -> bool:
    # fsspec calls an HTTP file missing whatever went wrong.
    return isinstance(error, ABSENT) and not may_pass(error)


class Bucket:
    """Any other file system of fsspec's. An object is whole and durable once it has been written."""

    def __init__(self, fs: Any) -> None:
        self._fs = fs

    @property
    def fs(self) -> Any:
        # Other processes change the store, so no remembered listing can be trusted.
        self._fs.invalidate_cache()
        return self._fs

    def write(self, path: str, buffers: Sequence[Any], durable: bool) -> None:
        self.fs.pipe_file(path, b"".join(buffers))

    def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        paths, starts, stops = map(list, zip(*spans, strict=True))
        found = self.fs.cat_ranges(paths, starts, stops, on_error="return")
        for place, data in enumerate(found):
            if isinstance(data, BaseException):
                # S3 calls a range that starts past the end invalid.
                past_the_end = getattr(data, "errno", None) == errno.EINVAL and "range" in str(data).lower()
                if not (past_the_end or _is_absence(data)):
                    raise data
                found[place] = b"" if past_the_end else None
        return found

    def kind(self, path: str) -> str | None:
        try:
            return self.fs.info(path)["type"]
        except OSError as error:
            if _is_absence(error):
                return None
            raise

    def names(self, path: str) -> set[str]:
        found: set[str] = set()
        with suppress(*ABSENT):
            found = {entry.rstrip("/") for entry in self.fs.ls(path, detail=False)}
        # A folder that was made in a provider's console is an empty object, which lists itself.
        return {entry.rpartition("/")[2] for entry in found - {path}}

    def remove(self, path: str) -> None:
        found = self.fs.find(path)
        if found:
            with suppress(FileNotFoundError):
                self.fs.rm(found)

    def rename(self, source: str, target: str) -> bool:
        try:
            self.fs.cp_file(source, target)
        except FileNotFoundError:
            return False
        return True

    def sync(self, path: str) -> None:
        pass

    def drop_partial_files(self, path: str) -> None:
        pass
