"""AnnData, read by its on-disk specification from HDF5 or zarr, or from an object in memory."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError
from largescale.io.formats.columns import Columns, Tabular, with_gaps
from largescale.io.formats.hierarchy import DenseRows, Tree
from largescale.io.formats.matrix import canonical, check_matrix, choose, in_batches
from largescale.io.formats.memory import TableRows, checked
from largescale.io.rows import Rows, RowStream, Source

#: The names under which the obs index can be asked for, besides its own.
INDEX_NAMES = ("obs_names", "index")


def is_anndata(tree: Tree) -> bool:
    return not tree.is_array("") and all(
        (node := tree.node(name)) is not None and "_index" in node.attrs for name in ("obs", "var")
    )


def _annotation(tree: Tree, frame: str, name: str) -> Iterator[Array]:
    path = f"{frame}/{name}"
    if tree.is_array(path):
        # Before anndata 0.8, a categorical column was an array of codes that pointed to its categories.
        codes, categories = path, f"{frame}/__categories/{name}"
    else:
        codes, categories = f"{path}/codes", f"{path}/categories"
    if tree.node(categories) is not None:
        names = tree.values(categories if tree.is_array(categories) else f"{categories}/values")
        for batch in tree.vector(codes):
            yield with_gaps(names[batch] if len(names) else batch, batch < 0)
    elif tree.is_array(path):
        yield from tree.vector(path)
    else:
        yield from map(with_gaps, tree.vector(f"{path}/values"), tree.vector(f"{path}/mask"))


def obs_columns(tree: Tree) -> Columns:
    attrs = tree.node("obs").attrs
    index = attrs["_index"]
    names = dict.fromkeys((*INDEX_NAMES, index), index) | {name: name for name in attrs["column-order"]}
    return {name: partial(_annotation, tree, "obs", stored) for name, stored in names.items()}


def _names(batches: Iterator[Array]) -> list[str]:
    return [str(name) for batch in batches for name in batch.tolist()]


def _var_names(tree: Tree, path: str) -> list[str] | None:
    """They are read when asked for, so that they do not travel with every task."""
    frame = "raw/var" if path.startswith("raw/") else "var"
    if path.startswith(("obsm/", "obsp/")) or (var := tree.node(frame)) is None:
        return None
    return _names(_annotation(tree, frame, var.attrs["_index"]))


class DenseLayer(DenseRows):
    @property
    def columns(self) -> list[str] | None:  # type: ignore[override]
        return _var_names(self.tree, self.path)

    def named_columns(self) -> Columns:
        return obs_columns(self.tree)


class SparseLayer(Tabular):
    sparse = True

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path, self.name, self.in_memory = tree, path, tree.name, tree.in_memory
        n, width = map(int, self._shape())
        self.shape, (self.nnz,) = (n, width), tree.node(f"{path}/data").shape
        self.dtype = check_matrix(tree.describe(path), self.shape, tree.node(f"{path}/data").dtype)

    def _shape(self) -> Any:
        return self.tree.node(self.path).attrs["shape"]

    @property
    def columns(self) -> list[str] | None:  # type: ignore[override]
        return _var_names(self.tree, self.path)

    def named_columns(self) -> Columns:
        return obs_columns(self.tree)

    def compressed(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """The data, indices and indptr of some rows of CSR, or some columns of CSC."""
        indptr = self.tree.values(f"{self.path}/indptr", slice(start, stop + 1))
        span = slice(int(indptr[0]), int(indptr[-1]))
        data, indices = (self.tree.values(f"{self.path}/{part}", span) for part in ("data", "indices"))
        return data, indices, indptr - indptr[0]


class CsrLayer(SparseLayer, Rows):
    def read(self, start: int, stop: int) -> Block:
        stop = min(stop, self.shape[0])
        with self.tree.reading():
            block = sparse.csr_array(self.compressed(start, stop), (stop - start, self.shape[1]))
        return canonical(self.tree.describe(self.path), block)


class TenXMatrix(CsrLayer):
    """Cell Ranger stores genes by cells in CSC, which is cells by genes in CSR."""

    def _shape(self) -> Any:
        return self.tree.values(f"{self.path}/shape")[::-1]

    @property
    def columns(self) -> list[str] | None:  # type: ignore[override]
        """Gene names, as scanpy has them, with -1 after a name's first repeat and so on."""
        paths = (f"{self.path}/{name}" for name in ("features/name", "gene_names"))
        if (path := next(filter(self.tree.is_array, paths), None)) is None:
            return None
        names, seen = _names(self.tree.vector(path)), Counter[str]()
        for j, name in enumerate(names):
            names[j] = f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1
        return names

    def named_columns(self) -> Columns:
        return dict.fromkeys(
            ("barcodes", "barcode", *INDEX_NAMES), partial(self.tree.vector, f"{self.path}/barcodes")
        )


class CscLayer(SparseLayer, RowStream):
    """Stored by column, so every row draws on all of it: it is loaded whole."""

    def __init__(self, tree: Tree, path: str) -> None:
        super().__init__(tree, path)
        self.watch(partial(tree.stamp, path), path)

    def batches(self) -> Iterator[Block]:
        with self.tree.reading():
            whole = sparse.csc_array(self.compressed(0, self.shape[1]), self.shape)
        yield from in_batches(canonical(self.tree.describe(self.path), whole))


def open_tree(tree: Tree, key: str | None) -> Source:
    """The features in any zarr or HDF5 tree, AnnData or not."""
    if genomes := _ten_x_groups(tree):
        return TenXMatrix(tree, choose(tree.name, genomes, genomes, key))
    if not is_anndata(tree):
        return DenseRows(tree, tree.choose(key))
    paths = [path for path in ("X", "raw/X") if tree.node(path) is not None]
    paths += [f"{group}/{name}" for group in _groups(key) for name in _members(tree, group)]
    path = choose(tree.name, paths, paths, key)
    if tree.is_array(path):
        return DenseLayer(tree, path)
    encoding = tree.node(path).attrs.get("encoding-type")
    if encoding not in ("csr_matrix", "csc_matrix"):
        raise InputError(
            f"{tree.describe(path)} is stored as {encoding!r}. Save it as a dense or CSR matrix."
        )
    return CsrLayer(tree, path) if encoding == "csr_matrix" else CscLayer(tree, path)


def _ten_x_groups(tree: Tree) -> list[str]:
    """Called matrix since Cell Ranger 3, and before that after each genome."""
    groups = _members(tree, "") if tree.is_hdf5 else []
    return [
        name for name in groups if all(tree.is_array(f"{name}/{part}") for part in ("barcodes", "indptr"))
    ]


def _groups(key: str | None) -> list[str]:
    """obsp holds graphs, so it is looked in only when asked for."""
    return ["layers", "obsm", *["obsp"] * str(key).startswith("obsp/")]


def _members(tree: Tree, path: str) -> list[str]:
    return [] if (group := tree.node(path)) is None else sorted(group.keys())


def tree_columns(tree: Tree) -> Columns:
    return obs_columns(tree) if is_anndata(tree) else tree.columns()


def open_object(adata: Any, key: str | None) -> Source:
    from largescale.io.formats.frames import frame_columns, series_values  # Files need no Arrow.

    groups = {group: getattr(adata, group) for group in _groups(key)}
    paths = ["X"] * (adata.isbacked or adata.X is not None)
    # Newer versions of anndata also list X, as the layer None.
    paths += [f"{group}/{name}" for group, members in groups.items() for name in members if name is not None]
    group, _, name = choose("The AnnData", paths, paths, key).partition("/")
    if group == "X" and adata.isbacked:
        raise InputError("This AnnData's X is on disk. Pass the path of its file, which is read in blocks.")
    index = {name: partial(series_values, adata.obs.index) for name in (*INDEX_NAMES, "_index")}
    matrix = checked(groups[group][name] if name else adata.X)
    names = None if group in ("obsm", "obsp") else list(map(str, adata.var_names))
    return TableRows("The AnnData", matrix, names, index | dict(frame_columns(adata.obs)))
