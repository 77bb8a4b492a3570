"""Feature tables as people and spreadsheets save them."""

import numpy as np
import pytest

from largescale.errors import InputError
from largescale.io.formats import open_rows, text_table

ROWS = [[1.5, -2, 30], [0.25, 4, 5], [7, 8.75, 9]]
BODY = "1.5,-2,30\n0.25,4,5\n7,8.75,9\n"
CLEAN = "größe,durée,c\n" + BODY
EUROPEAN = str.maketrans(",.", ";,")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "TABLE.CSV"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        rows = open_rows(path, **options)
        return rows.columns, np.vstack(list(rows.batches())).tolist()

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.translate(EUROPEAN),
    "quoted decimal commas": 'größe,durée,c\n"1,5",-2,30\n"0,25",4,5\n7,"8,75",9\n',
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "leading column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Measurements\n\n" + CLEAN,
    "padded title": "Measurements,,\nExported,2024\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.translate(EUROPEAN),
    "spaces": CLEAN.replace(",", " , "),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_saved_tables_read_like_the_clean_one(read, kind):
    assert read(SAVED[kind]) == (["größe", "durée", "c"], ROWS)


def test_a_first_row_of_data_is_kept(read):
    assert read(BODY) == read(BODY.translate(EUROPEAN)) == (None, ROWS)
    assert read("1,5;2,5\n3,5;4,5\n")[1] == [[1.5, 2.5], [3.5, 4.5]]
    assert read("0,1\n1,0\n1,1\n")[1] == [[0, 1], [1, 0], [1, 1]]
    assert read("1,2,setosa\n3,4,virginica\n", exclude=["column2"])[1] == [[1, 2], [3, 4]]


def test_separators_and_line_breaks_in_quotes_are_text(read):
    table = "note,a\n" + "".join(f'"x; y, ""z""\nq;",{i}\n' for i in range(3000))
    assert read(table, exclude=["note"]) == (["a"], [[i] for i in range(3000)])


def test_numbered_headers_are_not_data(read):
    assert read("0,1,2\n" + BODY)[1] == ROWS
    assert read(",0,1\n0,5,6\n1,7,8\n")[1] == [[5, 6], [7, 8]]
    assert read("name,2019,2020\na,5,6\n", exclude=["Name"]) == (["2019", "2020"], [[5, 6]])


def test_later_rows_may_be_of_another_kind(read, monkeypatch):
    monkeypatch.setattr(text_table, "CHUNK_CHARS", 1)
    start = "a;b\n" + "1;2\n" * 30_000
    assert read(start + "0,5;True\n")[1][-2:] == [[1, 2], [0.5, 1]]
    with pytest.raises(InputError, match=r"Row 30000 .* 'n/a' in column 'b'"):
        read(start + "1;n/a\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "empty"),
        ("a,b\nx,z\n", "no numeric feature columns"),
        ("1,NA,3\n4,5,6\n", "Row 0 .* 'NA'"),
        ("1,2\n3,4,5\n6,7,8\n", "Row 0 .* empty cell"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "holds '7', but has no header"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells"),
        ("a,b\n1,\n3,4\n", "Row 0 .* empty cell in column 'b'"),
        ("a;b\n1,234;2\n3;4\n", "decimals or thousands"),
        ("a;b\n1.234;2,5\n", "thousands separators"),
        ("a,b\n1,5%\n2,6%\n", "'5%'"),
        ("id,a\nx,1\nz,2\nTotal,3\n", "last row .* 'Total'"),
        ("0,1,2\n3,4,5\n", "column numbers or data"),
        ("a,b\n" + "1,2\n" * 300 + '1,"2\n3,4\n', "quote"),
        (b"\x00\x01\x02\x81" * 9, "not text"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, exclude=["id"])
