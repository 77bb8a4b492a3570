"""Arrays, nested lists and sparse matrices that the caller already holds."""

from typing import Any

from scipy import sparse

from largescale.blocks import Block
from largescale.errors import InputError
from largescale.io.formats.columns import Columns, Tabular
from largescale.io.formats.matrix import canonical, check_matrix, native
from largescale.io.rows import ArrayRows


class TableRows(Tabular, ArrayRows):
    """Features in memory, with the other columns of the table that they came from."""

    def __init__(self, name: str, array: Block, features: list[str] | None, columns: Columns) -> None:
        super().__init__(array, features)
        self.name, self._columns = name, columns

    def named_columns(self) -> Columns:
        return self._columns


def checked(array: Any) -> Block:
    """A numeric 2-D numpy or CSR array, refused in the words that scikit-learn's users and checks expect."""
    from sklearn.utils import check_array  # Half a second that reading a file does not need.

    if sparse.issparse(array) and array.ndim == 2:
        array = canonical("X", array)
    try:
        array = check_array(array, accept_sparse="csr", ensure_all_finite=False, dtype="numeric")
        if array.dtype.kind == "O":  # Nested lists that hold None.
            array = array.astype(float)
    except ValueError as error:
        raise InputError(str(error)) from error
    check_matrix("X", array.shape, array.dtype)
    return array if sparse.issparse(array) else native(array)


def open_array(array: Any) -> ArrayRows:
    return ArrayRows(checked(array))
