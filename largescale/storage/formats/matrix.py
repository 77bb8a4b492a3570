"""What every format asks of a matrix of features, and the choice among several in one file."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block
from largescale.errors import InputError

#: The size of one batch of a stream.
BATCH_BYTES = 8 << 20
#: The length of one batch of an id or label column.
COLUMN_BATCH = 1 << 17
#: What people call a column or an array of labels.
LABEL_NAMES = ("label", "labels", "class", "classes", "target", "category", "y", "gnd")


def is_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Whether a member of a file could be the features. A single column is more likely the labels."""
    return len(shape) == 2 and shape[1] > 1 and dtype.kind in "biuf"


def check_matrix(name: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Refuse what cannot be rows of features. Returns the dtype in native byte order."""
    if dtype.kind not in "biuf":
        held = {"c": "complex numbers", "O": "Python objects", "V": "records"}.get(dtype.kind)
        held = held or ("text" if dtype.kind in "STU" else f"{dtype} values")
        raise InputError(f"{name} holds {held}, but features must be real numbers.")
    if len(shape) != 2:
        raise InputError(
            f"{name} is {len(shape)}-D, with shape {tuple(shape)}. Features must be 2-D, one row per "
            "sample: reshape it to (rows, features)."
        )
    if 0 in shape:
        raise InputError(f"{name} is empty: it has {shape[0]} rows and {shape[1]} columns.")
    return dtype.newbyteorder("=")


def native(block: Array) -> Array:
    return block.astype(block.dtype.newbyteorder("="), copy=False)


def canonical(name: object, matrix: Any) -> Block:
    """A checked CSR array with sorted, distinct columns in each row. `matrix` is left as it is."""
    try:
        if matrix.format in ("csr", "csc"):
            # A new object on the same buffers: the check may rebind its attributes.
            kind = sparse.csr_array if matrix.format == "csr" else sparse.csc_array
            matrix = kind((native(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
            matrix.check_format(full_check=True)
        matrix = sparse.csr_array(matrix)
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}.") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def listing(names: Collection[str], limit: int = 12) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:limit]) or "none"
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def choose(name: object, members: Collection[str], candidates: Collection[str], key: str | None) -> str:
    """The member that `key` names or, without a key, the only candidate."""
    if key is not None:
        if key.strip("/") not in members:
            raise InputError(f"{name} has no {key!r}. It holds: {listing(members)}.")
        return key.strip("/")
    candidates = candidates or members
    if not candidates:
        raise InputError(f"{name} holds no arrays.")
    if len(candidates) > 1:
        raise InputError(
            f"{name} holds several candidates for the features: {listing(candidates, 30)}. Choose one with "
            "--key NAME, or largescale.open_data(path, key=NAME) in Python."
        )
    return next(iter(candidates))


def refuse_key(name: object, key: str | None) -> None:
    if key is not None:
        raise InputError(f"{name} holds one matrix, so there is no {key!r} to choose: leave the key out.")


def no_column(name: object, column: str, columns: Collection[str]) -> InputError:
    return InputError(f"{name} has no column {column!r}. Its columns are: {listing(columns)}.")


def is_vector(shape: tuple[int, ...]) -> bool:
    """MATLAB and many others store vectors as n x 1 or 1 x n."""
    return len(shape) == 1 or (len(shape) == 2 and 1 in shape)


def vector_length(name: object, shape: tuple[int, ...]) -> int:
    if not is_vector(shape):
        raise InputError(f"{name} has shape {tuple(shape)}, but it must hold one value per row.")
    return math.prod(shape)


def choose_vector(name: object, shapes: Mapping[str, tuple[int, ...]], key: str | None) -> str:
    """The member of a file that holds the labels."""
    if key in shapes:
        return str(key)
    vectors = [member for member, shape in shapes.items() if is_vector(shape) and math.prod(shape) > 1]
    named = [member for member in vectors if member.casefold() in LABEL_NAMES]
    if len(named) == 1 or (len(vectors) == 1 and key is None):
        return (named or vectors)[0]
    raise InputError(
        f"Which array of {name} holds the labels? It has {listing(shapes)}. Choose one with "
        "--label-column NAME (label_column= in Python)."
    )


def as_column(values: Array) -> Array:
    """Ids or labels as a flat array of numbers or str."""
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8")
    return values.astype(object) if values.dtype.kind == "T" else native(values)
