"""Files and folders that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from largescale.errors import LargescaleError
from largescale.io import leftovers
from largescale.io.failures import retried
from largescale.io.formats.location import Location

PARTIAL = ".partial"


def _hidden(path: str) -> tuple[str, str]:
    """The folder of a path, and how the names of its unfinished versions start."""
    folder, name = os.path.split(path)
    return folder, f".{name[:40]}."


def _beside(path: str) -> str:
    return "/".join(_hidden(path)) + leftovers.owned_name() + PARTIAL


def sync(path: str) -> None:
    """Wait until a local file's bytes, or a folder's names, would survive a power cut."""
    if os.name == "nt" and os.path.isdir(path):
        return
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot sync, and a folder may be open to writing alone.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def sync_tree(root: str) -> None:
    for folder, _, names in os.walk(root, topdown=False):
        for name in names:
            if not name.endswith(PARTIAL):
                sync(os.path.join(folder, name))
        sync(folder)


@contextmanager
def replacing(path: str, *, durable: bool) -> Iterator[BinaryIO]:
    """A local file that takes its name when the block ends well. If `durable`, it is on the disk by then."""
    partial = _beside(path)
    try:
        with open(partial, "xb") as file:
            yield file
        if durable:
            sync(partial)
            with suppress(FileNotFoundError):
                shutil.copymode(path, partial)
        os.replace(partial, path)
    except BaseException:
        leftovers.delete(partial)
        raise
    if durable:
        sync(os.path.dirname(path))


@contextmanager
def _output(target: Location) -> Iterator[str]:
    """The local path at which to make an output: its own, or a temporary one to be uploaded."""
    with ExitStack() as stack:
        try:
            if target.is_local:
                leftovers.sweep(*_hidden(path := os.path.realpath(target.address)))
            else:
                stack.callback(leftovers.delete, folder := leftovers.temporary_folder())
                path = os.path.join(folder, "output")
            yield path
        except OSError as error:
            if isinstance(error, LargescaleError):
                raise
            with target.failing_as(f"write {target}"):
                raise


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A user's output file, at a path or URL, that takes its name only when the block ends well."""
    target = Location.of(path)
    with _output(target) as local:
        with replacing(local, durable=target.is_local) as file:
            yield file
        if not target.is_local:
            retried(_upload, local, [""], target)


@contextmanager
def whole_folder(target: Location) -> Iterator[str]:
    """A local folder that becomes the zarr group at `target` when the block ends well."""
    with _output(target) as local:
        staging = _beside(local)
        try:
            yield staging
            if target.is_local:
                _swap(staging, local)
                return
            found = (os.path.join(folder, name) for folder, _, names in os.walk(staging) for name in names)
            names = [file.removeprefix(staging).replace(os.sep, "/") for file in found]
            retried(_upload, staging, sorted(names, key="/zarr.json".__eq__), target)
        finally:
            leftovers.delete(staging)


def _swap(staging: str, final: str) -> None:
    sync_tree(staging)
    with suppress(FileNotFoundError):
        os.rename(final, old := _beside(final))
    try:
        os.rename(staging, final)
    except BaseException:
        with suppress(FileNotFoundError):
            os.rename(old, final)
        raise
    sync(os.path.dirname(final))
    leftovers.delete(old)


def _upload(local: str, names: list[str], target: Location) -> None:
    """Copy each of `local + name` to `target + name`, in order, once all of them have been uploaded.

    An object store cannot rename a folder. So a group's metadata, without which nothing opens, is the first
    to go and the last to come.
    """
    with target.failing_as(f"write {target}"):
        fs, partial = target.fs, _beside(target.path)
        folder, prefix = _hidden(target.path)
        with suppress(FileNotFoundError, PermissionError):
            for entry in fs.ls(folder, detail=False):
                name = entry.rstrip("/").rpartition("/")[2]
                if name.startswith(prefix) and leftovers.is_abandoned(name):
                    fs.rm(entry, recursive=True)
        for name in names:
            fs.makedirs(os.path.dirname(partial + name), exist_ok=True)
            fs.put_file(local + name, partial + name)
        for doomed in (f"{target.path}/zarr.json", target.path) if os.path.isdir(local) else ():
            with suppress(FileNotFoundError):
                fs.rm(doomed, recursive=True)
        for name in names:
            fs.makedirs(os.path.dirname(target.path + name), exist_ok=True)
            fs.cp_file(partial + name, target.path + name)
        fs.rm(partial, recursive=True)
