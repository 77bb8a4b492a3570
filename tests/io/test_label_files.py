"""Labels from arrays, files and tables, clean and as spreadsheets save them."""

import errno

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import zarr

from largescale.errors import InputError
from largescale.io.formats import label_text
from largescale.io.label_files import read_labels
from largescale.io.labels import require_classes

IDS = np.array(["007", "7", "a b", "=x", "é"], object)
EXPECTED = {0: "café", 2: "thé", 3: "café"}
CLEAN = "row,label\n0,café\n2,thé\n3,café\n"


def batches_of(ids):
    return lambda: iter([ids[:2], ids[2:]])


@pytest.fixture
def read(tmp_path):
    def read(*sources, **options):
        sources = list(sources)
        for i, source in enumerate(sources):
            if isinstance(source, str | bytes):
                sources[i] = tmp_path / f"LABELS{i}.CSV"
                sources[i].write_bytes(source.encode() if isinstance(source, str) else source)
        labels = read_labels(sources, 5, **options)
        return dict(zip(labels.rows.tolist(), labels.classes[labels.codes].tolist(), strict=True))

    return read


SAVED = {
    "clean": CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "semicolons": CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "title": "Labels\n\n" + CLEAN,
    "padded title": "Labels,\nExported,2024-01-02\n,\n" + CLEAN,
    "header case": CLEAN.replace("row,label", " Row , LABEL"),
    "spaces": CLEAN.replace(",", ", "),
    "spaces before quotes": 'row, label\n0, "café"\n2, "thé"\n3, "café"\n',
    "short rows": CLEAN + "4\n1,\n",
    "float rows": 'label,row,note\ncafé,3.0,\nthé,2.0,"sure,\nvery"\ncafé,0.0,\n',
    "exponents": "row,label\n0E+00,café\n2.000000000000000000e+00,thé\n3.00E+00,café\n",
    "other name": CLEAN.replace("label", "drink"),
    "repeated": CLEAN + "0,café\n",
    "lines": "café\n\nthé\ncafé\n\n",
    "lines with header": "Label\ncafé\n-1\nthé\ncafé\n\n",
    "pandas lines": 'label\ncafé\n""\nthé\ncafé\n""\n',
    "pandas index": ",label\n0,café\n1,\n2,thé\n3,café\n4,\n",
    "mapping": EXPECTED,
    "objects": np.array(["café", -1, "thé", "café", None], object),
    "marker as text": np.array(["café", "-1", "thé", "café", ""]),
    "series": pd.Series(["café", None, "thé", "café", None], index=[9, 8, 7, 6, 5], dtype="category"),
    "frame": pd.DataFrame({"row": [3, 2, 0, 1], "label": ["café", "thé", "café", None]}),
    "arrow": pa.table({"row": [3, 2, 0, 1], "label": ["café", "thé", "café", None]}),
}


@pytest.mark.parametrize("kind", SAVED)
def test_every_form_gives_the_same_labels(read, kind):
    assert read(SAVED[kind]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_lone_symbols_survive(read, encoding):
    assert read("row,label\n0,€\n1,ñ\n".encode(encoding)) == {0: "€", 1: "ñ"}


def test_a_workbook_is_read_from_the_sheet_that_has_the_labels(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Please fill in the next sheet"])
    sheet = book.create_sheet()
    for line in (
        ["Round 1"],
        [],
        ["Row", "Label"],
        [3.0, "café", "a note"],
        [2, "thé"],
        [],
        [0, "café"],
        [1],
    ):
        sheet.append(line)
    book.save(path := tmp_path / "labels.xlsx")
    assert read(path) == EXPECTED


def test_reading_resumes_after_a_failure_that_passes(read, monkeypatch):
    column, failures = label_text._column, [OSError(errno.EIO, "away")]

    def failing(table, position):
        values = np.concatenate(list(column(table, position)))
        yield values[:1]
        if failures:
            raise failures.pop()
        yield values[1:]

    monkeypatch.setattr(label_text, "_column", failing)
    assert read(CLEAN) == EXPECTED
    assert not failures


def test_first_lines_are_never_dropped(read):
    assert read("\n\na\nb\n\n") == {2: "a", 3: "b"}
    assert read("y\nn\ny\n\nn\n") == {0: "y", 1: "n", 2: "y", 4: "n"}
    assert read("0,target\n1,decoy\n") == {0: "target", 1: "decoy"}
    assert read("NA\n1\n0\nNA\n1\n") == {1: 1, 2: 0, 4: 1}
    assert read("digit\n1\n0\n\n1\n\n") == {0: 1, 1: 0, 3: 1}
    assert read("0\n1\n0\n\n1\n\n", label_column="0") == {0: 1, 1: 0, 3: 1}


def test_integers_stay_integers_and_merge(read, tmp_path):
    np.save(tmp_path / "a.npy", [10.0, np.nan, -1, -1, -1])
    zarr.save(tmp_path / "b.zarr", np.array([-1, 2, -1, -1, -1], np.int8))
    pd.DataFrame({"row": [2, 3], "label": [3, None]}).to_parquet(tmp_path / "c.parquet")
    np.savetxt(tmp_path / "d.txt", [-1, np.nan, -1, 4, -1])
    merged = read(*sorted(tmp_path.iterdir()), "row;label\n4;5,0\n0;10\n")
    assert merged == {0: 10, 1: 2, 2: 3, 3: 4, 4: 5}
    assert {type(label) for label in merged.values()} == {int}


def test_digits_stay_text_among_names(read):
    assert read("row,label\n0,007\n1,7\n") == {0: "007", 1: "7"}
    assert read("row,label\n0,1\n1,other\n", "row,label\n2,1\n") == {0: "1", 1: "other", 2: "1"}


@pytest.mark.parametrize(
    "source",
    [
        "key,label\né,b\n007,a\n",
        "Label,KEY\nb,é\na,007\n",
        "é,b\n007,a\n",
        "row,key,label\n4,é,b\n0,7,a\n",
        {"é": "b", "007": "a"},
        {4: "b", 0: "a"},
        pd.Series({"é": "b", "007": "a"}),
    ],
)
def test_labels_are_matched_by_id(read, source):
    ids = np.array(["007", "x", "y", "z", "é"], object)
    if isinstance(source, dict) and 4 in source:  # Integer keys are rows only if no id is made of digits.
        ids[0] = "w"
    assert read(source, ids=batches_of(ids), id_column="key") == {0: "a", 4: "b"}


def test_numeric_ids_are_not_row_numbers(read):
    options = {"ids": batches_of(np.array([4, 3, 2**60 + 1, 2**60, 0])), "id_column": "id"}
    assert read(f"id,label\n4.0,a\n{2**60},b\n", **options) == {0: "a", 3: "b"}
    assert read({4: "a"}, **options) == {0: "a"}
    assert read("row,id,label\n3,1.15292E+18,b\n", **options) == {3: "b"}


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["row,label\n0,a\n0,b\n"], "Row 0 is labelled both 'a' and 'b'"),
        (["row,label\n0,a\n", {0: "b"}], "Row 0 is labelled both"),
        (["row,label\n0,Cat\n1,cat\n"], "differ only in case or spaces"),
        (["row,label\n0,cat\n", "row,label\n1,cat \n"], "differ only in case or spaces"),
        (["row,label\n0,cat\n1,NA\n"], "could be a class or mean unlabelled"),
        (["row,label\n0,1\n1,#REF!\n"], "spreadsheet error"),
        (["row,label\n5,a\n"], "numbered 0 to 4"),
        (["row,label\n1,a\n2,\n3,b\n4,\n5,\n"], "numbered 0 to 4"),
        (["row,label\n1.5,a\n"], "'1.5' for a row number"),
        (["row,label\n,a\n"], "no row number"),
        (["row,label\n0,0.5\n"], "continuous"),
        (["row,label\n0,a,b\n"], "Line 2 .* 3 cells"),
        (["row,label,label\n0,a,b\n"], "two columns called 'label'"),
        (["row,first,second\n0,a,b\n"], "--label-column"),
        (["row,id\n1,a\n"], "no column called 'label'"),
        (["id,label\n1,a\n"], "--id-column"),
        (["label\na\nb\na\nb\n"], "4 lines of labels for 5 rows"),
        (["animal\na\nb\na\nb\n\n"], "If 'animal' is a header"),
        (["0\n1\n0\n1\n0\n\n"], "If '0' is a header"),
        ([""], "0 lines"),
        ([np.arange(5), "row,label\n0,cat\n"], "numbers, but others are names"),
        ([np.eye(5)], "1d array"),
        ([np.arange(4)], "4 labels for 5 rows"),
    ],
)
def test_doubtful_labels_are_refused_with_the_cause(read, sources, cause):
    with pytest.raises(InputError, match=cause):
        read(*sources)


@pytest.mark.parametrize(
    ("table", "ids", "cause"),
    [
        ("id,label\n07,a\n", IDS, "not in the data: '07'"),
        ("id,label\n,a\n", IDS, "has no id"),
        ("id,label\nx,a\n", np.array(list("axbxc")), "both row 1 and row 3"),
    ],
)
def test_doubtful_ids_are_refused(read, table, ids, cause):
    with pytest.raises(InputError, match=cause):
        read(table, ids=batches_of(ids), id_column="id")


def test_an_unused_key_and_similar_array_names_get_a_warning(read):
    with pytest.warns(UserWarning, match="'file' is not used"):
        assert read("file,label\ne,a\nd,\nc,\nb,\na,b\n") == {0: "a", 4: "b"}
    with pytest.warns(UserWarning, match="kept as separate classes"):
        assert read(["a", "A", -1, -1, -1]) == {0: "a", 1: "A"}


def test_minus_one_and_plus_one_are_explained(tmp_path):
    (tmp_path / "y.txt").write_text("+1\n-1\n+1\n")
    with pytest.raises(InputError, match=r"only one class.*-1 means unlabelled.*recode"):
        require_classes(read_labels([tmp_path / "y.txt"], 3), 3)


def test_a_late_name_among_numbers_is_read(tmp_path):
    (tmp_path / "y.txt").write_text("1\n\n" * 800_000 + "other\n")
    labels = read_labels([tmp_path / "y.txt"], 1_600_001)
    assert labels.classes.tolist() == ["1", "other"]
    assert labels.rows[-2:].tolist() == [1_599_998, 1_600_000]
