"""Users' data, from any supported file or object, as rows. Each format is imported only when it is met."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from largescale.errors import InputError
from largescale.io.formats.location import COMPRESSIONS, Location
from largescale.io.formats.matrix import listing, refuse_key
from largescale.io.rows import Rows, RowStream, Source

#: The module that reads each extension.
FORMATS = {
    **dict.fromkeys((".zarr", ".zip"), "zarr_store"),
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "delimited"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad"), "hdf5"),
    **dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight"),
    ".mat": "matlab",
}
#: The formats whose rows may be spread over a folder or a glob.
SHARDED = ("npy", "parquet")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
#: A label and then index:value pairs. Such files are often called .txt, or have no extension.
SVMLIGHT_LINE = re.compile(
    rb"^[-+.\deE]+[ \t]+(qid:\d+[ \t]+)?(\d+:[-+.\deE]+[ \t]*)+(#.*)?\r?$", re.MULTILINE
)


def reader(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _format_of(file: Location) -> str:
    packed = file.suffix in COMPRESSIONS
    suffix = Location.of(file.public[: -len(file.suffix)]).suffix if packed else file.suffix
    name = FORMATS.get(suffix)
    if name is None or suffix == ".txt":
        with file.unpacked() as text:
            name = "svmlight" if SVMLIGHT_LINE.search(text.read(1 << 16) + text.readline(1 << 22)) else name
    if name is None:
        advice = (
            "Save the sheet as CSV." if suffix in (".xlsx", ".xls", ".ods") else f"Use {' '.join(FORMATS)}"
        )
        raise InputError(f"{file} does not have the extension of a format that can be read. {advice}")
    if packed and name not in ("delimited", "svmlight"):
        raise InputError(f"{file} is compressed. Unpack it first.")
    return name


def _shards(folder: Location) -> list[Location]:
    everything = folder.files()
    if files := [file for file in everything if FORMATS.get(file.suffix) in SHARDED]:
        return files
    stores = sorted(
        (f.name.removesuffix("/zarr.json") for f in everything if f.name.endswith("/zarr.json")), key=len
    )
    hint = f" There is a zarr store further down, at {stores[0]}." if stores else ""
    raise InputError(f"The folder {folder} is not a zarr store, and has no .npy or Parquet files.{hint}")


def identify(location: Location) -> tuple[str, Any]:
    """The module that reads a path, and what it takes: a list of files if it is SHARDED, else one path."""
    if location.fs.isfile(location.path):
        files = [location]
    elif any(location.holds(marker) for marker in ZARR_MARKERS):
        return "zarr_store", location
    elif location.fs.isdir(location.path):
        files = _shards(location)
    elif not (files := location.files()):
        location.fs.info(location.path)  # Raises with the reason, which may be a refusal of access.
        raise InputError(f"{location} is not a regular file or a folder.")
    if len(files) == 1 and files[0] != location and not location.fs.isdir(location.path):
        return identify(files[0])
    if len(files) > 1 and {FORMATS.get(file.suffix) for file in files} not in [{name} for name in SHARDED]:
        raise InputError(
            f"{location} stands for {len(files)} files ({listing(sorted({f.suffix for f in files}))}). "
            "Several files must be all .npy or all Parquet: pick them with a pattern such as 'part-*.npy'."
        )
    name = _format_of(files[0])
    return name, files if name in SHARDED else files[0]


def library_of(value: object) -> str:
    """The table or array library that an object comes from, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((p for p in packages if p in ("zarr", "h5py", "pandas", "pyarrow", "anndata")), "")


def open_rows(source: Any, *, key: str | None = None, exclude: Sequence[str | None] = ()) -> Rows | RowStream:
    """Open a path, glob, folder, URL or object as rows of features.

    `key` picks among several matrices. `exclude` names the id and label columns, which are not features.
    """
    if isinstance(source, Source):
        return source  # type: ignore[return-value]
    declared = [name for name in exclude if name is not None]
    if isinstance(source, str | os.PathLike):
        location = Location.of(source)
        with location.reading():
            name, where = identify(location)
            return (reader(name).open_files if name in SHARDED else reader(name).open_file)(
                where, key, declared
            )
    library = library_of(source)
    if module := {"zarr": "zarr_store", "h5py": "hdf5", "anndata": "anndata"}.get(library):
        return reader(module).open_object(source, key)
    if module := {"pandas": "frames", "pyarrow": "arrow"}.get(library):
        return reader(module).open_object(source, key, declared)
    refuse_key("An array", key)
    return reader("memory").open_array(source)
