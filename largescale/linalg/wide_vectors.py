"""The operations of `plain_vectors`, written in LLVM's vector code for little-endian 64-bit processors.

Nothing here checks bounds. numba's cache does not notice a change to this file: after one, delete the
`.nbi` files in `__pycache__`.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from largescale.linalg.plain_vectors import HEAD, LINE, TILE

BYTE, SHORT, WORD, FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
WORDS, FLOATS = ir.VectorType(WORD, LINE), ir.VectorType(FLOAT, LINE)
#: x86 multiplies bytes and adds the products in pairs: the feature, the instruction and the bytes it takes.
PAIR_INSTRUCTIONS = (
    ("ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128", 16),
    ("avx2", "llvm.x86.avx2.pmadd.ub.sw", 32),
    ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512", 64),
)


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _unwrapped(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each array as a pointer to its values."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _at(builder: Any, data: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _spread(builder: Any, value: Any, lanes: int = LINE) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(WORD, lanes)(None))


def _add_product(builder: Any, total: Any, factor: Any, line: Any) -> None:
    term = builder.fmul(_spread(builder, builder.load(factor), line.type.count), line, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)


@intrinsic
def weighted_sum(_: Any, columns: Any, weights: Any, start: Any, stop: Any, lines: Any, out: Any) -> Any:
    """out = Σ weights[e]·lines[columns[e]] for e from start to stop."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        columns, weights, start, stop, lines, out = _unwrapped(context, builder, *call)
        lines, out = (builder.bitcast(pointer, FLOATS.as_pointer()) for pointer in (lines, out))
        total = cgutils.alloca_once_value(builder, FLOATS(None))
        with cgutils.for_range(builder, stop, start=start) as edge:
            line = builder.gep(lines, [builder.load(builder.gep(columns, [edge.index]))])
            _add_product(builder, total, builder.gep(weights, [edge.index]), builder.load(line, align=4))
        builder.store(builder.load(total), out, align=4)

    return types.void(columns, weights, types.intp, types.intp, lines, out), generate


def _tiles(context: Any, builder: Any, n: Any, columns: Any) -> Iterator[tuple[list[Any], Any, int]]:
    """Emit loops over the tiles of a product. Yields, within them, a tile's rows, first column and width."""
    number = n.type
    # Only AVX-512 has the registers for tiles that are four lines wide.
    middle = builder.and_(columns, number(-4 * LINE)) if _has(context, "avx512f") else None
    spans = (
        [(number(0), columns, LINE)]
        if middle is None
        else [(number(0), middle, 4 * LINE), (middle, columns, LINE)]
    )
    for first, last, lanes in spans:
        with (
            cgutils.for_range_slice(builder, first, last, number(lanes)) as (column, _),
            cgutils.for_range_slice(builder, number(0), n, number(TILE)) as (top, _),
        ):
            yield [builder.add(top, number(i)) for i in range(TILE)], column, lanes


def _cell(builder: Any, matrix: Any, row: Any, length: Any, column: Any, kind: Any) -> Any:
    """A pointer to a value of this `kind` in a matrix whose rows have this `length`."""
    return _at(builder, matrix, builder.add(builder.mul(row, length), column), kind)


@intrinsic
def multiply(_: Any, left: Any, n: Any, depth: Any, right: Any, start: Any, columns: Any, out: Any) -> Any:
    """out = left (n x depth) @ the (depth x columns) matrix at right[start], in whole tiles and lines.

    BLAS would spend as long repacking such small matrices as multiplying them.
    """

    def generate(context: Any, builder: Any, *call: Any) -> None:
        left, n, depth, right, start, columns, out = _unwrapped(context, builder, *call)
        right = builder.gep(right, [start])
        for rows, column, lanes in _tiles(context, builder, n, columns):
            kind = ir.VectorType(FLOAT, lanes)
            sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
            with cgutils.for_range(builder, depth) as k:
                line = builder.load(_cell(builder, right, k.index, columns, column, kind), align=4)
                for row, total in zip(rows, sums, strict=True):
                    _add_product(builder, total, _cell(builder, left, row, depth, k.index, FLOAT), line)
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(total), _cell(builder, out, row, columns, column, kind), align=4)

    return types.void(left, types.intp, types.intp, right, types.intp, types.intp, out), generate


def _lanes_of(builder: Any, lanes: range, first: Any, second: Any = None) -> Any:
    chosen = ir.VectorType(WORD, len(lanes))(list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, chosen)


def _pair_products(context: Any, builder: Any, unsigned: Any, signed: Any) -> Any:
    """For two vectors of bytes, the sum of each adjacent pair of products, in 16 bits."""
    n = unsigned.type.count
    name, most = None, n
    for feature, instruction, size in PAIR_INSTRUCTIONS:
        if _has(context, feature):
            name, most = instruction, size
    if n > most:
        halves = [
            _pair_products(context, builder, *(_lanes_of(builder, half, v) for v in (unsigned, signed)))
            for half in (range(n // 2), range(n // 2, n))
        ]
        return _lanes_of(builder, range(n // 2), *halves)
    shorts = ir.VectorType(SHORT, n // 2)
    if name is not None:
        kind = ir.FunctionType(shorts, [unsigned.type, signed.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [unsigned, signed])
    u, s, eight = builder.bitcast(unsigned, shorts), builder.bitcast(signed, shorts), shorts([8] * (n // 2))
    low = builder.mul(builder.and_(u, shorts([255] * (n // 2))), builder.ashr(builder.shl(s, eight), eight))
    return builder.add(low, builder.mul(builder.lshr(u, eight), builder.ashr(s, eight)))


@intrinsic
def multiply_codes(
    _: Any, left: Any, n: Any, depth: Any, right: Any, start: Any, columns: Any, out: Any
) -> Any:
    """As `multiply`, for matrices whose words hold four bytes each: see `plain_vectors.multiply_codes`."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        left, n, depth, right, start, columns, out = _unwrapped(context, builder, *call)
        right, number = builder.gep(right, [start]), n.type
        for rows, column, lanes in _tiles(context, builder, n, columns):
            words, floats = ir.VectorType(WORD, lanes), ir.VectorType(FLOAT, lanes)
            shorts, octets = ir.VectorType(SHORT, 2 * lanes), ir.VectorType(BYTE, 4 * lanes)

            def line(row: Any, kind: Any, column: Any = column) -> Any:
                return builder.load(_cell(builder, right, row, columns, column, kind), align=4)

            sums = [cgutils.alloca_once_value(builder, line(number(2), shorts)) for _ in rows]
            with cgutils.for_range(builder, depth, start=number(HEAD)) as k:
                codes = line(k.index, octets)
                for row, total in zip(rows, sums, strict=True):
                    word = builder.load(_cell(builder, left, row, depth, k.index, WORD))
                    spread = builder.bitcast(_spread(builder, word, lanes), octets)
                    products = _pair_products(context, builder, spread, codes)
                    builder.store(builder.add(builder.load(total), products), total)
            for row, total in zip(rows, sums, strict=True):
                halves, sixteen = builder.bitcast(builder.load(total), words), words([16] * lanes)
                dots = builder.ashr(builder.add(halves, builder.shl(halves, sixteen)), sixteen)
                value = cgutils.alloca_once_value(builder, line(number(1), floats))
                scaled = builder.fmul(builder.sitofp(dots, floats), line(number(0), floats))
                _add_product(builder, value, _cell(builder, left, row, depth, number(0), FLOAT), scaled)
                builder.store(builder.load(value), _cell(builder, out, row, columns, column, floats), align=4)

    return types.void(left, types.intp, types.intp, right, types.intp, types.intp, out), generate


@intrinsic
def any_below(_: Any, values: Any, start: Any, stop: Any, limit: Any) -> Any:
    """Whether any value in the whole lines from `start` to `stop` is below `limit`."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        values, start, stop, limit = _unwrapped(context, builder, *call)
        found = cgutils.alloca_once_value(builder, ir.VectorType(ir.IntType(1), LINE)(None))
        with cgutils.for_range_slice(builder, start, stop, start.type(LINE)) as (place, _):
            line = builder.load(_at(builder, values, place, FLOATS), align=4)
            below = builder.fcmp_ordered("<", line, _spread(builder, limit))
            builder.store(builder.or_(builder.load(found), below), found)
        return cgutils.is_true(builder, builder.bitcast(builder.load(found), ir.IntType(LINE)))

    return types.boolean(values, types.intp, types.intp, types.float32), generate


def _append_by_table(builder: Any, lines: Any, hits: Any, end: Any) -> None:
    """Move the `hits` of each (line, out) to out[end:], half a line at a time and without a branch."""
    half, number = LINE // 2, hits.type
    eight, order = ir.VectorType(WORD, half), ir.VectorType(BYTE, half)
    hits_first = [sorted(range(half), key=lambda lane: -(mask >> lane & 1)) for mask in range(1 << half)]
    table = ir.ArrayType(order, len(hits_first))([order(lanes) for lanes in hits_first])
    table = cgutils.global_constant(builder, builder.module.get_unique_name("hits_first"), table)
    kind = ir.FunctionType(eight, [eight, eight])
    permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
    for first in 0, half:
        mask = builder.and_(builder.lshr(hits, number(first)), number((1 << half) - 1))
        lanes = builder.zext(builder.load(builder.gep(table, [number(0), mask])), eight)
        for line, out in lines:
            moved = builder.call(permute, [_lanes_of(builder, range(first, first + half), line), lanes])
            builder.store(moved, _at(builder, out, end, eight), align=4)
        end = builder.add(end, builder.ctpop(mask))


@intrinsic
def append_below(
    _: Any,
    values: Any,
    start: Any,
    n: Any,
    shift: Any,
    limit: Any,
    names: Any,
    first: Any,
    keys: Any,
    ids: Any,
    end: Any,
) -> Any:
    """Of a line's first `n` values, append those whose key is below `limit`, and return the new `end`.

    A key is the bits of |value + shift|. The names from `first` go into `ids` likewise. Up to a line past
    the end may be overwritten.
    """

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        values, start, n, shift, limit, names, first, keys, ids, end = _unwrapped(context, builder, *call)
        shifted = builder.fadd(
            builder.load(_at(builder, values, start, FLOATS), align=4), _spread(builder, shift)
        )
        found = builder.and_(builder.bitcast(shifted, WORDS), WORDS([2**31 - 1] * LINE))
        real = builder.icmp_signed("<", WORDS(list(range(LINE))), _spread(builder, n))
        mask = builder.and_(real, builder.icmp_signed("<", found, _spread(builder, limit)))
        hits = builder.zext(builder.bitcast(mask, ir.IntType(LINE)), end.type)
        count = builder.ctpop(hits)
        lines = (found, keys), (builder.load(_at(builder, names, first, WORDS), align=4), ids)
        if _has(context, "avx512f"):
            kind = ir.FunctionType(WORDS, [WORDS, WORDS, mask.type])
            compress = cgutils.get_or_insert_function(
                builder.module, kind, "llvm.x86.avx512.mask.compress.v16i32"
            )
            for line, out in lines:
                builder.store(
                    builder.call(compress, [line, line, mask]), _at(builder, out, end, WORDS), align=4
                )
        elif _has(context, "avx2"):
            _append_by_table(builder, lines, hits, end)
        else:
            left = cgutils.alloca_once_value(builder, hits)
            with cgutils.for_range(builder, builder.add(end, count), start=end) as slot:
                lane = builder.cttz(hits := builder.load(left), cgutils.true_bit)
                builder.store(builder.and_(hits, builder.sub(hits, hits.type(1))), left)
                for line, out in lines:
                    builder.store(builder.extract_element(line, lane), builder.gep(out, [slot.index]))
        return builder.add(end, count)

    size, scalars = types.intp, (types.int32, types.float32, types.int32)
    return size(values, size, *scalars, names, size, keys, ids, size), generate


@intrinsic
def byte_square(_: Any, left: Any, i: Any, right: Any, j: Any, width: Any) -> Any:
    """The square distance between left[i] and right[j], which are rows of `width` uint8 values."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        left, i, right, j, width = _unwrapped(context, builder, *call)
        rows = builder.gep(left, [builder.mul(i, width)]), builder.gep(right, [builder.mul(j, width)])
        done, square = width.type(0), WORD(0)
        for lanes in 64, 16, 1:
            narrow, wide = ir.VectorType(BYTE, lanes), ir.VectorType(WORD, lanes)
            total, stop = (
                cgutils.alloca_once_value(builder, wide(None)),
                builder.and_(width, width.type(-lanes)),
            )
            with cgutils.for_range_slice(builder, done, stop, width.type(lanes)) as (column, _):
                a, b = (
                    builder.zext(builder.load(_at(builder, row, column, narrow), align=1), wide)
                    for row in rows
                )
                gap = builder.sub(a, b)
                builder.store(builder.add(builder.load(total), builder.mul(gap, gap)), total)
            kind = ir.FunctionType(WORD, [wide])
            add_up = cgutils.get_or_insert_function(
                builder.module, kind, f"llvm.vector.reduce.add.v{lanes}i32"
            )
            done, square = stop, builder.add(square, builder.call(add_up, [builder.load(total)]))
        return square

    return types.int32(left, types.intp, right, types.intp, types.intp), generate
