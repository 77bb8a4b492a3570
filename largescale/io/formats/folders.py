"""The files that make up one input: all that a folder or a glob holds, and only those."""

import os
import re
import warnings
from collections.abc import Sequence
from urllib.parse import unquote

from largescale.errors import InputError
from largescale.io.formats.location import Location, _natural
from largescale.io.formats.matrix import listing

#: Hugging Face and TensorFlow say in each shard's name how many there are.
SHARD_NAME = re.compile(r"(.*)-\d+-of-(\d+)[^/]*")
#: Folders whose own log says which of their files are alive.
LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


class Shards(list[Location]):
    """Files, with the folder that they were found in. Its subfolders may name partitions."""

    def __init__(self, files: Sequence[Location], within: Location) -> None:
        super().__init__(files)
        self.root = re.sub(r"[^/]*[*?[].*", "", within.public)


def is_parquet(file: Location) -> bool:
    """Hive and Spark write files with no extension, or with one of their own."""
    with file.fs.open(file.path, "rb", block_size=1 << 16) as opened:
        return opened.read(4) == b"PAR1"


def _local_files(folder: Location) -> list[Location]:
    """Links are followed, and a folder that cannot be listed is an error, as in pyarrow's datasets."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for root, folders, names in os.walk(folder.address, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if name[0] not in "._"]
        found += [os.path.join(root, name) for name in names if name[0] not in "._"]
    return [Location.of(path) for path in sorted(found, key=_natural)]


def _live_files(table: Location) -> list[Location]:
    from deltalake import DeltaTable

    delta = DeltaTable(table.address)
    protocol = delta.protocol()
    if protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - {"timestampNtz"}:
        raise InputError(
            f"{table} is a Delta table with deletion vectors or renamed columns, so its files alone do not "
            "tell its rows. Export it as plain Parquet."
        )
    paths = [uri if os.path.exists(uri) or not table.is_local else unquote(uri) for uri in delta.file_uris()]
    return [Location.of(path) for path in sorted(paths, key=_natural)]


def _refuse_logged(folder: Location, files: Sequence[Location]) -> None:
    """Part of a table, or one in a format that is not read, may hold files that were deleted from it."""
    above = {re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", file.address) for file in files}
    logged = [
        kind for root in above for log, kind in LOGS.items() if Location.of(root).kind(log) == "directory"
    ]
    logged += ["Iceberg" for file in files if re.search(r"/metadata/[^/]*\.metadata\.json$", file.address)]
    if logged:
        advice = "Give the table's own folder" if logged[0] == "Delta" else "Export it as plain Parquet"
        raise InputError(f"{folder} has files of a {logged[0]} table, some of which may be dead. {advice}.")


def _check_sets(folder: Location, files: Sequence[Location], is_folder: bool) -> None:
    """Shards that say how many they are must be of one export. A pattern may pick some of them."""
    exports: dict[str, dict[int, list[str]]] = {}
    for file in files:
        if match := SHARD_NAME.fullmatch(file.public):
            exports.setdefault(match[1], {}).setdefault(int(match[2]), []).append(
                file.public.rpartition("/")[2]
            )
    for sets in exports.values():
        total, names = list(sets.items())[-1]
        if len(sets) > 1:
            examples = listing([names[0] for names in sets.values()])
            raise InputError(
                f"{folder} holds shards of two exports, such as {examples}. Delete the older, or pick one "
                f"with a pattern such as '*{names[0][names[0].rindex('-of-') :]}'."
            )
        if is_folder and len(names) < total:
            message = f"{folder} has only {len(names):,} of the {total:,} shards that go with {names[0]!r}."
            warnings.warn(message, stacklevel=2)


def files_of(location: Location) -> list[Location]:
    """In natural order, and without hidden ones."""
    is_folder = location.kind() == "directory"
    if is_folder and location.kind("_delta_log") == "directory":
        return _live_files(location)
    files = _local_files(location) if is_folder and location.is_local else location.files()
    if is_folder or len(files) > 1:
        _refuse_logged(location, files)
    _check_sets(location, files, is_folder)
    return files
