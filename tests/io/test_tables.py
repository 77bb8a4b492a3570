"""Result tables: their contents, their way back in as labels, and what they may replace."""

import csv
import os
import uuid
from contextlib import nullcontext
from functools import partial

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import largescale as ls
from largescale.blocks import slices
from largescale.errors import DamagedStoreError, InputError
from largescale.io.formats import writers
from largescale.io.label_files import read_labels
from largescale.io.tables import check_destination, whole_file, write_table

NAMES = [None, "=SUM(A1)", "'=quoted", "-5", "<script>", 'a,"b"\nc', "x;=1", "é/ü", "a much longer name"]
N = 9000
SUFFIXES = (".csv", ".tsv", ".parquet", ".zarr", ".npy")
TABLE = {
    "row": np.arange(N),
    "id": np.array([f"@{i:05}" for i in range(N)]),
    "label": np.repeat(np.array(NAMES, object), N // len(NAMES)),
    "confidence": np.linspace(0, 1, N, dtype=np.float32),
    "=a/b": np.ones(N, np.float16),
}


def batches(table=TABLE, size=700):
    return (
        {name: values[part] for name, values in table.items()} for part in slices(len(table["row"]), size)
    )


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(writers, "PIECE_CELLS", 1)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tables_replace_their_kind_and_come_back_as_labels(tmp_path, suffix, remote):
    path = f"{f'memory://{uuid.uuid4().hex}' if remote else tmp_path}/out{suffix}"
    write_table(path, batches({"row": np.arange(2), "label": np.arange(2), "old": np.ones(2)}), 2)
    classes = read_labels([path], 2).classes
    assert classes.tolist() == [0, 1] and classes.dtype.kind == "i"
    write_table(path, batches(), N)
    labels = read_labels([path], N, ids=lambda: iter([TABLE["id"]]), id_column="id")
    assert labels.rows.tolist() == list(range(1000, N))
    assert labels.classes[labels.codes].tolist() == TABLE["label"][1000:].tolist()
    fs, inner = fsspec.url_to_fs(path)
    assert fs.ls(os.path.dirname(inner), detail=False) == [inner]
    assert not fs.exists(f"{inner}/old")
    assert len(fs.find(inner)) < 50  # A chunk for each row would take minutes to write and to replace.


def test_other_libraries_read_the_tables(tmp_path):
    for suffix in SUFFIXES:
        write_table(tmp_path / f"out{suffix}", batches(), N)
    filled = [name or "" for name in TABLE["label"]]
    frame, group = pd.read_parquet(tmp_path / "out.parquet"), zarr.open(tmp_path / "out.zarr", mode="r")
    assert list(frame) == list(TABLE)
    assert frame["label"].fillna("").tolist() == group["label"][:].tolist() == filled
    assert np.load(tmp_path / "out.npy", allow_pickle=False).tolist() == filled
    printed = pd.read_csv(tmp_path / "out.tsv", sep="\t")["confidence"]
    for confidence in (frame["confidence"], group["confidence"][:], printed.astype(np.float32)):
        np.testing.assert_array_equal(confidence, TABLE["confidence"])
    assert group["=a%2Fb"][-1] == 1


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "out.CSV", batches(), N)
    with open(tmp_path / "out.CSV", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[-1] == "'=a/b" and rows[0][1] == "'@00000"
    assert [row[2] for row in rows[::1000]] == ["", "'=SUM(A1)", "''=quoted", *NAMES[3:]]
    assert '"x;=1"' in (tmp_path / "out.CSV").read_text(encoding="utf-8")


def test_a_workbook_keeps_text_as_text(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    texts = [*NAMES, "007", "1e5", "2027-01-02", "http://example.org", "{=A1}", "<r><t>x</t></r>", " padded "]
    n = len(texts)
    table = {"label": np.array(texts, object), "=id": 2**60 + np.arange(n), "row": np.arange(n)}
    write_table(path := tmp_path / "out.xlsx", [table | {"confidence": np.full(n, 0.9, np.float32)}], n)
    sheet = openpyxl.load_workbook(path).active
    assert list(sheet.values) == [
        ("label", "=id", "row", "confidence"),
        *((text, str(2**60 + row), row, 0.9) for row, text in enumerate(texts)),
    ]
    assert {cell.data_type for line in sheet for cell in line} == {"s", "n"}
    assert sheet.column_dimensions["A"].number_format == "@"
    with pytest.raises(InputError, match="holds 1,048,575 rows"):
        write_table(path, batches(), 2_000_000)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("values", [[None, 3, -7], [True, False, True]])
def test_labels_keep_their_type(tmp_path, suffix, values):
    write_table(
        path := tmp_path / f"out{suffix}", batches({"row": np.arange(3), "label": np.array(values)}, 1), 3
    )
    labels = read_labels([path], 3)
    assert repr(labels.classes[labels.codes].tolist()) == repr([v for v in values if v is not None])


def test_a_suggestion_table_filled_in_a_spreadsheet_comes_back(tmp_path):
    ids = np.array(["007", "=b", "c"])
    table = {"row": np.array([2, 0, 1]), "name": ids[[2, 0, 1]], "label": np.full(3, None)}
    table |= {"predicted": np.array(["x", "x", "z"]), "confidence": np.full(3, 0.5)}
    write_table(path := tmp_path / "next.csv", [table], 3)
    options = {"ids": lambda: iter([ids]), "id_column": "name", "label_column": "species"}
    assert len(read_labels([path], 3, **options).rows) == 0
    text = path.read_text().replace("007,", "7,thé").replace("=b,", "=b,café")
    path.write_text(text.replace(",", ";").replace(".", ","), encoding="cp1252", newline="\r\n")
    labels = read_labels([path], 3, **options)
    assert (labels.rows.tolist(), labels.classes[labels.codes].tolist()) == ([0, 1], ["thé", "café"])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_may_have_no_rows(tmp_path, suffix):
    write_table(path := tmp_path / f"out{suffix}", [{"row": np.arange(0), "label": np.empty(0, object)}], 0)
    assert len(read_labels([path], 0).rows) == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_the_old_table(tmp_path, suffix):
    def failing():
        yield from list(batches())[:-1]
        raise DamagedStoreError("scores", "missing")

    write_table(path := tmp_path / f"out{suffix}", batches(), N)
    before = contents(tmp_path)
    with pytest.raises(DamagedStoreError):
        write_table(path, failing(), N)
    with pytest.raises(ValueError, match="was given 9,000"):
        write_table(path, batches(), N + 1)
    assert contents(tmp_path) == before


def test_a_whole_file_appears_only_at_the_end(tmp_path):
    with whole_file(path := tmp_path / "report.html") as file:
        file.write(b"<p>")
        assert not path.exists()
    assert contents(tmp_path) == {path: b"<p>"}


@pytest.mark.parametrize(
    ("path", "source", "cause"),
    [
        ("out.ods", None, "must be one of"),
        ("missing/out.csv", None, "does not exist"),
        ("data.csv", "data.csv", "is also the input"),
        ("link.csv", "data.csv", "is also the input"),
        ("new.npy", "*.npy", "is also the input"),
        ("theirs.zarr/out.csv", "theirs.zarr", "lies inside"),
        ("ours.zarr", "ours.zarr/label", "contains"),
        ("theirs.zarr", None, "not part of a table that largescale wrote"),
        ("ours.zarr", None, "holds 'notes.txt'"),
        ("folder.csv", None, "is a folder"),
    ],
)
def test_bad_destinations_are_refused_and_nothing_is_touched(tmp_path, path, source, cause):
    (tmp_path / "data.csv").write_text("1,2\n")
    (tmp_path / "link.csv").symlink_to(tmp_path / "data.csv")
    (tmp_path / "folder.csv").mkdir()
    zarr.save(tmp_path / "theirs.zarr", np.ones(3))
    write_table(tmp_path / "ours.zarr", [{"label": np.arange(2)}], 2)
    (tmp_path / "ours.zarr" / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=cause):
        check_destination(tmp_path / path, inputs=[np.ones(2), source and tmp_path / source])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_labels_that_someone_gave_are_never_replaced(tmp_path, suffix):
    model = ls.LSR(n_jobs=1).fit(np.eye(3), [0, 1, -1])
    rows, filled = np.arange(2), np.array([None, "cat"])
    sheet = {"row": rows, "label": filled, "predicted": filled, "confidence": rows, "reason": filled}
    result = {"row": rows, "label": filled, "confidence": rows, "source": np.array(["inferred", "given"])}
    tables = {
        "sheet": (sheet, True),
        "sheet_showing_a_source": (sheet | {"source": np.array(["web", "mail"])}, True),
        "own": ({"sku": rows, "Label": filled}, True),
        "blank_sheet": (sheet | {"label": np.full(2, None)}, False),
        "result": (result, False),
    }
    for name, (table, is_kept) in tables.items():
        write_table(path := tmp_path / f"{name}{suffix}", [table], 2)
        before = path.read_bytes()
        for write in (model.write_labels, partial(model.predict, np.eye(3))):
            with pytest.raises(InputError, match="would be lost") if is_kept else nullcontext():
                write(out=path)
        assert (path.read_bytes() == before) == is_kept
