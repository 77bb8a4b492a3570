"""Zarr 2 and 3: folders, zip files and URLs, always opened for reading only."""

import os
import re
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ObjectStore, ZipStore

from largescale.errors import InputError
from largescale.io.formats import ZARR_MARKERS
from largescale.io.formats.anndata import open_tree, tree_columns
from largescale.io.formats.columns import Columns
from largescale.io.formats.hierarchy import Tree
from largescale.io.formats.location import Location
from largescale.io.rows import BlankRows, Source

#: Codecs that only transform bytes. A store's metadata may name any installed codec, pickle included.
SAFE_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "pcodec", "zfpy", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle", "transpose"),
    *("bytes", "sharding_indexed", "vlen-bytes", "vlen-utf8"),
}
#: The end of the key of a matrix's chunk, in any of zarr's encodings, with its number down the rows.
CHUNK_KEY = re.compile(r"(?:^|/|c\.)(\d+)[./]\d+$")


def _codec_names(codecs: Any) -> Iterator[str]:
    for codec in filter(None, codecs or ()):
        # numcodecs lets an "id" among the settings of a format 3 codec stand in for its name.
        settings = codec.get("configuration", {})
        yield from (name.removeprefix("numcodecs.") for name in (codec.get("name"),) if name)
        yield from (name for name in (codec.get("id"), settings.get("id")) if name)
        yield from _codec_names([*settings.get("codecs", ()), *settings.get("index_codecs", ())])


async def _keys(store: Any, prefix: str) -> list[str]:
    try:
        return [key async for key in store.list_prefix(prefix)]
    except (FileNotFoundError, PermissionError):
        return []


class ZarrTree(Tree):
    def __init__(self, root: Any, location: Location) -> None:
        self.root, self.location, self.name = root, location, location.name
        self.in_memory = not location.address and not isinstance(root.store, FsspecStore | ObjectStore)
        self._nodes: dict[str, Any] = {}

    def reading(self) -> AbstractContextManager[None]:
        return self.location.reading("zarr")

    def node(self, path: str) -> Any:
        if path not in self._nodes:
            with self.reading():
                node = self.root if not path else None if self.is_array("") else self.root.get(path)
                if isinstance(node, zarr.Array):
                    self._check_codecs(path, node.metadata.to_dict())
            self._nodes[path] = node
        return self._nodes[path]

    def _check_codecs(self, path: str, metadata: dict[str, Any]) -> None:
        codecs = [*metadata.get("codecs", ()), *(metadata.get("filters") or ()), metadata.get("compressor")]
        if unsafe := set(_codec_names(codecs)) - SAFE_CODECS:
            raise InputError(
                f"{self.describe(path)} is encoded with {min(unsafe)!r}, which is not among the codecs known "
                "to be safe to decode. Save it with a plain compressor such as zstd or blosc."
            )

    def arrays(self) -> dict[str, Any]:
        if isinstance(self.root, zarr.Array):
            return {"": self.root}
        with self.reading():
            members = dict(self.root.members(max_depth=None))
        return {path: members[path] for path in sorted(members) if isinstance(members[path], zarr.Array)}

    def blank(self, path: str) -> BlankRows | None:
        """zarr omits a chunk that holds only the fill value, so one that was lost looks just the same."""
        array = self.node(path)
        height, prefix = (array.shards or array.chunks)[0], f"{array.path}/".lstrip("/")
        with self.reading():
            keys = sync(_keys(array.store, prefix)) if array.store.supports_listing else []
        if not any(key.endswith(ZARR_MARKERS) for key in keys):  # Not every server lists what it holds.
            return None
        stored = {int(match[1]) for key in keys if (match := CHUNK_KEY.search(key))}
        absent = np.setdiff1d(np.arange(-(-array.shape[0] // height)), list(stored))
        if not len(absent):
            return None
        ranges = np.minimum((absent[:, None] + [0, 1]) * height, array.shape[0])
        chunk = array.metadata.encode_chunk_key((int(absent[0]), 0))
        return BlankRows(
            ranges,
            f"{np.diff(ranges).sum():,} rows of {self.describe(path)}, from row {ranges[0, 0]:,}, "
            f"lie wholly in chunks that are not there, such as {prefix}{chunk}. Either they were never "
            "filled or the store is incomplete. They are read as blank, and marked as unreached.",
        )

    def stamp(self, path: str) -> str:
        if not self.location.address:  # A caller's own store tells nothing of its changes.
            return uuid.uuid4().hex
        if _is_zip(self.location):
            return self.location.stamp()
        files = Location.of(f"{self.location.address}/{path}").files()
        return repr([file.stamp() for file in files] or uuid.uuid4().hex)


def _is_zip(location: Location) -> bool:
    """A web server answers for a folder as it does for a file, with a page that lists it."""
    return location.kind() == "file" and (
        location.is_local or location.suffix == ".zip" or not any(map(location.holds, ZARR_MARKERS))
    )


def _folder_in_zip(location: Location) -> str:
    """Where the store starts: zipping a folder puts its name before every entry."""
    with location.open() as file, zipfile.ZipFile(file) as archive:
        parts = [name.rpartition("/") for name in archive.namelist()]
    if not (folders := [folder for folder, _, name in parts if name in ZARR_MARKERS]):
        raise InputError(f"{location} is a zip file with no zarr store in it. Unpack it first.")
    return min(folders, key=len)


def _zip_store(location: Location) -> Any:
    if location.is_local:
        return ZipStore(location.address, mode="r")
    # Older versions of fsspec let zipfile's KeyError through for a member that is not there.
    absent = (FileNotFoundError, IsADirectoryError, NotADirectoryError, KeyError)
    return FsspecStore.from_url(f"zip://::{location.address}", read_only=True, allowed_exceptions=absent)


def tree_at(location: Location, path: str | None = None) -> ZarrTree:
    store: Any
    with location.reading("zarr"):
        if _is_zip(location):
            path = _folder_in_zip(location) if path is None else path
            store = _zip_store(location)
        else:
            store = LocalStore(location.address, read_only=True) if location.is_local else location.address
        return ZarrTree(zarr.open(store, mode="r", path=path), location)


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> Source:
    return open_tree(tree_at(location), key)


def open_columns(location: Location) -> Columns:
    return tree_columns(tree_at(location))


def open_object(node: Any, key: str | None) -> Source:
    # Stores on disk are opened afresh: the caller's may be writable, or at a relative path.
    if isinstance(node.store, LocalStore):
        tree = tree_at(Location.of(os.path.join(node.store.root, node.path)))
    elif isinstance(node.store, ZipStore) and node.store.read_only:
        tree = tree_at(Location.of(str(node.store.path)), node.path)
    else:
        tree = ZarrTree(node, Location("", f"the zarr {type(node).__name__.lower()}"))
    return open_tree(tree, key)
