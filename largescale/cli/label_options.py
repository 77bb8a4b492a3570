"""The options that say what class names mean."""

from functools import wraps
from typing import Any

import click

from largescale.cli.common import Command, options
from largescale.errors import InputError


def _renames(pairs: tuple[str, ...]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in pairs:
        # In names such as <=50K, the sign is part of the name.
        cuts = [i for i in range(1, len(pair) - 1) if pair[i] == "=" and pair[i - 1] not in "<>"]
        if len(cuts) != 1:
            raise InputError(f"--rename takes OLD=NEW, with one = between the two names, not {pair!r}.")
        old, new = pair[: cuts[0]], pair[cuts[0] + 1 :]
        if renames.setdefault(old, new) != new:
            raise InputError(f"--rename gives {old!r} two new names, {renames[old]!r} and {new!r}.")
    return renames


def label_options(function: Command) -> Command:
    """Add the options. They arrive as one argument, `naming`: keywords for `open_data` and `evaluate`."""

    @wraps(function)
    def collected(unlabelled: Any, keep_class: Any, rename: Any, **arguments: Any) -> None:
        naming = {"unlabelled": unlabelled, "keep_classes": keep_class, "rename": _renames(rename)}
        function(naming=naming, **arguments)

    def option(flag: str, metavar: str, text: str) -> Any:
        return click.option(flag, multiple=True, metavar=metavar, help=f"{text} May be repeated.")

    return options(
        option("--unlabelled", "NAME", "A label that means no label, such as Unknown."),
        option("--keep-class", "NAME", "A class that only looks like a placeholder or a slip."),
        option("--rename", "OLD=NEW", "Rename a class, or merge it into another."),
    )(collected)
