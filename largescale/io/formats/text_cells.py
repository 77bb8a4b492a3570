"""What a column of text holds, and its cells as numbers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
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
CURRENCIES = "$€£"
OTHER_MARK = {",": ".", ".": ","}
#: Numbers with units or separators. If they cannot be read they are refused, not taken for categories.
DRESSED_NUMBER = re.compile(r"[-+−(\s$€£]*\d+((,\d\d)*([.,'’\s]\d{3})+)?([.,]\d*)?[%)$€£\s-]*")
#: Numbers in brackets, as JSON, numpy, R, Postgres and Spark print vectors, or a long run of bare ones.
VECTOR = re.compile(
    r"""\w*\(?\[+ \s*[-+.\d]+ ([\s,]|e[-+]?\d) [-+.,\s\d\[\]naife]* \] .*
      | \[ (np\.\w+\( [-+.\de]+ \) [,\s]*)+ \]
      | (c?\(|{) \s*[-+.\d] [-+.\de]* (,\s*[-+.\d\[\]e]+){2,} [)}]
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


def kind_of_text(cells: Sequence[str], untyped: bool) -> Kind | None:
    """From a column's first cells, or None if they are all empty.

    In an `untyped` file numbers are text too, so they need less proof.
    """
    if untyped:
        with suppress(ValueError):
            sum(map(float, cells))
            return Kind.NUMBER
    if not (filled := [text for cell in cells if (text := cell.strip()).casefold() not in NO_NUMBER]):
        return None
    for kind, pattern in ((Kind.VECTOR, VECTOR), (Kind.TIME, TIME)):
        if 2 * sum(pattern.fullmatch(text) is not None for text in filled) > len(filled):
            return kind
    words = [t for t in filled if not (is_value(t) or DRESSED_NUMBER.fullmatch(t))]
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


def _matching(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


def _first(marks: Any) -> int:
    """The position of the first that is true, or -1."""
    return int(pc.index(marks, True).as_py())


def _grouped(mark: str) -> str:
    """A number with thousands set off by a mark, and perhaps decimals after the other."""
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{OTHER_MARK[mark]}]\d*)?$"


class NumberParser:
    """Turns cells into floats, with NaN where there is no number. It learns what commas and points mean."""

    def __init__(self) -> None:
        self.decimal_comma = False
        #: The mark between thousands, once a cell has shown that there is one.
        self.thousands: str | None = None

    def __call__(self, cells: Any, place: Callable[[int], tuple[str, str]]) -> Array:
        """`place` gives the row and the column of a cell, in words."""
        if not self.decimal_comma:
            if (values := _floats(cells)) is None:
                values = _floats(_without(cells, pc.is_in(cells, pa.array(["", "NA"], cells.type))))
            if values is not None:
                return values

        def refusal(position: int, problem: str) -> InputError:
            row, column = place(position)
            return InputError(f"{row} has {cells[position].as_py()[:60]!r} in column {column!r}{problem}.")

        tidy = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
        tidy = _without(tidy, pc.is_in(pc.ascii_lower(tidy), pa.array(NO_NUMBER, tidy.type)))
        percents = pc.ends_with(tidy, "%").fill_null(False).to_numpy(zero_copy_only=False)
        tidy = self._with_points(pc.utf8_trim(tidy, f"{CURRENCIES}% \N{NO-BREAK SPACE}"), refusal)
        if (values := _floats(tidy)) is None:
            tidy = pc.replace_substring_regex(tidy, f"^-[{CURRENCIES}]", "-")
            for word, truth in TRUTH.items():
                tidy = pc.if_else(pc.equal(pc.ascii_lower(tidy), word), str(int(truth)), tidy)
            if (values := _floats(tidy)) is None:
                texts = enumerate(tidy.to_pylist())
                position = next(i for i, text in texts if text is not None and not is_number(text))
                problem = ", which holds numbers. Correct it, or leave the column out with --drop-columns"
                raise refusal(position, problem)
        return np.where(percents, values / 100, values)

    def _with_points(self, cells: Any, refusal: Callable[[int, str], InputError]) -> Any:
        """Without marks between thousands, and with points before decimals."""
        commas = pc.match_substring(cells, ",")
        if not (self.decimal_comma or pc.any(commas).as_py()):
            return cells
        points = pc.match_substring(cells, ".")
        self.thousands = self.thousands or self._thousands(cells, commas, points)
        if self.thousands is not None:
            marked = commas if self.thousands == "," else points
            odd = _first(pc.and_not(marked, _matching(cells, _grouped(self.thousands))))
        else:
            odd = _first(points)
        if odd >= 0:
            raise refusal(odd, ", so numbers hold both points and commas. Remove the thousands separators")
        if (
            self.thousands is None
            and not self.decimal_comma
            and pc.all(_matching(cells.filter(commas), THOUSANDS)).as_py()
        ):
            problem = ", where the comma could mark decimals or thousands. Save it with decimal points"
            raise refusal(_first(commas), problem)
        self.decimal_comma = self.thousands != ","
        cells = pc.replace_substring(cells, self.thousands, "") if self.thousands else cells
        return pc.replace_substring(cells, ",", ".")

    def _thousands(self, cells: Any, commas: Any, points: Any) -> str | None:
        """The mark that sets off thousands in a cell that leaves no doubt: 1,234.5 or 1.234.567."""
        for mark, marked in ((".", points), (",", commas))[: 2 - self.decimal_comma]:
            some = cells.filter(marked)
            if pc.any(pc.and_not(_matching(some, _grouped(mark)), _matching(some, THOUSANDS))).as_py():
                return mark
        # Beside 0.25, if every comma has three digits after it, then 52,000 is no fraction.
        decimal_point = pc.any(pc.invert(_matching(cells.filter(points), THOUSANDS))).as_py()
        grouped = pc.all(_matching(cells.filter(commas), THOUSANDS)).as_py()
        return "," if decimal_point and grouped and not self.decimal_comma else None
