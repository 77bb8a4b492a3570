"""All that a file or a folder holds is read, and only that, with its declared encoding applied."""

import functools
import http.server
import json
import shutil
import threading
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from pyarrow import csv, dataset
from scipy import sparse

import largescale as ls
from largescale.blocks import dense
from largescale.engine import intake
from largescale.engine.running import running
from largescale.errors import StorageError
from largescale.io.formats import matrix, open_rows, text_table
from largescale.io.formats.delimited import DelimitedTable
from largescale.io.formats.table import CellCounts

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the features")
RNG = np.random.default_rng(0)
TRUTH = np.arange(120) % 3
X = (RNG.integers(16, size=(120, 6)) / 8 + 9 * np.eye(6)[TRUTH]) * (RNG.random((120, 6)) < 0.99)
Y = np.where(np.arange(120) < 24, TRUTH, -1)
WEIGHT = RNG.random(120)


def features(source, **options):
    given = ls.open_data(source, **options)
    with running(None, None, 1, False, given) as job:
        rows = intake.readable(job, given.source).rows
        return dense(rows.read(0, rows.shape[0]))


def table(rows=slice(None), **more):
    return pa.table({f"x{j}": X[rows, j] for j in range(6)} | more)


def spark(is_dense):
    def cell(i, row):
        if is_dense(i):
            return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
        return {
            "type": 0,
            "size": 6,
            "indices": np.flatnonzero(row).tolist(),
            "values": row[row != 0].tolist(),
        }

    fields = {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
    return pa.array([cell(i, row) for i, row in enumerate(X)], pa.struct(list(fields.items())))


VECTORS = {
    "spark dense": lambda: spark(lambda i: True),
    "spark sparse": lambda: spark(lambda i: False),
    "spark mixed": lambda: spark(lambda i: i % 2),
    "list view": lambda: pa.array(X.tolist(), pa.list_view(pa.float64())),
    "json": lambda: pa.array(map(json.dumps, X.tolist())),
    "numpy": lambda: pa.array(np.array2string(row, max_line_width=20) for row in X),
    "postgres": lambda: pa.array("{" + ",".join(map(str, row)) + "}" for row in X.tolist()),
    "bare": lambda: pa.array(" ".join(map(str, row)) for row in X.tolist()),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors_are_read_and_not_the_number_beside_them(kind, tmp_path):
    sources = [held := pa.table({"weight": WEIGHT, "v": VECTORS[kind]()})]
    if kind != "list view":
        pq.write_table(held, path := tmp_path / "a.parquet", row_group_size=50)
        sources.append(path)
    if held["v"].type == pa.string():
        csv.write_csv(held, path := tmp_path / "a.csv")
        sources.append(path)
    for source in sources:
        np.testing.assert_array_equal(features(source), X)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([row.tobytes() for row in X], "bytes or nested arrays"),
        (X.reshape(-1, 2, 3).tolist(), "bytes or nested arrays"),
        ([{"dense": row} for row in X.tolist()], "bytes or nested arrays"),
        (["[0.1 0.2 ... 0.3 0.4]"] * 120, "cut short"),
        (["(6,[0,2],[1.0,2.0])"] * 120, "for a list of numbers"),
        (["[1, 2, 3]"] * 119 + ["[1, 2]"], "Row 119 .* 2 values"),
    ],
)
def test_vectors_that_cannot_be_read_are_never_passed_over(cells, cause):
    held = pa.table({"weight": WEIGHT, "v": cells})
    with pytest.raises(ls.InputError, match=cause):
        features(held)
    np.testing.assert_array_equal(features(held, drop_columns=["v"])[:, 0], WEIGHT)


@pytest.mark.parametrize("library", ["polars", "dask.dataframe"])
def test_other_frames_have_vectors_and_ids(library):
    module, ids = pytest.importorskip(library), [f"r{i}" for i in range(120)]
    frame = pytest.importorskip("pandas").DataFrame({"name": ids, "v": list(X), "weight": WEIGHT})
    source = module.from_pandas(frame, **({} if library == "polars" else {"npartitions": 3}))
    np.testing.assert_array_equal(features(source, id_column="name"), X)
    assert np.concatenate(list(open_rows(source).column("name"))).tolist() == ids


def test_a_folder_has_the_rows_that_pyarrow_finds(tmp_path):
    for folder in ("set/label=B%20cell/year=1", "set/label=NK/year=2", "elsewhere/year=1", "set/_temporary"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "set/label=T").symlink_to(tmp_path / "elsewhere")
    pq.write_table(table(slice(40)), tmp_path / "set/label=B%20cell/year=1/000000_0")
    pq.write_table(table(slice(40, 80)), tmp_path / "set/label=NK/year=2/part-0.c000")
    pq.write_table(table(slice(80, 120), later=WEIGHT[80:]), tmp_path / "elsewhere/year=1/a.parquet")
    pq.write_table(table(), tmp_path / "set/_temporary/a.parquet")
    expected = dataset.dataset(tmp_path / "set", partitioning="hive").to_table()
    (tmp_path / "set/LICENSE").write_text("Free to use")
    rows = open_rows(tmp_path / "set", exclude=["label"])
    assert rows.columns == [*table().column_names, "year", "later"]
    later = np.r_[np.full(80, np.nan), WEIGHT[80:]]
    np.testing.assert_array_equal(np.vstack(list(rows.batches())), np.c_[X, expected["year"], later])
    assert np.concatenate(list(rows.column("label"))).tolist() == expected["label"].to_pylist()
    assert open_rows(tmp_path / "set/label=NK/year=2").names == table().column_names
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(ls.InputError, match="no such file"):
        open_rows(tmp_path / "set")


def test_another_table_in_the_folder_is_refused(tmp_path):
    pq.write_table(table(), tmp_path / "features.parquet")
    pq.write_table(pa.table({"weight": WEIGHT}), tmp_path / "weights.parquet")
    with pytest.raises(ls.InputError, match=r"weights\.parquet lacks the columns 'x0'"):
        features(tmp_path)


def test_shards_of_two_exports_are_refused(tmp_path):
    for total, size in ((2, 60), (3, 40)):
        for i in range(total):
            pq.write_table(
                table(slice(i * size, (i + 1) * size)), tmp_path / f"train-{i:05}-of-{total:05}.parquet"
            )
    with pytest.raises(ls.InputError, match="two exports"):
        open_rows(tmp_path)
    np.testing.assert_array_equal(features(str(tmp_path / "*-of-00003*")), X)


def test_only_the_live_files_of_a_delta_table_are_read(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, table(slice(50), label=["old"] * 50), partition_by=["label"])
    deltalake.write_deltalake(tmp_path, table(label=["a b"] * 120), partition_by=["label"], mode="overwrite")
    np.testing.assert_array_equal(features(tmp_path, label_column="label"), X)
    assert set(next(open_rows(tmp_path).column("label"))) == {"a b"}
    for part in ("*/*.parquet", "label=old"):
        with pytest.raises(ls.InputError, match="Delta table"):
            open_rows(str(tmp_path / part))


@pytest.mark.parametrize("kind", ["zarr", "h5"])
def test_packed_numbers_are_decoded(kind, tmp_path):
    path = tmp_path / f"a.{kind}"
    group = zarr.create_group(path) if kind == "zarr" else pytest.importorskip("h5py").File(path, "w")
    create = group.create_array if kind == "zarr" else group.create_dataset
    create("X", data=((X - 3) * 8).astype("i2")).attrs.update(
        scale_factor=0.125, add_offset=3, _FillValue=-999
    )
    create("y", data=Y.astype("u1")).attrs["_FillValue"] = 255
    np.testing.assert_array_equal(features(path), X)
    assert next(open_rows(path).column("y")).tolist() == [None if y < 0 else y for y in Y]
    group["X"][7, 2] = -999
    with pytest.raises(ls.InputError, match="Row 7 holds NaN"):
        ls.LSR().fit(path, Y)


@pytest.mark.parametrize(("name", "zarr_format"), [("SemiSupervisedClassifier", 3), ("LSR", 2)])
def test_rows_of_absent_chunks_are_unreached(name, zarr_format, tmp_path):
    zarr.create_array(path := tmp_path / "a.zarr", data=X, chunks=(25, 3), zarr_format=zarr_format)
    keys = ["c/2/0", "c/2/1", "c/3/1"] if zarr_format == 3 else ["2.0", "2.1", "3.1"]
    for key in keys:
        (path / key).unlink()
    with pytest.warns(UserWarning) as caught:
        model = getattr(ls, name)().fit(path, Y)
    assert any("25 rows" in str(w.message) and keys[0] in str(w.message) for w in caught)
    unreached = np.asarray(model.unreached_)
    assert unreached[50:75].all() and not unreached[:50].any()
    model.save(tmp_path / "run", training=True)
    np.testing.assert_array_equal(ls.load(tmp_path / "run").unreached_, unreached)


def test_a_10x_matrix_has_cells_for_rows(tmp_path):
    by_gene = sparse.csc_array(X.T)
    with pytest.importorskip("h5py").File(path := tmp_path / "filtered.h5", "w") as file:
        for part in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{part}"] = getattr(by_gene, part)
        file["matrix/barcodes"], file["matrix/features/name"] = np.arange(120).astype("S"), list("abcdea")
    np.testing.assert_array_equal(features(path), X)
    assert open_rows(path).columns == [*"abcde", "a-1"]
    assert next(open_rows(path).column("obs_names"))[:2].tolist() == ["0", "1"]


def test_a_key_may_leave_out_its_group(tmp_path):
    zarr.save_group(path := tmp_path / "a.zarr", **{"obsm/X_pca": X, "a/z": X, "b/z": X})
    np.testing.assert_array_equal(features(path, key="X_pca"), X)
    with pytest.raises(ls.InputError, match="more than one 'z'"):
        open_rows(path, key="z")


@pytest.mark.parametrize("span", [64, 101, 997])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_byte_ranges_hold_each_row_once(span, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "SPAN_BYTES", span)
    lines = ["Title", "id,a,b", *(f'"é, {i}",{a},{b}' for i, (a, b) in enumerate(X[:, :2]))]
    (path := tmp_path / "a.csv").write_bytes(ending.join(lines).encode("utf-8-sig"))
    shards = open_rows(path).shards()
    assert len(shards) > 2
    np.testing.assert_array_equal(
        np.vstack([block for shard in shards for block in shard(CellCounts())]), X[:, :2]
    )


def test_a_quoted_line_break_or_a_bad_cell_sends_the_reading_back_to_the_top(tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "SPAN_BYTES", 700)
    monkeypatch.setattr(text_table, "CHUNK_CHARS", 1)
    text = "id,a\n" + "x,0.5\n" * 2000 + '"' + "y,7\n" * 400 + '",1.5\n'
    (path := tmp_path / "a.csv").write_text(text)
    assert open_rows(path).shards()
    assert features(path)[:, 0].tolist() == [0.5] * 2000 + [1.5]
    path.write_text("id,a\n" + "x,0.5\n" * 2000 + "x,oops\n")
    with pytest.raises(ls.InputError, match=r"Row 2000 .* 'oops'"):
        features(path)


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_rows_rewritten_between_passes_are_noticed_and_nothing_is_kept(kind, tmp_path, monkeypatch):
    save = functools.partial(np.save if kind == "npy" else zarr.save, path := tmp_path / f"a.{kind}")
    rewrite = save if kind == "npy" else lambda rows: zarr.open(path).__setitem__(..., rows)
    save(X)
    surveyed = intake.surveyed
    monkeypatch.setattr(intake, "LONG_JOB_VALUES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(intake, "surveyed", lambda *given: (surveyed(*given), rewrite(np.roll(X, 1, 0)))[0])
        with pytest.raises(StorageError, match="changed while it was being read"):
            ls.LSR(work_dir=tmp_path / "work").fit(path, Y)
    rewrite(X)
    found = ls.LSR(work_dir=tmp_path / "work").fit(path, Y).transduction_
    np.testing.assert_array_equal(found, ls.LSR().fit(X, Y).transduction_)


def test_a_file_rewritten_during_its_import_is_not_cached(tmp_path, monkeypatch):
    csv.write_csv(table(), path := tmp_path / "a.csv")
    read = DelimitedTable.read
    monkeypatch.setattr(DelimitedTable, "read", lambda *a: csv.write_csv(table(slice(119)), path) or read(*a))
    with pytest.raises(StorageError, match=r"a\.csv changed"):
        ls.LSR(work_dir=tmp_path / "work").fit(path, Y)
    assert not list((tmp_path / "work").glob("stages/rows-*"))


def test_parquet_is_fetched_once(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix, "BATCH_BYTES", 50_000)

    class Counting(fsspec.AbstractFileSystem):
        """Reads ahead as s3fs does, unless it is told not to."""

        protocol, fetched = f"counting{uuid.uuid4().hex}", []

        def info(self, path, **_):
            if not path.endswith(".parquet"):
                raise FileNotFoundError(path)
            return {"name": path, "type": "file", "size": len(content), "mtime": 1}

        def _open(self, path, *_, **options):
            return super()._open(path, **options | {"block_size": 200_000})

        def cat_file(self, path, start=None, end=None, **_):
            self.fetched.append(len(content[start:end]))
            return content[start:end]

    wide = RNG.random((20_000, 12))
    pq.write_table(
        pa.table({f"x{j}": wide[:, j] for j in range(12)}),
        tmp_path / "a.parquet",
        use_dictionary=False,
        data_page_size=8000,
    )
    content = (tmp_path / "a.parquet").read_bytes()
    fsspec.register_implementation(Counting.protocol, Counting)
    np.testing.assert_array_equal(features(f"{Counting.protocol}://a.parquet"), wide)
    assert sum(Counting.fetched) < 1.2 * len(content)


def test_zarr_is_read_from_a_web_server_that_lists_folders(tmp_path):
    pytest.importorskip("aiohttp")
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(50, 6))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            rows = open_rows(f"http://127.0.0.1:{server.server_port}/a.zarr")
            np.testing.assert_array_equal(rows.read(0, 120), X)
            assert rows.blank() is None
        finally:
            server.shutdown()
