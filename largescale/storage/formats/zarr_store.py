"""Zarr 2 and 3: folders, zip files and URLs, always opened for reading only."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.storage.formats.hierarchy import Tree, open_tree
from largescale.storage.formats.location import Location
from largescale.storage.rows import Source

MARKERS = ("zarr.json", ".zarray", ".zgroup")
#: Codecs that only transform bytes. A store's metadata may name any installed codec, pickle included.
SAFE_CODECS = frozenset(
    [
        "adler32",
        "astype",
        "bitround",
        "blosc",
        "bytes",
        "bz2",
        "crc32",
        "crc32c",
        "delta",
        "fixedscaleoffset",
        "fletcher32",
        "gzip",
        "jenkins_lookup3",
        "lz4",
        "lzma",
        "packbits",
        "pcodec",
        "quantize",
        "sharding_indexed",
        "shuffle",
        "transpose",
        "vlen-bytes",
        "vlen-utf8",
        "zfpy",
        "zlib",
        "zstd",
    ]
)


def _codec_names(codecs: Any) -> Iterator[str]:
    for codec in codecs or ():
        if codec:
            yield codec.get("id") or codec["name"].removeprefix("numcodecs.")
            for nested in ("codecs", "index_codecs"):
                yield from _codec_names(codec.get("configuration", {}).get(nested))


class ZarrTree(Tree):
    def __init__(self, root: Any, location: Location) -> None:
        self.root, self.location, self.name = root, location, location.name
        self.in_memory = isinstance(root.store, MemoryStore)
        self._nodes: dict[str, Any] = {}

    def reading(self) -> AbstractContextManager[None]:
        return self.location.reading("zarr")

    def node(self, path: str) -> Any:
        if path not in self._nodes:
            with self.reading():
                node = self.root[path] if path else self.root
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


def _folder_in_zip(location: Location) -> str:
    """Where the store starts: zipping a folder puts its name before every entry."""
    with location.open() as file, zipfile.ZipFile(file) as archive:
        parts = [name.rpartition("/") for name in archive.namelist()]
    if not (folders := [folder for folder, _, name in parts if name in MARKERS]):
        raise InputError(f"{location} is a zip file with no zarr store in it. Unpack it first.")
    return min(folders, key=len)


def tree_at(location: Location) -> ZarrTree:
    store: Any
    with location.reading("zarr"):
        if location.fs.isfile(location.path):
            store = (
                ZipStore(location.address, mode="r") if location.is_local else f"zip://::{location.address}"
            )
            return ZarrTree(zarr.open(store, mode="r", path=_folder_in_zip(location)), location)
        store = LocalStore(location.address, read_only=True) if location.is_local else location.address
        return ZarrTree(zarr.open(store, mode="r"), location)


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> Source:
    return open_tree(tree_at(location), key)


def open_object(node: Any, key: str | None) -> Source:
    if isinstance(node.store, LocalStore):  # Its root may be relative, which a worker could not follow.
        return open_file(Location.of(node.store.root / node.path), key, ())
    return open_tree(ZarrTree(node, Location("", f"the zarr {type(node).__name__.lower()}")), key)


def read_vector(location: Location, key: str | None) -> Iterator[Array]:
    return tree_at(location).label_vector(key)
