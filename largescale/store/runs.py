"""Stores that users name: a run, a saved model, a saved graph or a work folder.

Each is a zarr group of immutable stages. The group's attributes carry the format version and name the
current result; they are written last, so an earlier result stays readable until its replacement is whole.
"""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from largescale.errors import InputError
from largescale.store import records, zarr_layout
from largescale.store.files import Files
from largescale.store.leases import lease
from largescale.store.stores import Column, FileStore, Store

#: What is written. Every earlier format is read, through the upgrades in `kinds`.
FORMAT = 2
STAGES, SCRATCH, LOCK = "stages", "scratch", ".lock"
Location = str | os.PathLike[str]


def _marker(files: Files) -> dict[str, Any] | None:
    """Our attributes, or None if this is not one of our stores."""
    if not files.exists("zarr.json"):
        return None
    try:
        marker = json.loads(files.read("zarr.json")).get("attributes", {}).get("largescale")
    except ValueError:
        raise InputError(
            f"{files.name}/zarr.json is damaged. Delete {files.name} and make it again."
        ) from None
    if not isinstance(marker, dict) or "store_format" not in marker:
        return None
    if marker["store_format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{files.name} was written by a newer release: it has format {marker['store_format']}, and this "
            f"one reads up to format {FORMAT}. Upgrade largescale."
        )
    return marker


def _mark(files: Files, **marker: str) -> None:
    zarr_layout.write_group(files, "", {"largescale": {"store_format": FORMAT, **marker}})


def shown(location: Location) -> str:
    """A path as the user gave it, or a URL without its secrets."""
    files = Files(location)
    return os.fspath(location) if files.local else files.name


def check_writable(location: Location, kind: str | None = None) -> Files:
    """Refuse a place that holds anything but our own store, or a result that `kind` should not replace."""
    files = Files(location)
    # Listed first: another job may be marking the same new folder right now.
    occupied = files.exists() and (files.fs.isfile(files.root) or bool(files.names() - {LOCK}))
    if (marker := _marker(files)) is None:
        if occupied:
            raise InputError(
                f"{files.name} already holds something that is not a largescale store. Choose a new path."
            )
    elif kind is not None and (held := marker["kind"]) != kind:
        raise InputError(f"{files.name} holds a {held}, which a {kind} would replace. Choose a new path.")
    return files


def open_for_writing(location: Location, kind: str | None = None) -> FileStore:
    files = check_writable(location, kind)
    if _marker(files) is None:
        try:
            _mark(files, kind=kind or "work folder")
        except OSError as error:
            raise InputError(f"{files.name} cannot be written: {error.strerror or error}.") from error
    return FileStore(files)


def read(location: Location) -> tuple[str, Any]:
    """The kind and the current result of a store."""
    files = Files(location)
    if (marker := _marker(files)) is None:
        problem = "is not a largescale run, model or graph" if files.exists() else "does not exist"
        raise InputError(f"{files.name} {problem}.")
    if "current" not in marker:
        raise InputError(f"{files.name} holds no finished result. Run the command that made it again.")
    return marker["kind"], FileStore(files).load(marker["current"])


class Destination:
    def __init__(self, store: FileStore, kind: str) -> None:
        self.store, self.kind = store, kind

    def publish(self, result: Any) -> None:
        """Make `result` current, bring in the stages that it needs, and delete all else."""
        needed = copy_stages(result, self.store)
        current = f"{STAGES}/result-{uuid.uuid4().hex[:16]}"
        self.store.save(current, result)
        _mark(self.store.files, kind=self.kind, current=current)
        self.store.remove(SCRATCH)
        for name in self.store.names(STAGES) - {"zarr.json"}:
            if f"{STAGES}/{name}" not in (current, *needed):
                self.store.remove(f"{STAGES}/{name}")


def _stage_of(column: Column) -> str:
    return column.path.rpartition("/")[0]


def stages_of(result: Any) -> dict[str, Store]:
    """The stages that `result` has columns of, and the store of each."""
    return {_stage_of(column): column.store for column in records.handles(result)}


def copy_stages(result: Any, target: Store) -> set[str]:
    """Make `target` hold every stage that `result` has a column of. Returns their paths."""
    sources = stages_of(result)
    for stage, source in sources.items():
        if source.address is None or source.address != target.address:
            record = source.load(stage)
            for column in records.handles(record):
                if _stage_of(column) == stage:
                    copy = target.column(**column.describe())
                    for number in range(column.n_chunks):
                        target.write_chunk(copy, number, column[number])
            target.save(stage, bound_to(target, record))
    return set(sources)


def bound_to(store: Store, value: Any) -> Any:
    """The same value, with its columns read from another store."""
    encoded = b"".join(records.encode(value, scratch=True))
    return records.decode(encoded, lambda description: Column(store, **description), scratch=True)


@contextmanager
def destination(location: Location, kind: str, on_wait: Any = lambda: None) -> Iterator[Destination]:
    """Hold a store for a result of this kind. Another job that wants it waits."""
    is_new = not Files(location).exists()
    store = open_for_writing(location, kind)
    with lease(store.files, LOCK, on_wait):
        try:
            yield Destination(store, kind)
        except InputError:
            # A job that was refused leaves no store of its own behind.
            if is_new and "current" not in (_marker(store.files) or {}):
                store.files.remove("")
            raise
