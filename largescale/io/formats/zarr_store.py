"""Zarr 2 and 3: folders, zip files and URLs, always opened for reading only."""

import os
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, ObjectStore, ZipStore

from largescale.errors import InputError
from largescale.io.formats import ZARR_MARKERS
from largescale.io.formats.anndata import open_tree, tree_columns
from largescale.io.formats.columns import Columns
from largescale.io.formats.hierarchy import Tree
from largescale.io.formats.location import Location
from largescale.io.rows import Source

#: Codecs that only transform bytes. A store's metadata may name any installed codec, pickle included.
SAFE_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "pcodec", "zfpy", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle", "transpose"),
    *("bytes", "sharding_indexed", "vlen-bytes", "vlen-utf8"),
}


def _codec_names(codecs: Any) -> Iterator[str]:
    for codec in filter(None, codecs or ()):
        # numcodecs lets an "id" among the settings of a format 3 codec stand in for its name.
        settings = codec.get("configuration", {})
        yield from (name.removeprefix("numcodecs.") for name in (codec.get("name"),) if name)
        yield from (name for name in (codec.get("id"), settings.get("id")) if name)
        yield from _codec_names([*settings.get("codecs", ()), *settings.get("index_codecs", ())])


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

    def stamp(self, path: str) -> str:
        if not self.location.address:  # A caller's own store tells nothing of its changes.
            return uuid.uuid4().hex
        if self.location.fs.isfile(self.location.path):
            return self.location.stamp()
        return repr([file.stamp() for file in Location.of(f"{self.location.address}/{path}").files()])


def _folder_in_zip(location: Location) -> str:
    """Where the store starts: zipping a folder puts its name before every entry."""
    with location.open() as file, zipfile.ZipFile(file) as archive:
        parts = [name.rpartition("/") for name in archive.namelist()]
    if not (folders := [folder for folder, _, name in parts if name in ZARR_MARKERS]):
        raise InputError(f"{location} is a zip file with no zarr store in it. Unpack it first.")
    return min(folders, key=len)


def tree_at(location: Location, path: str | None = None) -> ZarrTree:
    store: Any
    with location.reading("zarr"):
        if location.fs.isfile(location.path):
            path = _folder_in_zip(location) if path is None else path
            store = (
                ZipStore(location.address, mode="r") if location.is_local else f"zip://::{location.address}"
            )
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
