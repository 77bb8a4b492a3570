"""The inner operations of the kernels as plain loops, which compile on any processor."""

import numpy as np
from numba.extending import register_jitable

from largescale.blocks import Array

#: The float32 values in a cache line.
LINE = 16
#: A product is added up in registers for this many rows at a time.
TILE = 6
#: The words that come before the codes in a coded vector.
HEAD = 3
#: The bits of a float32 but for its sign.
MAGNITUDE = 2**31 - 1


@register_jitable
def weighted_sum(columns: Array, weights: Array, start: int, stop: int, lines: Array, out: Array) -> None:
    """out = Σ weights[e]·lines[columns[e]] for e from start to stop."""
    values, total = lines.reshape(-1), out.reshape(-1)
    total[:LINE] = 0
    for edge in range(start, stop):
        first = np.intp(columns[edge]) * LINE
        for lane in range(LINE):
            total[lane] += weights[edge] * values[first + lane]


@register_jitable
def multiply(left: Array, n: int, depth: int, right: Array, start: int, columns: int, out: Array) -> None:
    """out = left (n x depth) @ the (depth x columns) matrix at right[start]. Each is read as if flat."""
    factors, matrix, product = left.reshape(-1), right.reshape(-1)[start:], out.reshape(-1)
    for row in range(n):
        total = product[row * columns : (row + 1) * columns]
        total[:] = 0
        for k in range(depth):
            factor, line = factors[row * depth + k], matrix[k * columns :]
            for column in range(columns):
                total[column] += factor * line[column]


@register_jitable
def multiply_codes(
    left: Array, n: int, depth: int, right: Array, start: int, columns: int, out: Array
) -> None:
    """out[i, j] = a₀·b₀·dot + b₁, for row a of `left` and column b of the matrix at right[start].

    Each has `depth` words, and those past `HEAD` hold four bytes: unsigned in a, and within ±64 in b. dot is
    their dot product plus the integer b₂, modulo 2¹⁶ and signed. Sums of 16 bits take a quarter of the
    instructions that float32 does.
    """
    factors, matrix, product = left.reshape(-1), right.reshape(-1)[start:], out.reshape(-1)
    unsigned, signed, whole = factors.view(np.uint8), matrix.view(np.int8), matrix.view(np.int32)
    for row in range(n):
        for column in range(columns):
            dot = np.int64(whole[2 * columns + column])
            for k in range(HEAD, depth):
                for byte in range(4):
                    a, b = unsigned[4 * (row * depth + k) + byte], signed[4 * (k * columns + column) + byte]
                    dot += np.int64(a) * np.int64(b)
            scaled = np.float32((dot + 2**15) % 2**16 - 2**15) * matrix[column]
            product[row * columns + column] = factors[row * depth] * scaled + matrix[columns + column]


@register_jitable
def any_below(values: Array, start: int, stop: int, limit: float) -> bool:
    """Whether any value in the whole lines from `start` to `stop` is below `limit`."""
    flat, found = values.reshape(-1), False
    for place in range(start, stop + (start - stop) % LINE):
        found |= flat[place] < np.float32(limit)
    return found


@register_jitable
def append_below(
    values: Array,
    start: int,
    n: int,
    shift: float,
    limit: int,
    names: Array,
    first: int,
    keys: Array,
    ids: Array,
    end: int,
) -> int:
    """Of a line's first `n` values, append those whose key is below `limit`, and return the new `end`.

    A key is the bits of |value + shift|. The names from `first` go into `ids` likewise.
    """
    # `values` may be keys from an earlier call.
    flat, all_names = values.reshape(-1).view(np.float32), names.reshape(-1)
    all_keys, all_ids = keys.reshape(-1), ids.reshape(-1)
    for lane in range(min(n, LINE)):
        key = np.float32(flat[start + lane] + np.float32(shift)).view(np.int32) & MAGNITUDE
        if key < limit:
            all_keys[end], all_ids[end] = key, all_names[first + lane]
            end += 1
    return end


@register_jitable
def byte_square(left: Array, i: int, right: Array, j: int, width: int) -> np.int64:
    """The square distance between left[i] and right[j], which are rows of `width` uint8 values."""
    square = np.int64(0)
    for column in range(width):
        gap = np.int64(left[i, column]) - np.int64(right[j, column])
        square += gap * gap
    return square
