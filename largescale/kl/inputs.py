"""Reading what only the KL-weighted models take: a prior, and real-valued targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from largescale.blocks import Array
from largescale.errors import InputError
from largescale.io.data import Data, label_matchers
from largescale.io.key_columns import RowNames
from largescale.io.row_values import numbers_for, read_numbers


def read_prior(prior: Any, length: int, unit: str, names: Data | Sequence[str] | None = None) -> Array | None:
    """One non-negative number for each feature or row, from an array or a file, with the largest at 1.

    `names` holds the data whose rows are meant, or the names of the features.
    """
    if prior is None:
        return None
    if isinstance(names, Data):
        known = names.row_names(length)
    else:
        known = RowNames(length, None if names is None else lambda: iter([np.array(names, object)]), unit)
    values = numbers_for(prior, known, "prior", unit)
    if not (values >= 0).all() or not values.any():
        raise InputError(f"The prior needs a number of at least 0 for every {unit}, and one that is above 0.")
    return values / values.max()


def read_targets(given: Data, y: Any, n_rows: int) -> Array:
    """A number for each row, from the data's own column and from y. NaN marks a row without one."""
    return read_numbers(label_matchers(given, y, n_rows), given.naming.unlabelled)
