"""Ids as 64-bit codes, so that millions of them can be compared and looked up in a few bytes each.

A whole number is its own code, however it is typed or printed. Any other id is a hash of its text.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from largescale.blocks import Array, slices

#: A function that starts a pass over some ids, in row order and in batches.
Ids: TypeAlias = Callable[[], Iterator[Array]]

#: What stands for a row number where no row has the id, and where several have it.
ABSENT, REPEATED = -1, -2
NO_ID = np.uint64(xxh3_64_intdigest(b""))
#: As programs write them: 17, 17.0, numpy's 1.70e+01 and R's 1e+05. A leading zero marks a name.
WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,19}))(?:[.,]0{1,2})?|[0-9](?:\.[0-9]+)?[eE]\+[01][0-9]")
#: A number that went through a float on its way into text.
FLOAT = re.compile(r"-?[0-9]+(?:[.,]([0-9]+))?[eE]\+([0-9]{2})|-?[0-9]+[.,]0+")
#: How many ids show what kind they are.
SAMPLE = 2000
CODE = re.compile(r"\s*\S{1,200}\s*")
#: Fewer texts may all differ and still be categories.
LEAST_CODES = 10


def id_text(value: Any) -> str:
    if type(value) is not str:
        if isinstance(value, float | np.floating):
            return "" if value != value else str(int(value) if float(value).is_integer() else value)
        value = "" if value is None else value.decode() if isinstance(value, bytes) else str(value)
    return value.strip() if value.isascii() else unicodedata.normalize("NFC", value.strip())


def _whole(text: str) -> int | None:
    if not text[-1:].isdigit() or (match := WHOLE.fullmatch(text)) is None:
        return None
    number = int(match[1]) if match[1] else float(text)
    return int(number) if -(2**63) <= number < 2**64 and number == int(number) else None


def _code(value: Any) -> int:
    text = id_text(value)
    number = _whole(text)
    return xxh3_64_intdigest(text.encode(errors="replace")) if number is None else number % 2**64


def _plain_texts(items: list[Any]) -> list[str] | None:
    """The ids without outer spaces if all are ASCII text, which needs no Python call for each."""
    try:
        return list(map(str.strip, items)) if all(map(str.isascii, items)) else None
    except TypeError:
        return None


def _maybe_numbers(texts: list[str]) -> list[int]:
    return [i for i, text in enumerate(texts) if text < ":"]  # Digits and signs sort before it.


def id_codes(ids: Array) -> Array:
    if ids.dtype.kind in "iu":
        return ids.astype(np.uint64)
    items = ids.astype("M8[ns]").astype(str).tolist() if ids.dtype.kind == "M" else ids.tolist()
    if (texts := _plain_texts(items)) is None:
        return np.fromiter(map(_code, items), np.uint64, len(ids))
    codes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(ids))
    numeric = _maybe_numbers(texts)
    codes[numeric] = [_code(texts[i]) for i in numeric]
    return codes


def unpadded_codes(ids: Array) -> Array:
    """The codes of the ids as a spreadsheet leaves them, which turns 007 into 7."""
    if ids.dtype.kind not in "OUTS":
        return id_codes(ids)
    texts = (text.lstrip("0") or "0" if text.isdigit() else text for text in map(id_text, ids.tolist()))
    return np.fromiter(map(_code, texts), np.uint64, len(ids))


def _is_rounded(value: Any) -> bool:
    if isinstance(value, float):
        return abs(value) >= 2**53
    if type(value) is not str or not value[-1:].isdigit() or not (parts := FLOAT.fullmatch(value.strip())):
        return False
    shortened = "E" in value and len(parts[1] or "") < int(parts[2])
    return shortened or abs(float(value.replace(",", "."))) >= 2**53


def rounded(ids: Array) -> Array:
    """Which ids may have lost digits: floats too large to tell neighbours apart, and Excel's 1.2E+15."""
    if ids.dtype.kind == "f":
        return np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1)
    found = np.zeros(len(ids), bool)
    if ids.dtype.kind in "OUT":
        texts = _plain_texts(items := ids.tolist())
        numeric = list(range(len(ids))) if texts is None else _maybe_numbers(texts)
        found[numeric] = [_is_rounded(items[i]) for i in numeric]
    return found


def sample_of(ids: Ids) -> Array:
    """The first few ids that are not empty."""
    found: list[Any] = []
    for batch in ids():
        for start in range(0, len(batch), SAMPLE):
            part = batch[start : start + SAMPLE]
            found += list(part[id_codes(part) != NO_ID].astype(str if part.dtype.kind == "M" else object))
            if len(found) >= SAMPLE:
                return np.fromiter(found, object, SAMPLE)
    return np.fromiter(found, object, len(found))


def in_runs(batches: Iterable[Array], size: int) -> Iterator[Array]:
    """The same values in batches of one size, so that columns can be read side by side."""
    held, count = list[Array](), 0
    for batch in batches:
        while count + len(batch) >= size:
            yield _joined([*held, batch[: size - count]])
            batch, held, count = batch[size - count :], [], 0
        held, count = [*held, batch], count + len(batch)
    if count:
        yield _joined(held)


def _joined(parts: list[Array]) -> Array:
    parts = [part for part in parts if len(part)]
    return np.concatenate(parts, dtype=object if len({part.dtype.kind for part in parts}) > 1 else None)


def are_whole(ids: Array) -> bool:
    return all(_whole(id_text(value)) is not None for value in ids.tolist())


def are_codes(cells: Array) -> bool:
    """Whether a column's first cells are like barcodes or file names: unspaced texts, all different."""
    texts = cells.tolist()
    is_code = all(isinstance(text, str) and CODE.fullmatch(text) for text in texts)
    return is_code and len(set(texts)) == len(texts) >= LEAST_CODES


def have_digits(ids: Array) -> bool:
    """Whether any id is made of digits alone, so that a whole number could stand for it."""
    return any(id_text(value).lstrip("-").isdigit() for value in ids.tolist())


def counting(n_rows: int) -> Iterator[Array]:
    """The row numbers, as ids."""
    return (np.arange(part.start, part.stop) for part in slices(n_rows, 1 << 17))


def are_counting(ids: Array) -> bool:
    """Whether the first ids only number the rows, from 0 as in pandas or from 1 as in R."""
    codes = id_codes(ids)
    return bool(len(codes) and codes[0] <= 1 and (np.diff(codes) == 1).all())


def digest(ids: Ids) -> str:
    """The same for the same ids in the same order, whatever their type and batches."""
    checksum = xxh3_64()
    for batch in ids():
        checksum.update(id_codes(batch).data)
    return checksum.hexdigest()


def are_reordered(ids: Ids, others: Ids) -> bool:
    """Whether two columns hold the same cells in different orders."""
    if np.array_equal(id_codes(sample_of(ids)), id_codes(sample_of(others))) and digest(ids) == digest(
        others
    ):
        return False
    return np.array_equal(_power_sums(ids), _power_sums(others))


def _power_sums(ids: Ids) -> Array:
    """Σ code, Σ code² and Σ code³, modulo 2⁶⁴, which do not depend on the order."""
    powers = np.arange(1, 4, dtype=np.uint64)
    return np.sum([(id_codes(batch)[:, None] ** powers).sum(axis=0) for batch in ids()], axis=0)


def _places(ascending: Array, codes: Array) -> tuple[Array, Array]:
    """Which of the codes are among the ascending ones, and where."""
    order = np.argsort(codes)  # In order, the searches stay in the cache.
    places = np.searchsorted(ascending, codes[order]).clip(max=len(ascending) - 1)
    hit = ascending[places] == codes[order]
    return order[hit], places[hit]


def locate(codes: Array, batches: Iterable[Array]) -> Array:
    """Each code's row among batches of codes, or ABSENT or REPEATED. The batches are not held."""
    if not len(codes):
        return np.empty(0, np.int64)
    wanted, inverse = np.unique(codes, return_inverse=True)
    rows, seen = np.full(len(wanted), ABSENT), 0
    for batch in batches:
        hits, places = _places(wanted, batch)
        again = (rows[places] != ABSENT) | (np.diff(places, prepend=-1) == 0)
        rows[places] = seen + hits
        rows[places[again]] = REPEATED
        seen += len(batch)
    rows[wanted == NO_ID] = ABSENT
    return rows[inverse]


def rows_of_ids(ids: Ids, keys: Any) -> Array:
    """The row that has each of the keys for its id, or ABSENT or REPEATED."""
    keys = np.asarray(keys, object if isinstance(keys, list | tuple) else None)
    return locate(id_codes(keys), map(id_codes, ids()))


class IdIndex:
    """Every row's id, in 12 bytes a row, for looking up more keys than could be held."""

    def __init__(self, ids: Ids) -> None:
        codes = np.concatenate([id_codes(batch) for batch in ids()])
        self.rows = np.argsort(codes).astype(np.int32)
        self.codes = codes[self.rows]
        same = np.flatnonzero(np.diff(self.codes) == 0)
        self.rows[same] = self.rows[same + 1] = REPEATED

    def find(self, keys: Array) -> Array:
        """The row of each key, or ABSENT or REPEATED."""
        rows = np.full(len(keys), ABSENT, np.int32)
        hits, places = _places(self.codes, id_codes(keys))
        rows[hits] = self.rows[places]
        return rows
