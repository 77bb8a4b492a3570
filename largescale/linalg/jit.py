"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered so that they vectorise, but infinities and NaN keep their meaning.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial loop that releases the GIL, so that it is safe in any thread.

    numba ties a cache entry to the function's own file: keep kernels that call each other in one module.
    """
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(**OPTIONS)(function)
