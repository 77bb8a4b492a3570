"""Paths and URLs, and the errors of reading them, with any credentials kept out of sight."""

import bz2
import gzip
import lzma
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import fsspec

from largescale.errors import InputError, LargescaleError, StorageError, UnreachableError
from largescale.io import failures

Result = TypeVar("Result")

SECRETS = re.compile(
    r"""(?<=://) [^/:\[]* : (?!\d+/) [^@]*@ (?:[^?]*@)? (?:[^/]*@)?  # user:password@, with any of / @ ? in it
      | (?<=://) [^/]*@                                            # a user or a token alone
      | \? [^?]* = .* $                                            # the signature of a presigned address""",
    re.VERBOSE,
)
COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
EXTRAS = {"deltalake": "delta", "h5py": "hdf5", "s3fs": "s3"}
#: What fsspec's file systems call a file's version, checksum or time of change.
CHANGE_MARKS = (
    *("ETag", "etag", "Content-MD5", "Digest", "sha", "blob_id"),
    *("mtime", "created", "LastModified", "Last-Modified", "last_modified", "modify"),
)


def _natural(path: str) -> list[Any]:
    """A sort key that puts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


@dataclass(frozen=True)
class Location:
    #: An absolute path or a URL, so that it means the same on a worker.
    address: str = field(repr=False)
    #: What messages call it.
    name: str

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Location":
        text = os.fspath(path).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"), SECRETS.sub("", text).rstrip("/"))
        return cls(os.path.abspath(os.path.expanduser(text)), text)

    def __str__(self) -> str:
        return self.name

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    @property
    def public(self) -> str:
        """The address without credentials."""
        return self.address if self.is_local else self.name

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.public)[1].lower()

    @property
    def fs(self) -> Any:
        fs = fsspec.filesystem("file") if self.is_local else fsspec.url_to_fs(self.address)[0]
        # fsspec shares one instance, whose remembered listings would hide what has changed since.
        fs.invalidate_cache()
        return fs

    @property
    def path(self) -> str:
        """The address as `fs` spells it."""
        return self.address if self.is_local else fsspec.url_to_fs(self.address)[1]

    def open(self) -> BinaryIO:
        return open(self.address, "rb") if self.is_local else self.fs.open(self.path, "rb")

    @contextmanager
    def unpacked(self) -> Iterator[BinaryIO]:
        """The bytes of a text format, which may be compressed."""
        with self.open() as file:
            yield COMPRESSIONS[self.suffix](file) if self.suffix in COMPRESSIONS else file

    def kind(self, name: str = "") -> str | None:
        """'file', 'directory' or None, for this path or a name below it.

        fsspec's isfile, isdir and exists answer no when a server fails. This raises instead.
        """
        path = f"{self.path}/{name}" if name else self.path
        try:
            return str(self.fs.info(os.path.realpath(path) if self.is_local else path)["type"])
        except Exception as error:
            if failures.may_pass(error):
                raise self._failure(error, f"Cannot reach {self}: {self._cause(error)}") from None
            return None

    def holds(self, name: str) -> bool:
        return self.kind(name) == "file"

    def files(self) -> list["Location"]:
        """The files of a folder, or the matches of a glob, in natural order and without hidden ones."""
        fs, path = self.fs, self.path
        if fs.isdir(path):
            root, found = path, fs.find(path)
        else:
            root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], fs.glob(path)
        below = [p[len(root) :] for p in found]
        # Spark and dask leave _SUCCESS, _metadata and .crc files beside the data.
        below = sorted((p for p in below if not re.search(r"/[._]", p)), key=_natural)
        stem = self.address.removesuffix(path[len(root) :])
        return [Location.of(stem + p) for p in below]

    def stamp(self) -> str:
        """Changes when the file does. If its server tells only the size, it is new each time."""
        info = self._patiently(lambda: self.fs.info(self.path))
        marks = [str(info[mark]) for mark in CHANGE_MARKS if info.get(mark)]
        return repr([self.public, info.get("size"), *(marks or [uuid.uuid4().hex])])

    def stamps(self) -> list[str]:
        """The stamp of this file, or of each file of a folder or a glob."""
        files = self._patiently(lambda: [self] if self.kind() == "file" else self.files())
        return [file.stamp() for file in files]

    def _patiently(self, read: Callable[[], Result]) -> Result:
        return failures.retried(self.failing_as(f"read {self}")(read))

    @contextmanager
    def failing_as(self, action: str) -> Iterator[None]:
        """Turn whatever a format's library raises into one of our errors: each has its own set of types."""
        try:
            yield
        except (LargescaleError, MemoryError):
            raise
        except Exception as error:
            failure = self._failure(error, f"Cannot {action}: {self._cause(error)}")
            raise failure from (None if self._secrets else error)

    @property
    def _secrets(self) -> list[str]:
        return [] if self.is_local else SECRETS.findall(self.address)

    def _cause(self, error: Exception) -> str:
        cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).strip()
        if type(error) is FileNotFoundError:
            # fsspec calls an HTTP file missing whatever went wrong.
            cause = str(error.__cause__) if failures.may_pass(error) else "no such file or folder"
        if isinstance(error, ImportError):
            missing = getattr(error.__cause__ or error, "name", None)
            if missing in EXTRAS:
                cause = f'it needs {missing}: pip install "largescale[{EXTRAS[missing]}]"'
        for word in sorted(re.findall(r"[^:@?&/#]+", "&".join(self._secrets)), key=len, reverse=True):
            # A piece of a few letters is hidden only where it stands alone, or it would riddle the text.
            pattern = re.escape(word) if len(word) >= 4 else rf"(?<!\w){re.escape(word)}(?!\w)"
            cause = re.sub(pattern, "***", cause)
        return cause

    def _failure(self, error: Exception, message: str) -> LargescaleError:
        passing = failures.may_pass(error)
        if passing or failures.is_lasting(error):
            failure = StorageError(" ".join(message.split()))
            failure.passing, failure.errno = passing, getattr(error, "errno", None)
            return failure
        unreachable = any(isinstance(c, FileNotFoundError | PermissionError) for c in failures.causes(error))
        if not unreachable:
            return InputError(message)
        missing = UnreachableError(message)
        missing.address = self.public
        return missing

    def reading(self, kind: str = "") -> AbstractContextManager[None]:
        return self.failing_as(f"read {self} as {kind}" if kind else f"read {self}")
