"""The usual step from one format's record to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Fields = dict[str, Any]
Upgrade = Callable[[Fields], tuple[str, Fields]]


@dataclass(frozen=True)
class Pending:
    """A record that an upgrade makes inside another."""

    tag: str
    fields: Fields


def becomes(tag: str, **added: Any) -> Upgrade:
    """The same fields under a new tag. `added` holds the values that the earlier release had built in."""
    return lambda fields: (tag, added | fields)
