"""Users' data, from any supported file or object, as rows. Each format is imported only when it is met."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from largescale.errors import InputError
from largescale.io.failures import retried
from largescale.io.formats.folders import Shards, files_of, is_parquet
from largescale.io.formats.location import COMPRESSIONS, Location
from largescale.io.formats.matrix import listing, refuse_key
from largescale.io.formats.table import Table
from largescale.io.rows import Choice, Rows, RowStream, Source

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
#: The module that opens each library's objects.
OBJECTS = {
    **{"zarr": "zarr_store", "h5py": "hdf5", "anndata": "anndata"},
    **{"pandas": "frames", "pyarrow": "arrow", "polars": "arrow"},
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
    if name is None and not packed and is_parquet(file):
        return "parquet"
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


def _sharded_format(file: Location) -> str | None:
    name = FORMATS.get(file.suffix)
    return "parquet" if name is None and is_parquet(file) else name


def _several(location: Location, is_folder: bool) -> tuple[str, Shards] | Location:
    """The shards of a folder or a glob, or the one path that a glob stands for."""
    everything = files_of(location)
    if not is_folder and len(everything) == 1 and FORMATS.get(everything[0].suffix) not in SHARDED:
        return everything[0]
    if not everything and not is_folder:
        location.fs.info(location.path)  # Raises with the reason, which may be a refusal of access.
        raise InputError(f"{location} is not a regular file or a folder.")
    stores = sorted((f.name.rpartition("/")[0] for f in everything if f.name.endswith("/zarr.json")), key=len)
    formats = {file: FORMATS.get(file.suffix) if stores else _sharded_format(file) for file in everything}
    # A folder may also hold notes and label files, whereas all that a pattern matches is meant.
    if not (formats := {file: name for file, name in formats.items() if name in SHARDED or not is_folder}):
        hint = f" There is a zarr store further down, at {stores[0]}." if stores else ""
        raise InputError(
            f"The folder {location} is not a zarr store, and has no .npy or Parquet files.{hint}"
        )
    if set(formats.values()) not in [{name} for name in SHARDED]:
        raise InputError(
            f"{location} stands for {len(formats)} files ({listing(sorted({f.suffix for f in formats}))}). "
            "Several files must be all .npy or all Parquet: pick them with a pattern such as 'part-*.npy'."
        )
    return str(next(iter(formats.values()))), Shards(list(formats), location)


def identify(location: Location) -> tuple[str, Any]:
    """The module that reads a path, and what it takes: `Shards` if it is SHARDED, else one path."""
    is_file = (kind := location.kind()) == "file"
    # A web server answers for a folder too, with a page that lists it.
    may_be_store = not is_file or (
        not location.is_local and FORMATS.get(location.suffix) in (None, "zarr_store")
    )
    if may_be_store and location.suffix != ".zip" and any(location.holds(marker) for marker in ZARR_MARKERS):
        return "zarr_store", location
    if is_file:
        name = _format_of(location)
        return name, Shards([location], location) if name in SHARDED else location
    found = _several(location, kind == "directory")
    return identify(found) if isinstance(found, Location) else found


def library_of(value: object) -> str:
    """The table or array library that an object comes from, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((p for p in packages if p in ("zarr", "h5py", "pandas", "pyarrow", "polars", "anndata")), "")


def _open_path(location: Location, key: str | None, declared: Sequence[str]) -> Source:
    with location.reading():
        name, where = identify(location)
        return (reader(name).open_files if name in SHARDED else reader(name).open_file)(where, key, declared)


def _open_object(source: Any, key: str | None) -> Source:
    is_dask_frame = hasattr(source, "__dask_graph__") and hasattr(source, "columns")
    if module := "frames" if is_dask_frame else OBJECTS.get(library_of(source)):
        return reader(module).open_object(source, key)
    refuse_key("An array", key)
    return reader("memory").open_array(source)


def _names(given: str | Sequence[Any]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given if name is not None]


def open_rows(
    source: Any,
    *,
    key: str | None = None,
    exclude: Sequence[str | None] = (),
    columns: Sequence[str] | None = None,
    drop_columns: Sequence[str] = (),
) -> Rows | RowStream:
    """Open a path, glob, folder, URL or object as rows of features.

    `key` picks among several matrices. `exclude` names the id and label columns, which are not features.
    Of the other named columns, `columns` are the features, and `drop_columns` are not.
    """
    if isinstance(source, Source):
        return source  # type: ignore[return-value]
    choice = Choice(key, _names(exclude), None if columns is None else _names(columns), _names(drop_columns))
    if isinstance(source, str | os.PathLike):
        declared = [*choice.declared, *(choice.columns or ()), *choice.dropped]
        opened = retried(_open_path, Location.of(source), key, declared)
    else:
        opened = _open_object(source, key)
    opened.choice = choice
    if isinstance(opened, Table):
        opened.check_choice()
    elif (columns is not None or drop_columns) and opened.columns is None:
        raise InputError(
            "The features of this input have no names, so none can be chosen or dropped by name."
        )
    return opened  # type: ignore[return-value]
