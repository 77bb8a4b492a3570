"""A model's choices as a person reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def in_words(value: Any) -> str:
    """A number, text, or any nest of lists and dicts of them, on one line and with no Python in it."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {in_words(part)}" for name, part in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(in_words, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
