"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from largescale.errors import DamagedStoreError
from largescale.io.formats.location import Location

PARTIAL = ".partial"


class Files:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        place = Location.of(location)
        with place.failing_as(f"open {place}"):
            self.fs, self.root = fsspec.url_to_fs(place.address)
        self.root = self.root.rstrip("/")
        self.local = isinstance(self.fs, LocalFileSystem)
        #: What another process opens. It may hold a password: show `name` instead.
        self.address = self.root if self.local else place.address
        self.name = self.root if self.local else place.name

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers find their own credentials.
        return Files, (self.address,)

    def _full(self, path: str) -> str:
        if ".." in path.split("/"):
            raise self.damaged(path, "outside its store")
        return f"{self.root}/{path}".rstrip("/")

    def damaged(self, path: str, problem: str = "damaged or truncated") -> DamagedStoreError:
        return DamagedStoreError(f"{self.name}/{path}", problem)

    def write(self, path: str, buffers: Iterable[Any]) -> None:
        full = self._full(path)
        if not self.local:
            self.fs.pipe_file(full, b"".join(buffers))
            return
        os.makedirs(os.path.dirname(full), exist_ok=True)
        partial = f"{full}.{uuid.uuid4().hex}{PARTIAL}"
        try:
            with open(partial, "wb") as file:
                file.writelines(buffers)
            os.replace(partial, full)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    def read(self, path: str) -> bytes:
        self.fs.invalidate_cache()
        try:
            return self.fs.cat_file(self._full(path))
        except (FileNotFoundError, NotADirectoryError):
            raise self.damaged(path, "missing") from None

    def read_ranges(self, paths: Sequence[str], ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """One byte range of each file, fetched together where the store allows it."""
        starts, stops = map(list, zip(*ranges, strict=True))
        found = self.fs.cat_ranges([self._full(path) for path in paths], starts, stops, on_error="return")
        for path, data in zip(paths, found, strict=True):
            # An object store calls a range past the end invalid. Other failures are no reason to redo work.
            if isinstance(data, FileNotFoundError) or getattr(data, "errno", None) == errno.EINVAL:
                raise self.damaged(path, "missing or truncated") from data
            if isinstance(data, Exception):
                raise data
        return found

    def exists(self, path: str = "") -> bool:
        self.fs.invalidate_cache()
        return self.fs.exists(self._full(path))

    def names(self, path: str = "") -> set[str]:
        """What a folder holds, apart from files that are still being written."""
        self.fs.invalidate_cache()
        try:
            found = self.fs.ls(self._full(path), detail=False)
        except FileNotFoundError:
            return set()
        return {name.rstrip("/").rpartition("/")[2] for name in found if not name.endswith(PARTIAL)}

    def remove(self, path: str) -> None:
        """Delete a folder and all that it holds."""
        if self.local:
            shutil.rmtree(self._full(path), ignore_errors=True)
            return
        self.fs.invalidate_cache()
        if found := self.fs.find(self._full(path) + "/"):
            self.fs.rm(found)
