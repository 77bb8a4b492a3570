"""Values as checksummed bytes, without pickle.

A record is a JSON description followed by the raw bytes of its arrays. It can hold plain values, lists,
tuples, dicts, numpy and CSR arrays, and this package's own dataclasses and named tuples.

A result names each of those by its tag in `kinds`. Scratch is read only by the release that wrote it, so a
class that has no tag may go there under its module's name.
"""

import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np
import xxhash
from scipy import sparse

from largescale.store import kinds
from largescale.store.kinds.upgrade import Pending

PACKAGE = "largescale."
TAGS = {home: tag for tag, home in kinds.CLASSES.items()}
#: The checksum of all that follows it, and the length of the description.
HEADER = struct.Struct("<QQ")


class UnknownKindError(Exception):
    """An intact record has a tag or a field that only a later release knows."""


class Handle:
    """A value that stands for data in a store. It is recorded by description and bound again on reading."""

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError


Binder = Callable[[dict[str, Any]], Handle]


def _members(value: Any) -> dict[str, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else None


def _tag(kind: type, scratch: bool) -> str:
    home = f"{kind.__module__.removeprefix(PACKAGE)}:{kind.__name__}"
    if home not in TAGS and not scratch:
        raise TypeError(f"{home} needs a tag in largescale.store.kinds to be part of a result.")
    return TAGS.get(home, home)


def _describe(value: Any, buffers: list[Any], scratch: bool) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Handle):
        return {"handle": value.describe()}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return {"objects": _describe(value.tolist(), buffers, scratch)}
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        return {"array": [value.dtype.str, value.shape]}
    if sparse.issparse(value):
        value = value.tocsr()
        return {"csr": _describe([(value.data, value.indices, value.indptr), value.shape], buffers, scratch)}
    if (members := _members(value)) is not None:
        kind = _tag(type(value), scratch)
        return {"object": [kind, {name: _describe(item, buffers, scratch) for name, item in members.items()}]}
    if isinstance(value, dict):
        return {"dict": _describe([list(pair) for pair in value.items()], buffers, scratch)}
    if isinstance(value, list | tuple):
        items = [_describe(item, buffers, scratch) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def encode(value: Any, *, scratch: bool = False) -> list[Any]:
    """The record of `value`, as buffers to be written one after another."""
    buffers: list[Any] = []
    description = json.dumps(_describe(value, buffers, scratch)).encode()
    checksum = xxhash.xxh3_64(description)
    for buffer in buffers:
        checksum.update(buffer)
    return [HEADER.pack(checksum.intdigest(), len(description)), description, *buffers]


def fingerprint(value: Any) -> str:
    """A name that changes whenever `value` does."""
    return encode(value, scratch=True)[0][:8].hex()


def _own_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    kind = getattr(import_module(PACKAGE + module), attribute)
    if not (kind.__module__ == PACKAGE + module and (is_dataclass(kind) or hasattr(kind, "_fields"))):
        raise ValueError(f"{name} is not a kind of record")
    return kind


@cache
def _field_names(kind: type) -> set[str]:
    return set(signature(kind).parameters)


class _Reader:
    def __init__(self, data: memoryview, bind: Binder | None, scratch: bool) -> None:
        self.data, self.bind, self.scratch = data, bind, scratch

    def _made(self, value: Any) -> Any:
        if isinstance(value, Pending):
            return self._object(value.tag, {name: self._made(item) for name, item in value.fields.items()})
        return [self._made(item) for item in value] if isinstance(value, list) else value

    def _object(self, tag: str, members: dict[str, Any]) -> Any:
        while tag in kinds.UPGRADES:
            tag, members = kinds.UPGRADES[tag](members)
            members = {name: self._made(value) for name, value in members.items()}
        if tag not in kinds.CLASSES and not self.scratch:
            raise UnknownKindError(tag)
        kind = _own_class(kinds.CLASSES.get(tag, tag))
        if members.keys() - _field_names(kind):
            raise UnknownKindError(tag)
        return kind(**members)

    def build(self, node: Any) -> Any:
        match node:
            case list():
                return [self.build(item) for item in node]
            case {"array": [dtype, shape]}:
                array = np.empty(shape, dtype)
                array.reshape(-1).view(np.uint8)[:] = np.frombuffer(self.data, np.uint8, array.nbytes)
                self.data = self.data[array.nbytes :]
                return array
            case {"objects": items}:
                return np.array(self.build(items), object)
            case {"csr": parts}:
                return sparse.csr_array(*self.build(parts))
            case {"tuple": items}:
                return tuple(self.build(items))
            case {"dict": pairs}:
                return dict(self.build(pairs))
            case {"object": [tag, members]}:
                return self._object(tag, {name: self.build(item) for name, item in members.items()})
            case {"handle": description} if self.bind is not None:
                return self.bind(description)
        return node


def decode(data: bytes | memoryview, bind: Binder | None = None, *, scratch: bool = False) -> Any:
    """The value of a record. Raises ValueError if any byte of it has changed."""
    data = memoryview(data)
    checksum, length = HEADER.unpack_from(data) if len(data) >= HEADER.size else (None, 0)
    if checksum != xxhash.xxh3_64_intdigest(data[HEADER.size :]):
        raise ValueError("wrong checksum")
    end = HEADER.size + length
    try:
        return _Reader(data[end:], bind, scratch).build(json.loads(bytes(data[HEADER.size : end])))
    except (TypeError, AttributeError, ModuleNotFoundError) as error:
        raise ValueError("not a record of this version") from error


def handles(value: Any) -> Iterator[Any]:
    """Every handle inside `value`."""
    if isinstance(value, Handle):
        yield value
    elif isinstance(members := _members(value) or value, dict | list | tuple):
        for item in members.values() if isinstance(members, dict) else members:
            yield from handles(item)
