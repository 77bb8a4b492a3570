"""The one grammar of numbers written as text, for features, labels and row numbers alike."""

import re

NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
#: A thousand and more to half the world, and a little over one to the other half.
THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
#: Numbers that no program prints, so that as a label or an id they are names: 007, 1., 1e500, inf.
NAME_LIKE = re.compile(r"^[+-]?(0\d|[.,in])|[.,](\D|$)|e[+-]?\d{3}", re.IGNORECASE)


def is_number(text: str) -> bool:
    return NUMBER.fullmatch(text.strip()) is not None


def number(text: str) -> int | float | None:
    """The number that a label or an id stands for, whole where it can be. None if it is a name."""
    if not is_number(text := text.strip()) or NAME_LIKE.search(text):
        return None
    if text.lstrip("+-").isdigit():
        return int(text)
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() and not re.match(THOUSANDS, text) else value
