"""The usual step from one format's record to the next."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]
Upgrade = Callable[[Fields], tuple[str, Fields]]


def becomes(tag: str, **added: Any) -> Upgrade:
    """The same fields under a new tag. `added` holds the values that the earlier release had built in."""
    return lambda fields: (tag, added | fields)
