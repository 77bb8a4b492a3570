"""True classes, matched to a model's."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.class_names import composed, squashed
from largescale.io.labels import TRUTH


def _loosely(name: Any) -> Any:
    """What is left of a class name without its type, case and spaces."""
    if not isinstance(name, str):
        return name
    text = squashed(name)
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return TRUTH.get(text, text)


class ClassMatcher:
    """Gives each true class the position of the model's class, or a new position after them."""

    def __init__(self, classes: Array) -> None:
        self.names: list[Any] = classes.tolist()
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._alike = defaultdict(list)
        for position, name in enumerate(self.names):
            self._alike[_loosely(name)].append(name)
            if isinstance(name, str):
                self._positions.setdefault(composed(name), position)

    def position(self, name: Any) -> int:
        name = int(name) if isinstance(name, float) else name
        for spelling in (name, composed(name)):
            if spelling in self._positions:
                return self._positions[spelling]
        if not (alike := self._alike[_loosely(name)]):
            alike.append(name)
            self._positions[name] = len(self.names)
            self.names.append(name)
        elif len(alike) > 1 or isinstance(name, str) == isinstance(alike[0], str):
            raise InputError(
                f"The true label {name!r} and the class {alike[0]!r} differ only in case, spaces or how a "
                "number is written. Spell them alike if they are one class, and more differently if not."
            )
        return self._positions[alike[0]]
