"""Users' data, from any supported file or object, as rows. Each format is imported only when it is met."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from largescale.errors import InputError
from largescale.storage.formats.location import Location
from largescale.storage.formats.matrix import listing, refuse_key
from largescale.storage.rows import Rows, RowStream, Source

#: The module that reads each extension.
FORMATS = {
    ".zarr": "zarr_store",
    ".zip": "zarr_store",
    ".npy": "npy",
    ".npz": "npz",
}
#: The formats whose rows may be spread over a folder or a glob.
SHARDED = ("npy", "parquet")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def reader(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def identify(location: Location) -> tuple[str, list[Location]]:
    """The name of the module that reads a path, and the files that the path stands for."""
    if location.fs.isfile(location.path):
        files = [location]
    elif any(location.holds(marker) for marker in ZARR_MARKERS):
        return "zarr_store", [location]
    elif location.fs.isdir(location.path):
        files = [file for file in location.files() if FORMATS.get(file.suffix) in SHARDED]
        if not files:
            raise InputError(f"The folder {location} is not a zarr store, and has no .npy or Parquet files.")
    elif not (files := location.files()):
        raise InputError(f"{location} does not exist.")
    names = {FORMATS.get(file.suffix, "") for file in files}
    if len(files) > 1 and (len(names) > 1 or not names <= set(SHARDED)):
        raise InputError(
            f"{location} stands for {len(files)} files ({listing(sorted({f.suffix for f in files}))}). "
            "Several files must be all .npy or all Parquet: pick them with a pattern such as 'part-*.npy'."
        )
    if names == {""}:
        raise InputError(f"Cannot tell the format of {files[0]} from its name. Known: {' '.join(FORMATS)}.")
    return names.pop(), files


def library_of(value: object) -> str:
    """The table or array library that an object comes from, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((p for p in packages if p in ("zarr", "h5py", "pandas", "pyarrow", "anndata")), "")


def open_rows(source: Any, *, key: str | None = None, exclude: Sequence[str] = ()) -> Rows | RowStream:
    """Open a path, glob, folder, URL or object as rows of features.

    `key` picks among several matrices. `exclude` names the id and label columns, which are not features.
    """
    if isinstance(source, Source):
        return source  # type: ignore[return-value]
    exclude = [name for name in exclude if name is not None]
    if isinstance(source, str | os.PathLike):
        location = Location.of(source)
        with location.reading():
            name, files = identify(location)
            if name in SHARDED:
                return reader(name).open_files(files, key, exclude)
            return reader(name).open_file(files[0], key, exclude)
    match library_of(source):
        case "zarr":
            return reader("zarr_store").open_object(source, key)
    refuse_key("An array", key)
    return reader("memory").open_array(source)
