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
    "comments": "# made by a script, v2\n#\n# units: mm, s, kg\n" + CLEAN,
    "savetxt header": "# " + CLEAN,
    "savetxt spaces": "# " + CLEAN.replace(",", " "),
    "R write.table": '"größe" "durée" "c"\n"1" 1.5 -2 30\n"2" 0.25 4 5\n"3" 7 8.75 9\n',
    "R with tabs": "größe\tdurée\tc\nab\t1.5\t-2\t30\ncd\t0.25\t4\t5\nef\t7\t8.75\t9\n",
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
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


@pytest.mark.parametrize("word", ["", " ", "NA", "n/a", "?", "null", "NaN", "None", "#N/A"])
def test_every_spelling_of_a_gap_is_one(read, word):
    np.testing.assert_array_equal(read(f"a,b\n1,{word}\n3,4\n")[1], [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    "body",
    [
        '"1,300.5";0.25\n"52,000";-7\n',
        "1300.5;0.25\n52,000;-7\n",
        "1.300,5;0,25\n52.000;-7\n",
        "$1,300.50;25%\n$52,000.00;-$7\n",
        "1300,5 €;25 %\n52000 €;-7\n",
    ],
)
def test_numbers_dressed_by_a_spreadsheet_are_read_where_there_is_no_doubt(read, body):
    assert read("a;b\n" + body)[1] == [[1300.5, 0.25], [52000, -7]]


def test_a_row_of_empty_cells_counts_where_every_column_has_gaps(read):
    np.testing.assert_array_equal(
        read("a,b\n1,\n,\n\n,2\n3,4\n")[1], [[1, np.nan], [np.nan, np.nan], [np.nan, 2], [3, 4]]
    )
    assert len(read("a,b\n1,\n,\n3,4\n")[1]) == 2


def test_years_and_wavelengths_are_a_header(read):
    rows = np.random.default_rng(0).integers(900, size=(9, 12))
    for names, values in (([2019, 2020, 2021], rows[:, :3]), (400 + np.arange(12) ** 2 / 2, rows)):
        text = "\n".join(",".join(map(str, row)) for row in [names, *values])
        assert read(text) == (list(map(str, names)), values.tolist())


def test_a_column_that_starts_empty_may_hold_text(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,NA\n" * 400 + "2,late\n")
    assert open_rows(tmp_path / "a.csv").kinds == ["numbers", "categories"]


def test_a_header_of_names_over_text_is_found(read):
    assert read("colour,size\nred,big\nblue,big\n")[0] == ["colour", "size"]
    assert read("red,big\nblue,big\nred,small\n")[0] is None


def test_later_text_need_not_be_ascii(read):
    assert read("a,b\n" + "1,2\n" * 300_000 + "1,\N{MINUS SIGN}3\n")[1][-1] == [1, -3]


def test_a_table_of_100_000_columns_is_read(read):
    names, values = [f"g{j}" for j in range(100_000)], (np.arange(200_000).reshape(2, -1) % 97).tolist()
    assert read("\n".join(",".join(map(str, row)) for row in [names, *values])) == (names, values)


@pytest.mark.parametrize("start", ["", "a,b\n" + "1,2\n" * 100_000])
def test_an_endless_line_is_refused_before_it_is_read(read, monkeypatch, start):
    monkeypatch.setattr(text_table, "LONGEST_LINE", 10_000)
    monkeypatch.setattr(text_table, "CHUNK_CHARS", 1)
    with pytest.raises(InputError, match=r"TABLE.CSV has a line of over 10,000 characters.$"):
        read(start + "1," * 100_000)


def test_later_rows_may_be_of_another_kind(read, monkeypatch):
    monkeypatch.setattr(text_table, "CHUNK_CHARS", 1)
    start = "a;b\n" + "1;2\n" * 30_000
    assert read(start + "0,5;True\n")[1][-2:] == [[1, 2], [0.5, 1]]
    with pytest.raises(InputError, match=r"Row 30000 .* 'oops' in column 'b'"):
        read(start + "1;oops\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "empty"),
        ("id,when\nx,2024-01-02\n", "no feature columns.*'when' .dates or times"),
        ("a,b\n1,2\n3,oops\n4,5\n", "Row 1 .* 'oops' in column 'b'"),
        ("k,a,b\nx,1,2\ny,3,4\nSource: a survey\n", "last row .* 'Source: a survey'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Line 4 .* 3 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells"),
        ("a;b\n1,234;2\n3;4\n", "decimals or thousands"),
        ("a;b\n1.234;2,5\n", "thousands separators"),
        ("a,b\n1,(5)\n2,(6)\n", "'.5.'"),
        ('a,b\n"1,234.5",2\n"1,25",3\n', "'1,25'.*thousands separators"),
        ("id,a\nx,1\nz,2\nTotal,3\n", "last row .* 'Total'"),
        ("a,b\n-,-\n1,2\n", "only dashes"),
        ("0,1,2\n3,4,5\n", "column numbers or data"),
        ("a,b\n" + "1,2\n" * 300 + '1,"2\n3,4\n', "quote"),
        (b"PK\x03\x04" + bytes(range(256)), "not text"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, exclude=["id"])
