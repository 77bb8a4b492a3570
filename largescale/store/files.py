"""A folder on a disk or in an object store, whose files appear whole or not at all.

Every operation is tried again after a failure that may pass, and otherwise raises StorageError.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from largescale.errors import DamagedStoreError, InputError, StorageError
from largescale.io.atomic import PARTIAL
from largescale.io.failures import retried
from largescale.io.formats.location import Location
from largescale.store.media import Bucket, Disk


class Files:
    def __init__(self, location: str | os.PathLike[str], *, durable: bool = False) -> None:
        self._place = place = Location.of(location)
        with place.failing_as(f"open {place}"):
            self.fs, self.root = fsspec.url_to_fs(place.address)
        self.root = self.root.rstrip("/")
        self.local = isinstance(self.fs, LocalFileSystem)
        self._medium = Disk() if self.local else Bucket(self.fs)
        #: What another process opens. It may hold a password: show `name` instead.
        self.address = self.root if self.local else place.address
        self.name = self.root if self.local else place.name
        #: Whether a write waits for the disk. Scratch does not: its checksums tell what a power cut spoiled.
        self.durable = durable

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers find their own credentials.
        return Files, (self.address,)

    def _full(self, path: str) -> str:
        if ".." in path.split("/"):
            raise self.damaged(path, "outside its store")
        return f"{self.root}/{path}".rstrip("/")

    def _once(self, verb: str, operation: Any, *arguments: Any) -> Any:
        try:
            with self._place.failing_as(f"{verb} {self.name}"):
                return operation(*arguments)
        except InputError as error:
            raise StorageError(str(error)) from error

    def _do(self, verb: str, operation: Any, *arguments: Any) -> Any:
        return retried(self._once, verb, operation, *arguments)

    def damaged(self, path: str, problem: str = "damaged or truncated") -> DamagedStoreError:
        return DamagedStoreError(f"{self.name}/{path}", problem)

    def write(self, path: str, buffers: Iterable[Any]) -> None:
        self._do("write to", self._medium.write, self._full(path), list(buffers), self.durable)

    def read(self, path: str) -> bytes:
        return self.read_ranges([path], [(0, None)])[0]

    def read_ranges(self, paths: Sequence[str], ranges: Sequence[tuple[int, int | None]]) -> list[bytes]:
        """One byte range of each file, fetched together where the store allows it."""
        spans = [(self._full(path), *span) for path, span in zip(paths, ranges, strict=True)]
        found = self._do("read", self._medium.read, spans)
        if None in found:
            raise self.damaged(paths[found.index(None)], "missing")
        return found

    def kind(self, path: str = "") -> str | None:
        """'file', 'directory', or None if there is nothing."""
        return self._do("read", self._medium.kind, self._full(path))

    def exists(self, path: str = "") -> bool:
        return self.kind(path) is not None

    def names(self, path: str = "", *, unfinished: bool = False) -> set[str]:
        """What a folder holds. Files that are still being written count only if asked for."""
        found = self._do("read", self._medium.names, self._full(path))
        return {name for name in found if unfinished or not name.endswith(PARTIAL)}

    def size(self, path: str = "") -> int:
        """The bytes of all the files under a folder."""
        return self._do("read", self.fs.du, self._full(path)) if self.exists(path) else 0

    def remove(self, path: str) -> None:
        """Delete a file, or a folder and all that it holds."""
        self._do("write to", self._medium.remove, self._full(path))

    def discard(self, path: str) -> None:
        """The same in one try, for cleaning up: a failure is left for a later job to clear."""
        with suppress(StorageError):
            self._once("write to", self._medium.remove, self._full(path))

    def rename(self, source: str, target: str) -> bool:
        """Replace `target` durably, in one step, unless `source` is gone. The source may remain."""
        return self._do("write to", self._medium.rename, self._full(source), self._full(target))

    def sync(self, path: str) -> None:
        self._do("write to", self._medium.sync, self._full(path))

    def drop_partial_files(self, path: str) -> None:
        """Clear what killed writers left anywhere under a folder."""
        self._medium.drop_partial_files(self._full(path))
