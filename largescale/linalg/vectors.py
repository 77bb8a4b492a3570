"""The inner operations of the kernels: vector code where it was written for the processor, or plain loops."""

import platform

import numba
import numpy as np

from largescale.blocks import Array
from largescale.linalg import plain_vectors
from largescale.linalg.plain_vectors import HEAD, LINE, TILE

__all__ = [
    "HEAD",
    "LINE",
    "TILE",
    "aligned",
    "any_below",
    "append_below",
    "byte_square",
    "multiply",
    "multiply_codes",
    "weighted_sum",
]

WIDE_MACHINES = ("x86_64", "amd64", "aarch64", "arm64")

if platform.machine().lower() in WIDE_MACHINES and np.intp().itemsize == 8 and not numba.config.DISABLE_JIT:
    from largescale.linalg import wide_vectors as _code
else:
    _code = plain_vectors  # type: ignore[misc]

any_below, append_below, byte_square = _code.any_below, _code.append_below, _code.byte_square
multiply, multiply_codes, weighted_sum = _code.multiply, _code.multiply_codes, _code.weighted_sum


def aligned(size: int) -> Array:
    """Room for float32 values, starting on a cache line."""
    spare = np.empty(size + LINE, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]
