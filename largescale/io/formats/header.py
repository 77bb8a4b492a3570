"""Where the rows of a sheet begin, and what its columns are called."""

from collections.abc import Sequence

import numpy as np

from largescale.errors import InputError
from largescale.io.formats.columns import folded, is_reserved
from largescale.io.formats.numerals import is_number
from largescale.io.labels import MISSING_WORDS, TRUTH

Row = list[str]
#: How far down a header is looked for, below any comments.
MOST_TITLES = 20


def extent(cells: Row) -> int:
    """The number of cells up to the last that is filled."""
    return next((j for j in range(len(cells), 0, -1) if cells[j - 1].strip()), 0)


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower() in TRUTH


def _lacks_index_heading(row: Row, below: list[Row]) -> bool:
    """R's write.table gives the row names no heading, so its header is one cell short."""
    if not (len(below) > 1 and len(row) == extent(row) > 1 and _is_text(row)):
        return False
    names = {other[0] for other in below if other[0].isdigit() or not is_number(other[0])}
    header_follows = _is_text(below[0]) and (not _is_text(below[1]) or _known(below[0], below[1:], ()))
    widths = {len(other) for other in below} | {max(map(extent, below))}
    return widths == {len(row) + 1} and len(names) == len(below) and not header_follows


def _is_text(row: Row) -> bool:
    return not any(map(is_value, row))


def _is_title(row: Row, below: list[Row]) -> bool:
    """A comment, or text that stops short of the table, which has a header of its own if the text is long."""
    size, width = extent(row), max(map(extent, below), default=0)
    header_follows = any(_is_text(other) for other in below[:1] if size <= extent(other))
    if row[0].startswith("#") and (width > 1 or row[0].startswith("# ")):
        # numpy.savetxt writes its header as the last comment.
        return size - (row[0] == "#") != width or header_follows or width == 1
    if is_value(row[0]) or not row[0].strip() or _lacks_index_heading(row, below):
        return False
    header_follows = any(_is_text(other) for other in below[:5] if size <= extent(other))
    return size == 1 < width or (header_follows and size < width)


def _fresh(row: Row, below: list[Row]) -> list[str]:
    """The filled cells that do not recur in their column."""
    return [
        cell.strip()
        for j, cell in enumerate(row)
        if cell.strip() and not any(other[j : j + 1] == [cell] for other in below)
    ]


def _known(row: Row, below: list[Row], declared: Sequence[str]) -> int:
    """How many cells are the usual or the declared names of columns."""
    names = set(map(folded, declared))
    return sum(not is_number(c) and (is_reserved(c) or folded(c) in names) for c in _fresh(row, below))


def _is_numbered(row: Row, below: list[Row]) -> bool:
    """pandas numbers the columns that have no names."""
    cells = [cell.strip() for cell in row[: extent(row)]]
    numbers = [cell for cell in cells if is_value(cell)]
    if numbers not in ([str(j + base) for j in range(len(numbers))] for base in (0, 1)):
        return False
    if len(numbers) < len(cells) and len(numbers) < 3 and cells[0]:
        return False
    whole = any(all(c.strip().lstrip("-").isdigit() for c in other if is_number(c)) for other in below)
    if not cells[0] or len(numbers) >= 16 or (numbers[0] == "0" and len(numbers) > 1 and not whole):
        return True
    if len(numbers) < 3:
        return False
    raise InputError(
        f"The first row is {', '.join(cells)}, which could be column numbers or data. "
        "Give the file a header of names, such as x0, x1, x2."
    )


def _is_axis(row: Row, below: list[Row]) -> bool:
    """Years or wavelengths: numbers in order, as no row below is, and too many or too apart for chance."""
    try:
        places = [j for j, cell in enumerate(row) if is_number(cell)]
        first, *others = np.array(
            [[float(other[j].replace(",", ".")) for j in places] for other in (row, *below[:20])]
        )
    except (IndexError, ValueError):
        return False
    if len(places) < 3 or len(others) < 5:
        return False
    steps = np.sign(np.diff([first, *others], axis=1))
    in_order = np.abs(steps.sum(axis=1)) == len(places) - 1
    even = np.allclose(np.diff(first), first[1] - first[0])
    apart = ((first < np.min(others, axis=0)) | (first > np.max(others, axis=0))).all()
    return bool(
        in_order[0]
        and ((even and apart and first.min() > 99) or (len(places) >= 12 and not in_order[1:].any()))
    )


def _is_header(row: Row, below: list[Row], declared: Sequence[str], expected: bool) -> bool:
    """Whether a row names the columns. If it might be data it is kept, or the file is refused."""
    if set(declared) & set(map(str.strip, row)):
        return True
    if not _is_text(row):
        return (expected or extent(row) > 2) and bool(
            _known(row, below, declared) or _is_numbered(row, below) or _is_axis(row, below)
        )
    if _known(row, below, declared) or _lacks_index_heading(row, below):
        return True
    filled = [cell for cell in row if cell.strip()]
    if any(cell.strip().casefold() in MISSING_WORDS for cell in filled[:1]) and len(filled) == 1:
        return False
    if len(_fresh(row, below)) < len(filled):  # Unless they are over numbers, names that recur are data.
        return expected and not all(map(_is_text, below))
    over_numbers = len(row) == 1 and bool(below) and all(is_number(other[0]) for other in below)
    return expected or over_numbers or extent(row) > 2 or not row[0].strip()


def find_header(rows: list[Row], declared: Sequence[str], expected: bool = False) -> tuple[int, Row | None]:
    """The position of the first row of data, and the names above it if there are any.

    `declared` holds the names that the user gave. Where nothing tells a row of text from the data, it is a
    header if one is `expected`: features are mostly numbers, whereas labels and ids are often text.
    """
    places = [i for i, row in enumerate(rows) if extent(row)]
    filled = [rows[i] for i in places]
    top = next((i for i, row in enumerate(filled) if not _is_title(row, _below(filled, i))), None)
    if top is None:
        return 0, None
    header = top if _is_header(filled[top], filled[top + 1 :], declared, expected) else None
    # A title as wide as the table is known only by the familiar names below it.
    for i in range(top, min(top + MOST_TITLES, len(filled))):
        if is_number(filled[i][0]) or (i == header and _known(filled[i], filled[i + 1 :], declared)):
            break
        alone = extent(filled[i]) == 1 and len(set(map(tuple, filled[top:i]))) == i - top
        if i > top and _known(filled[i], filled[i + 1 :], declared) > (not alone) and _is_text(filled[i]):
            header = i if not alone or _fresh(filled[top], filled[top + 1 :]) else header
            break
    if header is None:
        # In one column, a blank line is a row.
        return places[top] * (top > 0 or max(map(extent, filled)) > 1), None
    row = filled[header]
    names = [cell.strip() for cell in row[row[0] == "#" and len(row) > len(filled[-1]) : extent(row)]]
    names[0] = names[0].removeprefix("# ")
    return places[header] + 1, [""] * _lacks_index_heading(row, filled[header + 1 :]) + names


def _below(rows: list[Row], i: int) -> list[Row]:
    """The next rows that are not comments, unless nothing else follows."""
    rest = [row for row in rows[i + 1 :] if not row[0].startswith("#")] or rows[i + 1 :]
    return rest[:MOST_TITLES]
