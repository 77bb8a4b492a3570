"""Arrays, nested lists and sparse matrices that the caller already holds."""

from typing import Any

from scipy import sparse
from sklearn.utils import check_array

from largescale.errors import InputError
from largescale.storage.formats.matrix import canonical, check_matrix, native
from largescale.storage.rows import ArrayRows


def open_array(array: Any) -> ArrayRows:
    if sparse.issparse(array) and array.ndim == 2:
        array = canonical("X", array)
    try:
        array = check_array(array, accept_sparse="csr", ensure_all_finite=False, dtype="numeric")
    except ValueError as error:
        raise InputError(str(error)) from error
    check_matrix("X", array.shape, array.dtype)
    return ArrayRows(array if sparse.issparse(array) else native(array))
