"""The same rows from every format, and a cause for every refusal."""

import gzip
import json
import pickle
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

from largescale.blocks import dense, slices
from largescale.errors import InputError
from largescale.io.data import open_data, training_labels
from largescale.io.formats import matrix, open_rows, parquet, svmlight, text_table
from largescale.io.label_files import read_labels
from largescale.io.rows import Rows

RNG = np.random.default_rng(0)
X = (RNG.integers(-99, 99, (230, 6)) / 8 * (RNG.random((230, 6)) < 0.6)).astype(np.float32)
Y = RNG.integers(-1, 3, len(X))
IDS = [f"{i:03}" for i in range(len(X))]
NAMES = list("abcdef")


def everything(source, **options):
    rows = open_rows(source, **options)
    if isinstance(rows, Rows):
        blocks = [rows.read(part.start, part.stop) for part in slices(rows.shape[0], 70)]
    else:
        blocks = list(rows.batches())
    for block in blocks:
        assert block.dtype == getattr(rows, "dtype", block.dtype) and block.dtype.isnative
        assert isinstance(block, sparse.csr_array | np.ndarray)
    width = max(block.shape[1] for block in blocks)
    return np.vstack([np.pad(dense(block), [(0, 0), (0, width - block.shape[1])]) for block in blocks])


def column(source, name):
    return np.concatenate(list(source.column(name))).tolist()


def frame():
    return pd.DataFrame(X, columns=NAMES, copy=True)


def annotated(values):
    names = pd.Categorical.from_codes(Y, ["b cell", "t cell", "nk"])
    obs = pd.DataFrame({"kind": names, "count": pd.array(np.where(Y < 0, None, Y), "Int64")}, index=IDS)
    return pytest.importorskip("anndata").AnnData(values, obs=obs)


def npy_shards(path):
    path.mkdir()
    for i, part in enumerate([X[:0], *np.array_split(X, 11)]):
        np.save(path / f"part-{i}.npy", part)
    (path / "README.md").write_text("Embeddings")


def parquet_shards(path):
    path.mkdir()
    for i, part in enumerate(slices(len(X), 20)):
        frame().set_index(np.arange(len(X)) ** 2)[part].to_parquet(path / f"part.{i}.parquet")
    (path / "_SUCCESS").touch()


def zarr_group(path):
    group = zarr.create_group(path)
    group.create_array("set/X", data=X, chunks=(50, 4))
    group.create_array("set/y", data=Y)


def zipped_zarr(path, folder):
    zarr.create_array(path.parent / "a.zarr", data=X)
    root = path.parent if folder else path.parent / "a.zarr"
    shutil.make_archive(str(path.with_suffix("")), "zip", root, "a.zarr" if folder else ".")


def hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("set/X", data=X.astype(">f4"), chunks=(32, 3), compression="gzip")
        file["set/y"], file["set/id"] = Y, IDS


def matlab73(path, as_sparse=False):
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        if as_sparse:
            csc, group = sparse.csc_array(X), file.create_group("fea")
            group["data"], group["ir"], group["jc"] = (
                csc.data,
                csc.indices.astype("u8"),
                csc.indptr.astype("u8"),
            )
            group.attrs["MATLAB_sparse"] = np.uint64(len(X))
        else:
            file["fea"] = X.T
        file["y"], file["note"] = Y[None].astype(float), np.full((5, 2), 65, np.uint16)
        for name, kind in {"fea": "single", "y": "double", "note": "char"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def vectors(kind):
    return pa.table({"id": IDS, "y": Y, "embedding": pa.array(X.tolist(), kind)})


WRITERS = {
    "plain.npy": lambda p: np.save(p, X),
    "fortran-big-endian.npy": lambda p: np.save(p, np.asfortranarray(X.astype(">f4"))),
    "shards": npy_shards,
    "y.npz": lambda p: np.savez_compressed(p, X=X, y=Y),
    "fortran.npz": lambda p: np.savez(p, np.asfortranarray(X)),
    "csr.npz": lambda p: sparse.save_npz(p, sparse.csr_matrix(X)),
    "coo.npz": lambda p: sparse.save_npz(p, sparse.coo_array(X)),
    "two.zarr": lambda p: zarr.create_array(
        p, data=X.astype(">f4"), chunks=(33, 2), zarr_format=2, order="F"
    ),
    "sharded.zarr": lambda p: zarr.create_array(p, data=X, chunks=(25, 3), shards=(100, 6)),
    "y.zarr": zarr_group,
    "store.zip": lambda p: zipped_zarr(p, folder=False),
    "folder.zip": lambda p: zipped_zarr(p, folder=True),
    "columns.parquet": lambda p: frame().to_parquet(p, row_group_size=50),
    "dataset.parquet": parquet_shards,
    "y.parquet": lambda p: pq.write_table(vectors(pa.list_(pa.float32())), p),
    "fixed.PQ": lambda p: pq.write_table(vectors(pa.list_(pa.float32(), 6)), p),
    "y.csv": lambda p: frame().assign(y=np.where(Y < 0, np.nan, Y)).to_csv(p),
    "numbered.csv": lambda p: pd.DataFrame(X).to_csv(p, index=False),
    "packed.tsv.gz": lambda p: frame().to_csv(p, sep="\t", index=False, header=False),
    "savetxt.txt": lambda p: np.savetxt(p, X),
    "y.h5": hdf5,
    "dense.h5ad": lambda p: annotated(X).write_h5ad(p),
    "csr.h5ad": lambda p: annotated(sparse.csr_matrix(X)).write_h5ad(p),
    "csc.h5ad": lambda p: annotated(sparse.csc_matrix(X)).write_h5ad(p),
    "csr-anndata.zarr": lambda p: annotated(sparse.csr_matrix(X)).write_zarr(p),
    "csc-anndata.zarr": lambda p: annotated(sparse.csc_matrix(X)).write_zarr(p),
    "y.svm": lambda p: dump_svmlight_file(X, Y, str(p), comment="made for a test"),
    "no-extension": lambda p: dump_svmlight_file(X, Y, str(p)),
    "y.mat": lambda p: io.savemat(p, {"fea": X, "y": Y, "note": "text"}, do_compression=True),
    "sparse.mat": lambda p: io.savemat(p, {"fea": sparse.csc_matrix(X.astype(float))}),
    "y.73.mat": matlab73,
    "sparse.73.mat": lambda p: matlab73(p, as_sparse=True),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    class Written(dict):
        """Each file is written when it is first asked for, so a missing extra skips only its own."""

        def __missing__(self, name):
            WRITERS[name](path := tmp_path_factory.mktemp("format") / name)
            return self.setdefault(name, path)

    return Written()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(matrix, "BATCH_BYTES", 2000)
    monkeypatch.setattr(svmlight, "BATCH_BYTES", 2000)
    monkeypatch.setattr(text_table, "CHUNK_CHARS", 2000)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(files, name):
    np.testing.assert_array_equal(everything(files[name], exclude=["y"]), X)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_from_a_url(files, name):
    url = f"memory://{uuid.uuid4().hex}/{name}"
    fsspec.filesystem("memory").put(str(files[name]), url, recursive=files[name].is_dir())
    np.testing.assert_array_equal(everything(url, exclude=["y"]), X)


@pytest.mark.parametrize("name", [name for name in WRITERS if name.startswith("y.")])
def test_labels_beside_the_rows_are_the_same_integers(files, name):
    key = "label" if name == "y.svm" else "y"
    from_column = training_labels(open_data(files[name], label_column=key), None, len(X))
    for labels in (from_column, training_labels(open_data(files[name]), files[name], len(X))):
        assert labels.classes.dtype.kind == "i"
        np.testing.assert_array_equal(labels.rows, np.flatnonzero(Y >= 0))
        np.testing.assert_array_equal(labels.classes[labels.codes], Y[Y >= 0])


@pytest.mark.parametrize(
    "name", ["plain.npy", "shards", "y.zarr", "folder.zip", "y.h5", "csr.h5ad", "y.73.mat"]
)
def test_rows_pickle_to_an_absolute_address_and_serve_threads(files, name, monkeypatch, tmp_path):
    monkeypatch.chdir(files[name].parent)
    rows = open_rows(name)
    rows.read(0, 5)
    message = pickle.dumps(rows)
    monkeypatch.chdir(tmp_path)
    assert len(message) < X.nbytes
    copy = pickle.loads(message)
    with ThreadPoolExecutor(4) as pool:
        blocks = pool.map(lambda part: dense(copy.read(part.start, part.stop)), slices(len(X), 17))
    np.testing.assert_array_equal(np.vstack(list(blocks)), X)


OBJECTS = {
    "array": lambda files: X.astype(">f4"),
    "memmap": lambda files: np.load(files["plain.npy"], mmap_mode="r"),
    "lists": lambda files: X.tolist(),
    "lil": lambda files: sparse.lil_matrix(X),
    "glob": lambda files: str(files["shards"] / "part-*.npy"),
    "inner path": lambda files: files["y.zarr"] / "set" / "X",
    "zarr array": lambda files: zarr.open(files["y.zarr"], mode="r")["set/X"],
    "zarr group": lambda files: zarr.open(files["y.zarr"], mode="r"),
    "zarr in memory": lambda files: zarr.array(X),
    "zarr in zip": lambda files: zarr.open(zarr.storage.ZipStore(files["store.zip"], mode="r"), mode="r"),
    "h5py": lambda files: pytest.importorskip("h5py").File(files["y.h5"])["set/X"],
    "frame": lambda files: frame().assign(y=Y, id=IDS),
    "nullable frame": lambda files: frame().astype("Float32"),
    "sparse frame": lambda files: frame().astype(pd.SparseDtype("float32", 0)),
    "frame of vectors": lambda files: pd.DataFrame({"n": Y, "embedding": list(X)}),
    "arrow": lambda files: pa.Table.from_pandas(frame().assign(y=Y)),
    "arrow lists": lambda files: vectors(pa.large_list(pa.float32())),
    "anndata": lambda files: annotated(sparse.csc_matrix(X)),
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_every_object_gives_the_same_rows(files, kind):
    np.testing.assert_array_equal(everything(OBJECTS[kind](files), exclude=["y", "id"]), X)


def test_arrays_are_not_copied_and_sparse_input_is_not_changed():
    rows = open_rows(X)
    assert np.shares_memory(rows.read(0, len(X)), X)
    assert open_rows(rows) is rows
    untidy = sparse.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert open_rows(untidy).read(0, 1).data.tolist() == [2, 4]
    assert untidy.indices.tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="not a valid sparse matrix"):
        open_rows(sparse.csr_matrix(([1.0], [-1], [0, 1]), shape=(1, 2)))


@pytest.mark.parametrize("kind", ["object", "h5ad", "zarr"])
def test_anndata_layers_and_annotations(tmp_path, kind):
    source = adata = annotated(X)
    adata.layers["twice"], adata.obsm["X_pca"] = sparse.csr_matrix(2 * X), X[:, :2]
    if kind != "object":
        getattr(adata, f"write_{kind}")(source := tmp_path / f"cells.{kind}")
    with pytest.raises(InputError, match=r"'X', 'layers/twice', 'obsm/X_pca'.*--key NAME"):
        open_rows(source)
    np.testing.assert_array_equal(everything(source, key="layers/twice"), 2 * X)
    np.testing.assert_array_equal(everything(source, key="obsm/X_pca"), X[:, :2])
    rows = open_rows(source, key="X")
    assert column(rows, "obs_names") == IDS
    assert column(rows, "kind") == [["b cell", "t cell", "nk", None][code] for code in Y]
    assert column(rows, "count") == [None if code < 0 else code for code in Y]
    with pytest.raises(InputError, match=r"no column 'type'.*'kind'"):
        rows.column("type")


def test_several_candidates_are_listed(tmp_path):
    np.savez(tmp_path / "a.npz", one=X, two=-X)
    io.savemat(tmp_path / "a.mat", {"one": X, "two": -X})
    zarr.save_group(tmp_path / "a.zarr", one=X, two=-X)
    pq.write_table(pa.table({"one": list(X), "two": list(-X)}), tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"'one', 'two'.*--key NAME.*open_data"):
            open_rows(path)
        with pytest.raises(InputError, match="has no 'three'"):
            open_rows(path, key="three")
        np.testing.assert_array_equal(everything(path, key="two"), -X)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_ids_and_labels_never_become_features(tmp_path, kind):
    source = frame().assign(user_id=np.arange(len(X)), Label=Y, note="fine", number=IDS)
    if kind != "frame":
        getattr(source, f"to_{kind}")(source := tmp_path / f"table.{kind}")
    rows = open_rows(source, exclude=["number"], drop_columns=["note"])
    assert rows.selection.left_out == {"user_id": "named like ids", "Label": "named like labels"}
    assert rows.columns == NAMES
    assert column(rows, "number") == IDS
    np.testing.assert_array_equal(everything(rows), X)


def test_y_beside_x_is_a_coordinate():
    assert open_rows(pd.DataFrame({"x": [1.0], "y": [2.0]})).columns == ["x", "y"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (X[0], "1-D"),
        (X.reshape(-1, 2, 3), "3-D"),
        (X[:0], "empty"),
        (X[:, :0], "empty"),
        (X + 1j, "complex"),
        (np.full((2, 2), "a"), "text"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, values, cause):
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", values)
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(9,) * values.ndim, zarr_format=2)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=cause):
            open_rows(path)
    with pytest.raises(InputError):
        open_rows(values)


@pytest.mark.parametrize(
    "name",
    ["plain.npy", "y.npz", "csr.npz", "store.zip", "y.parquet", "y.h5", "y.mat", "y.73.mat", "packed.tsv.gz"],
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_truncated_files_are_refused_by_name(files, tmp_path, name, share):
    content = files[name].read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=name):
        everything(tmp_path / name)


def test_bad_paths_are_refused_and_nothing_is_created(tmp_path):
    for name in ("missing.zarr", "missing/*.npy"):
        with pytest.raises(InputError, match="no such file"):
            open_rows(tmp_path / name)
    with pytest.raises(InputError, match="not a zarr store"):
        open_rows(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "sheet.xlsx").write_bytes(b"PK")
    with pytest.raises(InputError, match="Save the sheet as CSV"):
        open_rows(tmp_path / "sheet.xlsx")
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", X[:, :2])
    with pytest.raises(InputError, match=r"b\.npy has 2 columns"):
        open_rows(tmp_path)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1.0], [2.0, 3.0]], "Row 1 .* 2 values"),
        ([[1.0], None], "Row 1"),
        ([[1], [None]], "Row 1 .* missing"),
    ],
)
def test_uneven_lists_are_refused_by_row(tmp_path, values, cause):
    pq.write_table(pa.table({"v": values}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=cause):
        everything(tmp_path / "a.parquet")


def test_long_wide_parquet_is_read_a_column_at_a_time(files, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "SIDE_BY_SIDE_BYTES", 0)
    for name in ("columns.parquet", "dataset.parquet"):
        np.testing.assert_array_equal(everything(files[name]), X)
    gapped = frame()
    gapped.loc[123, "c"] = None
    gapped.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    np.testing.assert_array_equal(everything(tmp_path / "a.parquet"), gapped)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, None]], object))
    with pytest.raises(InputError, match="Python objects"):
        open_rows(tmp_path / "a.npy")
    with pytest.raises(InputError, match="never loaded"):
        read_labels([tmp_path / "a.npy"], 2)
    zarr.create_array(tmp_path / "a.zarr", data=X, zarr_format=2)
    metadata = tmp_path / "a.zarr" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "base64"}]}))
    with pytest.raises(InputError, match="'base64', which is not among the codecs"):
        open_rows(tmp_path / "a.zarr")
    metadata.write_text(metadata.read_text().replace("base64", "pickle"))
    with pytest.raises(InputError, match=r"pickle|object"):
        open_rows(tmp_path / "a.zarr")


def test_credentials_stay_out_of_messages_and_signatures(files):
    with pytest.raises(InputError) as refusal:
        open_rows("memory://someone:hunter2@bucket/missing.npy?token=hunter3")
    assert "bucket/missing.npy" in str(refusal.value) and "hunter" not in str(refusal.value)
    assert refusal.value.__cause__ is None
    url = "memory://someone:hunter2@bucket/rows.npz"
    fsspec.filesystem("memory").pipe(url, files["y.npz"].read_bytes())
    assert "hunter" not in open_rows(url).signature


def test_the_signature_follows_the_file_and_the_options(tmp_path):
    frame().to_csv(path := tmp_path / "a.csv")
    first = open_rows(path).signature
    assert open_rows(path).signature == first != open_rows(path, exclude=["a"]).signature
    (frame() + 1).to_csv(path)
    assert open_rows(path).signature != first


def test_a_missing_extra_is_named(files, monkeypatch):
    path = files["y.h5"]
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.delitem(sys.modules, "largescale.io.formats.hdf5", raising=False)
    with pytest.raises(InputError, match=r'pip install "largescale\[hdf5\]"'):
        open_rows(path)


def test_tables_need_no_pandas(files):
    program = (
        "import sys\n"
        "class Absent:\n"
        "    def find_spec(name, *_):\n"
        "        if name == 'pandas': raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Absent); from largescale.io.formats import open_rows;"
        "tables = map(open_rows, sys.argv[1:]);"
        "print([sum(map(len, (*t.batches(), *t.column(t.names[0])))) for t in tables])"
    )
    command = [sys.executable, "-c", program, files["y.parquet"], files["dataset.parquet"], files["y.csv"]]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[460, 460, 460]\n"


def test_compressed_svmlight(files, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(files["y.svm"].read_bytes()))
    np.testing.assert_array_equal(everything(tmp_path / "a.gz"), X)


def test_zarr_rows_with_npy_labels_import_no_other_format(files, tmp_path):
    np.save(tmp_path / "y.npy", Y)
    program = (
        "import sys; from largescale.io import formats, label_files, tables;"
        f"formats.open_rows(sys.argv[1]).read(0, 9); label_files.read_labels([sys.argv[2]], {len(X)});"
        "print(sorted({'pandas', 'pyarrow', 'chardet', 'h5py', 'anndata'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, files["y.zarr"], tmp_path / "y.npy"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"
