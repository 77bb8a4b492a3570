"""A delimited text file as cells of text. Nothing here guesses a type, and no row is dropped."""

import csv
import io
import itertools
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import charset_normalizer
import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from largescale.errors import InputError
from largescale.io.formats.location import Location

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_BYTES = 1 << 20
CHUNK_CHARS = 1 << 21
HEAD_LINES = 200
QUOTED = re.compile(r'(?<![^\s,;|])("[^"]*")+')
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell.strip()) is not None


def extent(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((j for j in range(len(cells), 0, -1) if cells[j - 1].strip()), 0)


def _encoding(location: Location) -> str:
    with location.unpacked() as file:
        sample = file.read(SAMPLE_BYTES)
        while sample[-1:] >= b"\x80" and (more := file.read(2)):  # End on a whole character.
            sample += more
    # A table is not prose, so the library's scores for plausible text are ignored: the first that fits wins.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{location} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    return "utf-8-sig" if match.encoding == "utf_8" else match.encoding


def _separator(text: str) -> str:
    """DuckDB's choice. Its header and title rows are not taken, as it would skip short rows of data."""
    lines = [line for line in io.StringIO(QUOTED.sub("text", text)) if line.strip()][:HEAD_LINES]
    sample = "".join(lines)
    if all(";" in line or "\t" in line for line in lines[len(lines) // 2 :]):
        sample = sample.replace(",", ".")  # On a tie DuckDB would split at decimal commas.
    config: Any = {"threads": 1, "memory_limit": "256MB"}
    config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as database:
        with open(path := os.path.join(folder, "head.csv"), "w", encoding="utf-8") as file:
            file.write(sample)
        ((separator, width),) = database.execute(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, header = false, all_varchar = true, "
            "comment = '', quote = '\"', escape = '\"', null_padding = true, strict_mode = false)",
            [path],
        ).fetchall()
    # numpy.savetxt separates by spaces, which DuckDB does not try.
    spaced = width == 1 and lines and len(last := lines[-1].split()) > 1 and all(map(is_number, last))
    return " " if spaced else separator


class TextTable:
    def __init__(self, location: Location) -> None:
        self.location = location
        with location.reading("a text table"):
            self.encoding = _encoding(location)
        with self._opened() as file:
            # Each piece is at least one row, however wide.
            text = "".join(self._chunk(file, SAMPLE_BYTES // 40) for _ in range(10))
            self.separator = _separator(text)
            #: Whether spaces after a separator are layout, as they are before an opening quote.
            self.padded = (
                self.separator == " "
                or re.search(f'[{self.separator}] +"[^"]', QUOTED.sub('"x"', text)) is not None
            )
            records = self._records(io.StringIO(text))
            #: The first rows, and the number of lines before each.
            self.head: list[list[str]] = []
            self._lines_before = [0]
            for record in itertools.islice(records, HEAD_LINES):
                self.head.append(record)
                self._lines_before.append(records.line_num)

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with self.location.reading("a text table"), self.location.unpacked() as file:
            try:
                yield io.TextIOWrapper(file, self.encoding)
            except UnicodeDecodeError as error:
                raise InputError(f"{self.location} changes its encoding. Save it as CSV UTF-8.") from error
            except csv.Error as error:
                raise InputError(f'{self.location} has a quote (") out of place: {error}.') from error

    def _records(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True)

    @staticmethod
    def _chunk(file: TextIO, size: int) -> str:
        """Whole lines, ending outside quotes."""
        parts = [file.read(size) + file.readline()]
        quotes = parts[0].count('"')
        while quotes % 2 and len(parts) < 10_000 and (line := file.readline()):
            parts.append(line)
            quotes += line.count('"')
        return "".join(parts)

    def cells(self, first: int, width: int, *, keep_blank: bool = False) -> Iterator[Any]:
        """Arrow tables of `width` text columns, from row `first` of the head on."""
        with self._opened() as file:
            line = len(list(itertools.islice(file, self._lines_before[first])))
            while text := self._chunk(file, max(CHUNK_CHARS, width << 11)):
                table = self._regular(text, width) or self._ragged(text, width, line)
                line += text.count("\n")
                if len(table := table if keep_blank else _without_blank_rows(table)):
                    yield table

    def _regular(self, text: str, width: int) -> Any:
        """The fast way, which gives None unless every row has just `width` cells."""
        if self.padded or ('"' in text and text.count('"') % 2):
            return None
        names, data = list(map(str, range(width))), text.encode()
        try:
            return arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            ).combine_chunks()
        except pa.ArrowInvalid:
            return None

    def _ragged(self, text: str, width: int, line: int) -> Any:
        """Spreadsheets leave out the empty cells at the end of a row, or add some."""
        records, rows = self._records(io.StringIO(text)), []
        for cells in records:
            if len(cells) > width and extent(cells) > width:
                raise InputError(
                    f"Line {line + records.line_num} of {self.location} has {extent(cells)} cells, but the "
                    f"table has {width} columns. Put quotes around a value that holds {self.separator!r}."
                )
            rows.append(cells[:width] + [""] * (width - len(cells)))
        return pa.table(
            {str(j): pa.array(cells, pa.string()) for j, cells in enumerate(zip(*rows, strict=True))}
        )


def _without_blank_rows(table: Any) -> Any:
    blank = None
    for column in table.itercolumns():
        empty = pc.equal(pc.utf8_trim_whitespace(column), "")
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))
