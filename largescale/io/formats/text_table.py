"""A delimited text file as cells of text, for features and labels alike. No type is guessed here."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from largescale.blocks import slices
from largescale.errors import InputError
from largescale.io.formats.header import extent, find_header
from largescale.io.formats.location import COMPRESSIONS, Location
from largescale.io.formats.numerals import is_number

#: The encodings that are read, by the names that they are detected under. Later rows need not be ASCII.
ENCODINGS = {"ascii": "utf-8"} | {
    name: name for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "windows-1252")
}
#: On a tie the comma loses, as it may be a decimal mark.
SEPARATORS = "\t;|,"
SAMPLE_BYTES = 1 << 20
CHUNK_CHARS = 1 << 21
SPAN_BYTES = 1 << 24
HEAD_ROWS = 250
MOST_COLUMNS = 250_000
LONGEST_LINE = 8_000_000
#: Arrow keeps some kilobytes for each column, so past this width Python's own parser is the cheaper.
ARROW_COLUMNS = 4096
QUOTED = re.compile(r'(?<![^\s,;|])("[^"]*")+')


def _separator(text: str) -> str:
    """The mark that is on the most lines, and most often the same number of times."""
    lines = [line for line in QUOTED.sub('""', text).split("\n", HEAD_ROWS)[:HEAD_ROWS] if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines

    def score(mark: str) -> int:
        counts = Counter(line.count(mark) for line in lines if mark in line)
        common = counts and (2 * counts.total() >= len(lines) or (mark in lines[0] and len(lines) < 3))
        return counts.total() + max(counts.values()) if common else 0

    if score(best := max(SEPARATORS, key=score)):
        return best
    # numpy and R separate by spaces, which are otherwise part of a label such as "stage 2".
    words = lines[-1].split() if lines else []
    values = sum(word in ('""', "NA") or is_number(word) for word in words)
    return " " if values > 1 and values >= min(len(words), 3) - (len(words) > 2) else ","


@dataclass(frozen=True)
class TextRows:
    """Some rows, as one Arrow array of text that runs down each column in turn."""

    flat: Any
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def column(self, position: int) -> Any:
        return self.flat.slice(position * self.n_rows, self.n_rows)

    def columns(self, positions: Sequence[int]) -> Any:
        """Their cells, one column after another."""
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        parts = [self.flat.slice(run[0] * self.n_rows, len(run) * self.n_rows) for run in runs]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def without_blank_rows(self) -> "TextRows":
        if not pc.any(is_blank(self.column(0))).as_py():
            return self
        blank = is_blank(self.flat).to_numpy(zero_copy_only=False).reshape(-1, self.n_rows)
        kept = ~blank.all(axis=0)
        return self if kept.all() else TextRows(self.flat.filter(np.tile(kept, len(blank))), int(kept.sum()))


def is_blank(cells: Any) -> Any:
    return pc.invert(pc.cast(pc.binary_length(pc.utf8_trim_whitespace(cells)), pa.bool_()))


class TextTable:
    """`declared` holds names that the user gave to columns, which mark the header."""

    #: Whether a line of separators alone is a row of empty cells. Otherwise it is skipped like a blank one.
    keep_empty_rows = False

    def __init__(self, location: Location, declared: Sequence[str] = (), expect_header: bool = False) -> None:
        self.location = location
        with location.reading("a text table"), location.unpacked() as file:
            found = chardet.detect(
                file.read(SAMPLE_BYTES), include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES
            )
        if (encoding := ENCODINGS.get(str(found["encoding"]).lower())) is None:
            raise InputError(
                f"{location} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8."
            )
        self.encoding = encoding
        with self._opened() as file:
            text = ""
            for _ in range(10):  # Each piece is at least one row, however wide.
                text += self._chunk(file, SAMPLE_BYTES // 40) if len(text) < LONGEST_LINE else ""
            self.separator = _separator(text)
            if max(line.count(self.separator) for line in text.split("\n")) >= MOST_COLUMNS:
                raise InputError(f"{location} has over {MOST_COLUMNS:,} columns. Save it as .npy or zarr.")
            #: Whether spaces after a separator are layout, as they are before an opening quote.
            self.padded = (
                self.separator == " "
                or re.search(f'[{self.separator}] +"[^"]', QUOTED.sub('"x"', text)) is not None
            )
            records = self._records(io.StringIO(text))
            rows = [(record, records.line_num) for record in itertools.islice(records, HEAD_ROWS)]
        first, self.names = find_header([row for row, _ in rows], declared, expect_header)
        self.lines_above = rows[first - 1][1] if first else 0
        self._quotes_text = self.names is not None and text.split("\n")[self.lines_above - 1].startswith('"')
        self._multiline = bool(rows) and rows[-1][1] > len(rows)
        #: The first rows of data that are not blank.
        self.head = [row for row, _ in rows[first:] if extent(row)]
        self.width = len(self.names) if self.names else max(map(extent, self.head), default=1)
        # Empty cells at the end of every row are read, to keep to the fast way, and must stay empty.
        self._stored_width = max([self.width, *map(len, self.head[-1:])])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "head": [], "names": None}  # A task needs neither.

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self.location.reading("a text table"):
            try:
                yield
            except UnicodeDecodeError as error:
                raise InputError(f"{self.location} changes its encoding. Save it as CSV UTF-8.") from error
            except csv.Error as error:
                raise InputError(f'{self.location} has a quote (") out of place: {error}.') from error

    @contextmanager
    def _opened(self, span: slice | None = None) -> Iterator[TextIO]:
        with self._reading(), self._bytes(span) as file:
            yield io.TextIOWrapper(file, self.encoding)

    def spans(self) -> list[slice]:
        """Byte ranges that can be read apart, if the file is large and its lines look like whole rows."""
        if self.location.suffix in COMPRESSIONS or self.encoding.startswith("utf-16") or self._multiline:
            return []
        with self.location.reading():
            size = self.location.fs.size(self.location.path) or 0
        return slices(size, SPAN_BYTES) if size > 2 * SPAN_BYTES else []

    def _bytes(self, span: slice | None) -> Any:
        """The whole file, or the lines that begin within a span.

        The parser refuses a span that ends inside quotes. If none does, then each began outside them.
        """
        if span is None:
            return self.location.unpacked()
        with self.location.fs.open(self.location.path, "rb", block_size=1 << 16) as file:
            file.seek(span.start)
            data = file.read(span.stop - span.start)
            rest = io.BufferedReader(file, 1 << 16).readline(LONGEST_LINE)
        data = (data + rest).partition(b"\n")[2] if span.start else data + rest
        if len(rest) == LONGEST_LINE:
            raise InputError(f"{self.location} cannot be cut at its line breaks.")
        return io.BytesIO(data)

    def _records(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True)

    def _line(self, file: TextIO) -> str:
        if len(line := file.readline(LONGEST_LINE)) == LONGEST_LINE:
            raise InputError(f"{self.location} has a line of over {LONGEST_LINE:,} characters.")
        return line

    def _chunk(self, file: TextIO, size: int) -> str:
        """Whole lines, ending outside quotes unless one is left open."""
        parts = [file.read(size) + self._line(file)]
        quotes, room = parts[0].count('"'), csv.field_size_limit()
        while quotes % 2 and room > 0 and (line := self._line(file)):
            parts.append(line)
            quotes, room = quotes + line.count('"'), room - len(line)
        return "".join(parts)

    def _chunks(self, span: slice | None = None) -> Iterator[tuple[str, int]]:
        """The text of the rows of data, some megabytes at a time, and how many lines are above it."""
        size = max(CHUNK_CHARS, self.width << 11) if self.width <= ARROW_COLUMNS else CHUNK_CHARS
        with self._opened(span) as file:
            line = 0 if span and span.start else len(list(itertools.islice(file, self.lines_above)))
            while text := self._chunk(file, size):
                yield text, line
                line += text.count("\n")

    def _parsed(self, text: str, line: int, keep_blank: bool = False) -> TextRows:
        with self._reading():
            cells = self._regular(text) or self._ragged(text, line)
        return cells if keep_blank or self.keep_empty_rows else cells.without_blank_rows()

    def _without_na(self, cells: Any, text: str) -> Any:
        """R puts quotes around all text, so its bare NA is an empty cell."""
        if self._quotes_text and "NA" in text and '"' in text and '"NA"' not in text:
            return pc.if_else(pc.equal(cells, "NA"), "", cells)
        return cells

    def cells(self, *, keep_blank: bool = False, span: slice | None = None) -> Iterator[TextRows]:
        """The rows of data, in batches."""
        for text, line in self._chunks(span):
            if cells := self._parsed(text, line, keep_blank):
                yield TextRows(self._without_na(cells.flat, text), len(cells))

    def column(self, position: int) -> Iterator[Any]:
        """The same for one column. Only one other is kept, to show that no row is blank."""
        filled = (j for j in range(self.width) if all("".join(row[j : j + 1]).strip() for row in self.head))
        witness = next(filled, position)
        for text, line in self._chunks():
            pair = self._regular(text, [position, witness])
            is_sound = pair and not pc.any(is_blank(pair.column(1))).as_py()
            if len(
                cells := pair.column(0) if pair and is_sound else self._parsed(text, line).column(position)
            ):
                yield self._without_na(cells, text)

    def _regular(self, text: str, only: Sequence[int] = ()) -> TextRows | None:
        """The fast way, which gives None unless every row has the same number of cells."""
        if self.padded or self._stored_width > ARROW_COLUMNS or ('"' in text and text.count('"') % 2):
            return None
        names, data = list(map(str, range(self._stored_width))), text.encode()
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=self.keep_empty_rows
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[j] for j in only],
                ),
            )
        except pa.ArrowInvalid:
            return None
        flat = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
        size = self.width * len(table)
        return (
            TextRows(flat[:size], len(table)) if pc.all(is_blank(flat[size:]), min_count=0).as_py() else None
        )

    def _ragged(self, text: str, line: int) -> TextRows:
        """Spreadsheets leave out the empty cells at the end of a row, or add some."""
        records, rows, width = self._records(io.StringIO(text)), [], self.width
        for cells in records:
            if len(cells) > width and extent(cells) > width:
                raise InputError(
                    f"Line {line + records.line_num} of {self.location} has {extent(cells)} cells, but the "
                    f"table has {width} columns. Put quotes around a value that holds {self.separator!r}."
                )
            if len(cells) > 1 or extent(cells) or not self.keep_empty_rows:
                rows.append(cells[:width] + [""] * (width - len(cells)))
        by_column = itertools.chain.from_iterable(zip(*rows, strict=True))
        return TextRows(pa.array(list(by_column), pa.string()), len(rows))
