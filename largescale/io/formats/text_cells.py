"""What a column of text holds, and its cells as numbers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.formats.choice import Kind
from largescale.io.formats.header import is_value
from largescale.io.formats.numerals import THOUSANDS, is_number
from largescale.io.labels import MISSING_WORDS, TRUTH

#: Among numbers, these can only mean that there is none.
NO_NUMBER = ("", *MISSING_WORDS, "none", "-", ".")
#: Numbers with units or separators, whose column is refused, not taken for categories.
DRESSED_NUMBER = re.compile(r"[-+−(\s$€£]*\d[\d.,'’\s]*[%)$€£\s-]*")
#: Numbers in brackets, as JSON, numpy, Postgres and Spark print vectors, or a long run of bare ones.
VECTOR = re.compile(
    r"""\w*\(?\[+ \s*[-+.\d]+ ([\s,]|e[-+]?\d) [-+.,\s\d\[\]naife]* \] .*
      | [({] \s*[-+.\d] [-+.\de]* (,\s*[-+.\d\[\]e]+){2,} [)}]
      | [-+]?\d*\.\d [-+\de]* ([\s,;|]+[-+.\de]+){3,}""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
MONTH = r"(\d\d?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
TIME = re.compile(
    rf"""([a-z]+,?\ )? (\d{{4}}[-/.]\d\d?[-/.]\d\d?
                       | {MONTH}[-/.\ ]{MONTH}(,\ |[-/.\ ])(\d\d){{1,2}}) ([T,\ ].*)?
      | \d\d?:\d\d (:[\d.]+)? (\ ?[ap]m)?""",
    re.VERBOSE | re.IGNORECASE,
)
#: With more distinct numbers than this, a column is a measurement and not a set of codes.
FEW_CODES = 12


def kind_of_text(cells: Sequence[str], untyped: bool) -> Kind:
    """From a column's first cells. In an `untyped` file numbers are text too, so they need less proof."""
    if untyped:
        with suppress(ValueError):
            sum(map(float, cells))
            return Kind.NUMBER
    if not (filled := [text for cell in cells if (text := cell.strip()).casefold() not in NO_NUMBER]):
        return Kind.NUMBER if untyped else Kind.TEXT
    for kind, pattern in ((Kind.VECTOR, VECTOR), (Kind.TIME, TIME)):
        if 2 * sum(pattern.fullmatch(text) is not None for text in filled) > len(filled):
            return kind
    words = [t for t in filled if not (is_value(t) or (untyped and DRESSED_NUMBER.fullmatch(t)))]
    n_numbers = len(set(filled) - set(words))
    # A stray word among numbers is an error to be shown, not a reason to call them all categories.
    if (n_numbers > FEW_CODES and len(set(words)) <= 2) or (untyped and len(words) < min(2, n_numbers)):
        return Kind.NUMBER
    return Kind.FREE_TEXT if len(filled) >= 200 and len(set(filled)) > 0.98 * len(filled) else Kind.TEXT


def _floats(cells: Any) -> Array | None:
    try:
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _without(cells: Any, missing: Any) -> Any:
    return pc.if_else(missing, pa.scalar(None, cells.type), cells)


class NumberParser:
    """Turns cells into floats, each on its own merits, with NaN where there is no number."""

    def __init__(self) -> None:
        #: Once a decimal comma has been met, a point can only be a thousands separator.
        self.decimal_comma = False

    def __call__(self, cells: Any, place: Callable[[int], tuple[str, str]]) -> Array:
        """`place` gives the row and the column of a cell, in words."""
        if not self.decimal_comma:
            if (values := _floats(cells)) is None:
                values = _floats(_without(cells, pc.is_in(cells, pa.array(["", "NA"], cells.type))))
            if values is not None:
                return values
        cells = pc.utf8_trim_whitespace(cells)
        cells = _without(cells, pc.is_in(pc.ascii_lower(cells), pa.array(NO_NUMBER, cells.type)))

        def refusal(position: int, problem: str) -> InputError:
            row, column = place(position)
            return InputError(f"{row} has {cells[position].as_py()[:60]!r} in column {column!r}{problem}.")

        self._check_marks(cells, refusal)
        tidy = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\N{MINUS SIGN}", "-")
        if (values := _floats(tidy)) is None:
            for word, truth in TRUTH.items():
                tidy = pc.if_else(pc.equal(pc.ascii_lower(tidy), word), str(int(truth)), tidy)
            if (values := _floats(tidy)) is None:
                texts = enumerate(tidy.to_pylist())
                position = next(i for i, text in texts if text is not None and not is_number(text))
                problem = ", which holds numbers. Correct it, or leave the column out with --drop-columns"
                raise refusal(position, problem)
        return values

    def _check_marks(self, cells: Any, refusal: Callable[[int, str], InputError]) -> None:
        commas = pc.match_substring(cells, ",")
        if not (self.decimal_comma or pc.any(commas).as_py()):
            return
        points = pc.match_substring(cells, ".")
        for marks in (pc.and_(points, commas), points):
            if (position := pc.index(marks, True).as_py()) >= 0:
                problem = ", so numbers hold both points and commas. Remove the thousands separators"
                raise refusal(position, problem)
        if (
            not self.decimal_comma
            and pc.all(pc.match_substring_regex(cells.filter(commas), THOUSANDS)).as_py()
        ):
            problem = ", where the comma could mark decimals or thousands. Save it with decimal points"
            raise refusal(pc.index(commas, True).as_py(), problem)
        self.decimal_comma = True
