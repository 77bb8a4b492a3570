"""Result tables, streamed to CSV, TSV, Parquet, Excel, zarr or .npy. Each appears whole or not at all."""

import fnmatch
import json
import math
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.atomic import whole_file, whole_folder
from largescale.io.failures import retried
from largescale.io.formats.location import Location

Path: TypeAlias = str | os.PathLike[str]

#: The formats of a table that someone may fill in.
SHEET_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
SUFFIXES = (*SHEET_SUFFIXES, ".zarr", ".npy")
#: The attribute that marks a zarr group as ours to replace. It lists the arrays.
MARKER = "largescale_table"


def _resolved(location: Location) -> str:
    return os.path.realpath(location.address) if location.is_local else location.public


def _location_of(source: Any) -> Location | None:
    """Where an input lives, if it is a path or an array in a local zarr store."""
    if root := getattr(getattr(source, "store", None), "root", None):
        source = os.path.join(root, source.path)
    return Location.of(source) if isinstance(source, str | os.PathLike) else None


def overlap(path: Path, source: Any) -> str | None:
    """How a path stands to an input, in words, or None if they are apart."""
    if (location := _location_of(source)) is None:
        return None
    ours, theirs = _resolved(Location.of(path)), _resolved(location)
    same_file = os.path.exists(ours) and os.path.exists(theirs) and os.path.samefile(ours, theirs)
    matched = ours.count("/") == theirs.count("/") or "**" in theirs
    if ours == theirs or same_file or (matched and fnmatch.fnmatchcase(ours, theirs)):
        return "is also"
    if ours.startswith(theirs + os.sep):
        return "lies inside"
    return "contains" if theirs.startswith(ours + os.sep) else None


def check_apart(path: Path, inputs: Sequence[Any]) -> None:
    """Refuse an output that is, holds or lies inside one of the inputs."""
    for source in inputs:
        if relation := overlap(path, source):
            raise InputError(
                f"The output {Location.of(path)} {relation} the input {_location_of(source)}. "
                "Choose another path."
            )


def _check_folder(target: Location) -> None:
    """Only an empty folder, or a table of ours with nothing added to it, may be replaced."""
    fs, path, ours = target.fs, target.path, set()
    if target.suffix != ".zarr":
        raise InputError(f"The output {target} is a folder. Choose another path.")
    with suppress(FileNotFoundError, ValueError, KeyError):
        ours = {"zarr.json", *json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"][MARKER].values()}
    if foreign := {entry.rstrip("/").rpartition("/")[2] for entry in fs.ls(path, detail=False)} - ours:
        raise InputError(
            f"{target} holds {min(foreign)!r}, which is not part of a table that largescale wrote. "
            "Choose another path, or delete it yourself."
        )


def _check_writable(path: Path, inputs: Sequence[Any], suffixes: Collection[str]) -> Location:
    target = Location.of(path)
    if target.suffix not in suffixes:
        raise InputError(
            f"The extension of {target} picks its format, and must be one of {' '.join(suffixes)}."
        )
    check_apart(path, inputs)
    retried(_check_place, target)
    return target


def check_destination(
    path: Path, *, inputs: Sequence[Any] = (), suffixes: Collection[str] = SUFFIXES
) -> None:
    """Refuse, before any work is done, a path that could not be written or should not be. Changes nothing."""
    target = _check_writable(path, inputs, suffixes)
    if target.suffix in SHEET_SUFFIXES and retried(target.kind) == "file":
        from largescale.io.given_labels import holds_given_labels  # Loads pyarrow.

        if holds_given_labels(target):
            raise InputError(
                f"{target} already exists and holds labels that would be lost. Choose another path."
            )


def _check_place(target: Location) -> None:
    with target.failing_as(f"write {target}"):
        if target.is_local:
            parent = os.path.dirname(_resolved(target))
            if not os.path.isdir(parent):
                raise InputError(f"Cannot write {target}: the folder {parent} does not exist.")
            with tempfile.TemporaryFile(dir=parent):
                pass
        elif bucket := target.path.partition("/")[0]:  # An object store has no folders below its buckets.
            target.fs.info(bucket)
        if (kind := target.kind()) == "directory":
            _check_folder(target)
        elif target.suffix == ".zarr" and kind:
            raise InputError(f"{target} is a file, not a table that largescale wrote. Choose another path.")


def write_table(
    path: Path, batches: Iterable[Mapping[str, Array]], n_rows: int, room: float = math.inf
) -> None:
    """Write `n_rows` rows, given as batches of named columns, in the format of the path's extension.

    `room` is the memory that the format may take beside a few pieces of the table.
    """
    target = _check_writable(path, (), SUFFIXES)
    from largescale.io.formats import writers  # Loads pyarrow.

    if target.suffix == ".npy":
        batches = ({"label": batch["label"]} for batch in batches)
    pieces = writers.pieces(batches, n_rows)
    if target.suffix == ".zarr":
        with whole_folder(target) as folder:
            writers.write_zarr(folder, pieces, n_rows, MARKER)
        return
    with whole_file(path) as file:
        if target.suffix == ".parquet":
            writers.write_parquet(file, pieces, n_rows, room)
        elif target.suffix == ".xlsx":
            from largescale.io.formats.xlsx_writer import write_xlsx

            write_xlsx(file, pieces, n_rows)
        elif target.suffix == ".npy":
            writers.write_npy(file, pieces, n_rows)
        else:
            writers.write_delimited(file, pieces, "," if target.suffix == ".csv" else "\t")
