"""A small array or a sparse matrix that is a setting, read whole."""

from typing import Any

import numpy as np
from scipy import sparse

from largescale.io.formats.location import Location


def read_numbers(path: str) -> Any:
    """The array in a .npy file, or the scipy matrix in a .npz file."""
    location = Location.of(path)
    with location.reading(), location.fs.open(location.path) as file:
        return sparse.load_npz(file) if location.suffix == ".npz" else np.load(file, allow_pickle=False)
