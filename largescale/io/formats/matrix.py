"""What every format asks of a matrix of features, and the choice among several in one file."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from largescale.blocks import Array, Block, slices
from largescale.errors import InputError

#: The size of one batch of a stream.
BATCH_BYTES = 8 << 20


class UnknownKeyError(InputError):
    """The input holds nothing under the key that was asked for."""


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
        # X_pca stands for obsm/X_pca, unless another member ends so too.
        path = key.strip("/")
        if len(found := [path] if path in members else [m for m in members if m.endswith(f"/{path}")]) != 1:
            problem = f"more than one {key!r}" if found else f"no {key!r}"
            raise UnknownKeyError(f"{name} has {problem}. It holds: {listing(found or members)}.")
        return found[0]
    candidates = candidates or members
    if not candidates:
        raise InputError(f"{name} holds no matrix of features.")
    if len(candidates) > 1:
        raise InputError(
            f"{name} holds several candidates for the features: {listing(candidates, 30)}. Choose one with "
            "--key NAME, or largescale.open_data(path, key=NAME) in Python."
        )
    return next(iter(candidates))


def refuse_key(name: object, key: str | None) -> None:
    if key is not None:
        raise UnknownKeyError(
            f"{name} holds one matrix, so there is no {key!r} to choose: leave the key out."
        )


def batch_rows(row_bytes: int) -> int:
    return max(1, BATCH_BYTES // max(1, row_bytes))


def in_batches(whole: Block) -> Iterator[Block]:
    """The rows of a matrix that had to be loaded whole."""
    n = whole.shape[0]
    row_bytes = 12 * whole.nnz // n + 8 if sparse.issparse(whole) else whole.nbytes // n
    for part in slices(n, batch_rows(row_bytes)):
        yield whole[part] if sparse.issparse(whole) else np.ascontiguousarray(native(whole[part]))
