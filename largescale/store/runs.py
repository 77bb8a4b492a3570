"""Stores that users name: a run, a saved model, a saved graph or a work folder.

Each is a zarr group of immutable stages. Its marker names the current result, and is replaced only once the
new one is whole and on the disk. The stages of the result before it stay, for those who have it open.
"""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from largescale.blocks import Array
from largescale.errors import DamagedStoreError, InputError, ReplacedError, StorageError
from largescale.io import leftovers
from largescale.store import marker, records
from largescale.store.claims import Claim, claimed
from largescale.store.files import Files
from largescale.store.marker import BORROWED, SCRATCH, STAGES
from largescale.store.stores import Column, FileStore, Store

Location = str | os.PathLike[str]
#: An empty file of this suffix in BORROWED keeps a stage that the store's own results may not need.
PIN = ".pin"
#: Labels and limits are checked after a table is imported. Fewer bytes than this take seconds to make again.
WORTH_KEEPING = 100_000_000
_held: ContextVar[tuple[Claim, ...]] = ContextVar("held", default=())


def shown(location: Location) -> str:
    """A path as the user gave it, or a URL without its secrets."""
    files = Files(location)
    return os.fspath(location) if files.local else files.name


@contextmanager
def _at_the_start() -> Iterator[None]:
    """A place that is missing or forbidden before any work is done is bad input."""
    try:
        yield
    except StorageError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise


def check_writable(location: Location, kind: str | None = None) -> Files:
    """Refuse a place that holds anything but our own store, or a result that `kind` should not replace."""
    files = Files(location)
    with _at_the_start():
        # Listed first: another job may be marking the same new folder right now.
        occupied = bool(marker.contents(files)) or files.kind() == "file"
        if found := marker.read(files):
            if kind not in (None, held := found["kind"]):
                raise InputError(
                    f"{files.name} holds a {held}, which a {kind} would replace. Choose a new path."
                )
        elif occupied and (found is None or not marker.holds_only_stages(files)):
            raise InputError(
                f"{files.name} already holds something that is not a largescale store. Choose a new path."
            )
    return files


def mark_work_folder(files: Files) -> None:
    with _at_the_start():
        Files(files.address, durable=True).write(marker.ROOT, [marker.content(kind=marker.WORK_FOLDER)])


def clear_abandoned(files: Files) -> None:
    """Delete what killed jobs left and no rerun will use: claims, half-written files and passing scratch."""
    for folder in "", SCRATCH, BORROWED:
        for name in filter(leftovers.is_abandoned, files.names(folder, unfinished=True)):
            # A claim from another machine ends by its silence, not by its age.
            if folder or leftovers.owner_has_died(name):
                files.discard(f"{folder}/{name}".lstrip("/"))


class PublishedStore(FileStore):
    """A store as it was when one result was read from it."""

    def __init__(self, files: Files, current: str) -> None:
        super().__init__(files)
        self.current = current

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DamagedStoreError:
            if not self.files.exists():
                raise ReplacedError(
                    f"{self.files.name} has been moved or deleted since it was opened."
                ) from None
            if (marker.read(self.files) or {}).get("current", self.current) != self.current:
                raise ReplacedError(
                    f"{self.files.name} has been refitted since it was opened. Load it again."
                ) from None
            raise

    def read_chunk(self, column: Column, number: int) -> Array:
        with self._explained():
            return super().read_chunk(column, number)

    def load(self, path: str) -> Any:
        with self._explained():
            return super().load(path)


def read(location: Location) -> tuple[str, Any]:
    """The kind and the current result of a store."""
    files = Files(location)
    with _at_the_start():
        if not (found := marker.read(files)):
            if found is not None and marker.holds_only_stages(files):
                raise files.damaged(marker.ROOT, "missing or damaged")
            problem = "is not a largescale run, model or graph" if files.exists() else "does not exist"
            raise InputError(f"{files.name} {problem}.")
    if "current" not in found:
        raise InputError(f"{files.name} holds no finished result. Run the command that made it again.")
    try:
        return found["kind"], PublishedStore(files, found["current"]).load(found["current"])
    except ReplacedError:
        return read(location)


class Destination:
    def __init__(self, claim: Claim, kind: str) -> None:
        self._claim, self._files, self.kind = claim, claim.files, kind

    def publish(self, result: Any) -> None:
        """Bring in the stages that `result` needs, make it current, and delete what nobody needs now."""
        files, store = self._files, FileStore(Files(self._files.address, durable=True))
        self._claim.check(afresh=True)
        earlier = marker.read(files) or {}
        needed = copy_stages(result, store)
        store.save(current := f"{STAGES}/result-{uuid.uuid4().hex[:16]}", result)
        for stage in (*needed, current):
            files.sync(stage)
        stages = {f"{STAGES}/{name}" for name in files.names(STAGES, unfinished=True) - {marker.ROOT}}
        self._claim.commit(
            marker.ROOT, marker.content(kind=self.kind, current=current, stages=sorted(needed))
        )
        # Format 1 did not list a result's stages. A result's own record is read whole, so it can go at once.
        still_open = set(earlier.get("stages", stages if "current" in earlier else ())) - {
            earlier.get("current")
        }
        # The result is out. What cannot be deleted now goes with the next one.
        with suppress(OSError):
            for path in (SCRATCH, marker.OLD_LOCK, *sorted(stages - needed - still_open - {current})):
                if not files.exists(pin_of(path)):
                    self._claim.check(afresh=True)
                    files.remove(path)


def pin_of(stage: str) -> str:
    return f"{BORROWED}/{stage.rpartition('/')[2]}{PIN}"


def claim_on(files: Files) -> Claim | None:
    """The claim of the `destination` that the caller is within, if that is this store."""

    def place(files: Files) -> str:
        return os.path.realpath(files.root) if files.local else files.address

    return next((claim for claim in _held.get() if place(claim.files) == place(files)), None)


def _stage_of(column: Column) -> str:
    return column.path.rpartition("/")[0]


def stages_of(result: Any) -> dict[str, Store]:
    """The stages that `result` has columns of, and the store of each."""
    return {_stage_of(column): column.store for column in records.handles(result)}


def copy_column(column: Column, target: Store) -> Column:
    copy = target.column(**column.describe())
    for number in range(column.n_chunks):
        target.write_chunk(copy, number, column[number])
    return copy


def copy_stages(result: Any, target: Store) -> set[str]:
    """Make `target` hold every stage that `result` has a column of. Returns their paths."""
    sources = stages_of(result)
    for stage, source in sources.items():
        if source.address is None or source.address != target.address or not target.is_complete(stage):
            record = source.load(stage)
            for column in records.handles(record):
                if _stage_of(column) == stage:
                    copy_column(column, target)
            target.save(stage, bound_to(target, record))
    return set(sources)


def bound_to(store: Store, value: Any) -> Any:
    """The same value, with its columns read from another store."""
    encoded = b"".join(records.encode(value, scratch=True))
    return records.decode(encoded, lambda description: Column(store, **description), scratch=True)


def _is_worth_keeping(files: Files) -> bool:
    has_result = "current" in (marker.read(files) or {})
    return has_result or files.exists(BORROWED) or files.size(STAGES) > WORTH_KEEPING


@contextmanager
def destination(
    location: Location, kind: str, on_wait: Callable[[], None] = lambda: None
) -> Iterator[Destination]:
    """Hold a store for a result of this kind. Another job that wants it waits."""
    files = check_writable(location, kind)
    is_new = not files.exists()
    with ExitStack() as stack:
        with _at_the_start():
            claim = stack.enter_context(claimed(files, "result", on_wait))
        stack.callback(_held.reset, _held.set((*_held.get(), claim)))
        # The job that this one waited for may have made the store, or something else of it.
        if not marker.read(check_writable(location, kind)):
            claim.commit(marker.ROOT, marker.content(kind=kind))
        try:
            yield Destination(claim, kind)
        except DamagedStoreError:
            # What is missing may have been cleared by a job that took over.
            claim.check(afresh=True)
            raise
        except InputError:
            # A refused job leaves no store of its own behind, unless the corrected one would miss it.
            if is_new and not _is_worth_keeping(files):
                claim.check(afresh=True)
                claim.stop_beating()
                files.remove("")
            raise
