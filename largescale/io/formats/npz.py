"""NumPy .npz archives, and sparse matrices from scipy.sparse.save_npz. Zip members are read from the top."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, slices
from largescale.io.formats.columns import Columns, Tabular, is_vector
from largescale.io.formats.location import Location
from largescale.io.formats.matrix import (
    batch_rows,
    canonical,
    check_matrix,
    choose,
    in_batches,
    is_matrix,
    refuse_key,
)
from largescale.io.formats.npy import Header
from largescale.io.rows import RowStream


class Archive:
    def __init__(self, location: Location) -> None:
        self.location = location
        with location.reading(".npz"), location.open() as file, zipfile.ZipFile(file) as archive:
            self.headers = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        self.headers[name.removesuffix(".npy")] = Header.of(member)  # type: ignore[arg-type]

    @contextmanager
    def member(self, name: str) -> Iterator[Any]:
        with (
            self.location.reading(".npz"),
            self.location.open() as file,
            zipfile.ZipFile(file) as archive,
            archive.open(f"{name}.npy") as member,
        ):
            yield member

    def whole(self, name: str) -> Array:
        with self.member(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def vector(self, name: str) -> Iterator[Array]:
        with self.member(name) as member:
            yield from self.headers[name].vector(f"{name!r} in {self.location}", member)

    def columns(self) -> Columns:
        return {name: partial(self.vector, name) for name, h in self.headers.items() if is_vector(h.shape)}


class DenseStream(Tabular, RowStream):
    def __init__(self, archive: Archive, key: str) -> None:
        self.archive, self.key, self.header = archive, key, archive.headers[key]
        self.name = archive.location.name
        self.dtype = check_matrix(f"{key!r} in {archive.location}", self.header.shape, self.header.dtype)
        self.watch(archive.location.stamp, key)

    def batches(self) -> Iterator[Block]:
        n, width = self.header.shape
        if self.header.fortran:  # Each block would decompress the whole member.
            yield from in_batches(self.archive.whole(self.key))
            return
        with self.archive.member(self.key) as member:
            for part in slices(n, batch_rows(width * self.dtype.itemsize)):
                yield self.header.rows(member, part.start, part.stop)

    def named_columns(self) -> Columns:
        return self.archive.columns()


class SparseStream(RowStream):
    sparse = True

    def __init__(self, archive: Archive) -> None:
        self.archive, self.location = archive, archive.location
        self.size = tuple(archive.whole("shape").tolist())
        self.dtype = check_matrix(self.location, self.size, archive.headers["data"].dtype)
        self.name = self.location.name
        self.watch(self.location.stamp)

    def batches(self) -> Iterator[Block]:
        archive = self.archive
        if archive.whole("format").astype(str) != "csr":
            with self.location.reading("a sparse .npz"), self.location.open() as file:
                yield from in_batches(canonical(self.location, sparse.load_npz(file)))
            return
        with (
            archive.member("indptr") as ends,
            archive.member("indices") as ids,
            archive.member("data") as data,
        ):
            # Reads only move forward: a step back would decompress the member again from its start.
            last = self._take("indptr", ends, 0, 1)
            per_row = 12 * archive.headers["data"].shape[0] // self.size[0] + 8
            for part in slices(self.size[0], batch_rows(per_row)):
                indptr = np.concatenate([last, self._take("indptr", ends, part.start + 1, part.stop + 1)])
                span, last = indptr[[0, -1]].tolist(), indptr[-1:]
                parts = self._take("data", data, *span), self._take("indices", ids, *span), indptr - span[0]
                yield canonical(self.location, sparse.csr_array(parts, (len(indptr) - 1, self.size[1])))

    def _take(self, name: str, member: Any, start: int, stop: int) -> Array:
        header = self.archive.headers[name]
        return header.fill(member, start, np.empty(stop - start, header.dtype))


def open_file(location: Location, key: str | None, exclude: Sequence[str]) -> RowStream:
    archive = Archive(location)
    if {"format", "shape", "data"} <= archive.headers.keys():
        refuse_key(location, key)
        return SparseStream(archive)
    candidates = [name for name, h in archive.headers.items() if is_matrix(h.shape, h.dtype)]
    return DenseStream(archive, choose(location, archive.headers, candidates, key))


def open_columns(location: Location) -> Columns:
    return Archive(location).columns()
