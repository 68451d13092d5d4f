"""Vectors of float32, of int64 and of bytes, for numba kernels.

LLVM vectorises simple loops by itself, but does not keep a tile of sums in registers. These few
operations say so outright, and compile to whatever vector instructions the processor has.
Vectors take `+`, `-` and `*`, with a vector or one of its numbers on the right. Those of int64 also take
`&`, `|`, `^` and `>>`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .jit import TARGET_FEATURES, compiled

# Four sums of WIDE lanes fill half the register file: 32 × 16 floats with AVX-512, else 16 × 8 or 32 × 4.
WIDE = 64 if "avx512f" in TARGET_FEATURES else 16
HALF = WIDE // 2
REGISTER = 16 if WIDE == 64 else 8  # floats in one register
_LINE = 16  # floats in a cache line

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_REGISTER = ir.VectorType(_FLOAT, REGISTER)
BYTES = 256 if WIDE == 64 else 128  # that `multiply_add_bytes` takes at once
_WORDS, _SUMS = (ir.VectorType(ir.IntType(bits), BYTES) for bits in (16, 32))
_PAIRS = ir.VectorType(ir.IntType(16), BYTES // 2)
_EIGHTS = _PAIRS([8] * (BYTES // 2))
Typed = tuple[Any, Callable[..., Any]]


class Vector(types.Type):
    def __init__(self, lanes: int, whole: bool = False) -> None:
        self.lanes, self.whole = lanes, whole
        super().__init__(f"{'Integers' if whole else 'Vector'}{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(ir.IntType(64) if vector.whole else _FLOAT, vector.lanes)
        )


@compiled
def aligned(rows: int, columns: int) -> Any:
    """Return an empty float32 matrix that starts on a cache line: a store across two lines costs double."""
    room = np.empty(rows * columns + _LINE, np.float32)
    start = -np.int64(room.ctypes.data // 4) % _LINE
    return room[start : start + rows * columns].reshape(rows, columns)


def repeated(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector with `value` in every lane. A vector is left as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, target: Any) -> Any:
    """Emit a pointer to the LLVM type `target`, at a flat index of a contiguous array of type `kind`."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, target.as_pointer())


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @type_callable(symbol)
    def typer(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(symbol, Vector, Vector)
    @lower_builtin(symbol, Vector, types.float32)
    @lower_builtin(symbol, Vector, types.int64)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = repeated(builder, args[1], signature.return_type.lanes)
        if signature.return_type.whole:
            return getattr(builder, instruction)(args[0], right)
        return getattr(builder, f"f{instruction}")(args[0], right, flags=["contract"])


_define(operator.add, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.rshift, "ashr")


@intrinsic(prefer_literal=True)
def zeros(typing: Any, lanes: Any) -> Typed:
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic(prefer_literal=True)
def integers(typing: Any, value: Any, lanes: Any) -> Typed:
    """Return a vector with an int64 in every lane."""
    vector = Vector(lanes.literal_value, whole=True)
    return vector(types.int64, lanes), lambda _, builder, __, args: repeated(builder, args[0], vector.lanes)


@intrinsic
def where_at_most(typing: Any, vector: Any, limit: Any, chosen: Any, other: Any) -> Typed:
    """Return `chosen` in the lanes where int64 `vector` is at most the number `limit`, and else `other`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        below = builder.icmp_signed("<=", args[0], repeated(builder, args[1], vector.lanes))
        return builder.select(below, args[2], args[3])

    return vector(vector, types.int64, vector, vector), emit


@intrinsic
def count_bits(typing: Any, vector: Any) -> Typed:
    """Return how many bits are set in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(
            builder.module.declare_intrinsic(f"llvm.ctpop.v{vector.lanes}i64", (), kind), args
        )

    return vector(vector), emit


def _from_half(builder: Any, bits: Any, floats: Any) -> Any:
    """Emit the float32 vector, of LLVM type `floats`, that the bits of finite float16 values stand for."""
    if TARGET_FEATURES & {"f16c", "fp-armv8"}:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), floats.count)), floats)
    # Without an instruction for it, LLVM would call a routine that numba does not link. So the sign,
    # exponent and fraction are moved to their places, and a product corrects the exponent's bias.
    words = ir.VectorType(_INT, floats.count)
    shifted = builder.shl(builder.sext(bits, words), words([13] * floats.count))
    placed = builder.and_(shifted, words([~0x70000000] * floats.count))
    return builder.fmul(builder.bitcast(placed, floats), floats([2.0**112] * floats.count))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Typed:
    """Read `lanes` values at a flat index of a contiguous array, unchecked.

    They are int64, float32 or unsigned. numba has no float16, so an int16 array is read as the bits of one.
    """
    vector = Vector(lanes.literal_value, whole=array.dtype == types.int64)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half = array.dtype == types.int16
        stored = ir.VectorType(context.get_data_type(array.dtype), vector.lanes)
        values = builder.load(address(context, builder, array, args[0], args[1], stored), align=1, typ=stored)
        if array.dtype in (types.float32, types.int64):
            return values
        return (_from_half if half else ir.IRBuilder.uitofp)(builder, values, context.get_value_type(vector))

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Typed:
    """Write a vector at a flat index of a contiguous float32, int32 or int64 array. Nothing is checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = ir.VectorType(context.get_data_type(array.dtype), vector.lanes)
        values = builder.fptosi(args[2], stored) if array.dtype == types.int32 else args[2]
        builder.store(values, address(context, builder, array, args[0], args[1], stored), align=1)

    return types.void(array, types.intp, vector), emit


def _inside(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """Emit a pointer to a register's values in a contiguous matrix, and which of them lie inside it."""
    height, width = cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, matrix).shape)
    lanes = ir.VectorType(_INT, REGISTER)(list(range(REGISTER)))
    columns = builder.add(repeated(builder, builder.trunc(column, _INT), REGISTER), lanes)
    limit = builder.select(builder.icmp_unsigned("<", row, height), builder.trunc(width, _INT), _INT(0))
    place = address(context, builder, kind, matrix, builder.add(builder.mul(row, width), column), _REGISTER)
    return place, builder.icmp_unsigned("<", columns, repeated(builder, limit, REGISTER))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_inside(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """Read `REGISTER` values along a row of a contiguous float32 matrix. Those outside it are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, inside = _inside(context, builder, matrix, *args)
        name = f"llvm.masked.load.v{REGISTER}f32.p0"
        return _call(builder, name, _REGISTER, place, _INT(4), inside, _REGISTER(None))

    return Vector(REGISTER)(matrix, types.intp, types.intp), emit


@intrinsic
def store_inside(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Typed:
    """Write `REGISTER` values along a row of a contiguous float32 matrix, except those outside it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place, inside = _inside(context, builder, matrix, *args[:3])
        _call(builder, f"llvm.masked.store.v{REGISTER}f32.p0", ir.VoidType(), args[3], place, _INT(4), inside)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def count_below(typing: Any, array: Any, index: Any, bound: Any) -> Typed:
    """Return how many of the 16 int32 at a flat index are below `bound`. Nothing is checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(_INT, _LINE)
        values = builder.load(address(context, builder, array, args[0], args[1], stored), align=4, typ=stored)
        below = builder.icmp_signed("<", values, repeated(builder, args[2], _LINE))
        return builder.zext(builder.ctpop(builder.bitcast(below, ir.IntType(_LINE))), ir.IntType(64))

    return types.int64(array, types.intp, types.int32), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Typed:
    """Start loading the value at a flat index into the cache. An index past the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = address(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INT, _INT, _INT])
        function = builder.module.declare_intrinsic("llvm.prefetch", [place.type], kind)
        builder.call(function, [place, _INT(0), _INT(3), _INT(1)])  # to read, into every level, as data

    return types.void(array, types.intp), emit


@intrinsic
def multiply_add(typing: Any, vector: Any, factor: Any, total: Any) -> Typed:
    """Return `total + vector * factor`, where `factor` is a vector or a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.fmuladd.v{vector.lanes}f32"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return builder.call(function, [args[0], repeated(builder, args[1], vector.lanes), args[2]])

    return vector(vector, factor if isinstance(factor, Vector) else types.float32, total), emit


@intrinsic
def append_sign(typing: Any, bits: Any, vector: Any) -> Typed:
    """Shift the sign bit of each lane of `vector` into `bits`, whole numbers that a float vector holds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(_INT, vector.lanes)
        known, values = (builder.bitcast(value, words) for value in args)
        both = builder.or_(builder.shl(known, words(1)), builder.lshr(values, words(31)))
        return builder.bitcast(both, args[0].type)

    return bits(bits, vector), emit


@intrinsic
def add_lanes(typing: Any, vector: Any) -> Typed:
    """Return the sum of a vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, args[0].type])
        function = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{vector.lanes}f32"
        )
        return builder.call(function, [_FLOAT(0), args[0]], fastmath=("reassoc",))

    return types.float32(vector), emit


@intrinsic
def maximum(typing: Any, vector: Any, other: Any) -> Typed:
    """Return the larger value in each lane, where `other` is a vector or a float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args[0], repeated(builder, args[1], vector.lanes)
        return builder.select(builder.fcmp_ordered("<", left, right), right, left)

    return vector(vector, other), emit


@intrinsic
def square_root(typing: Any, vector: Any) -> Typed:
    """Return the square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(builder.module.declare_intrinsic(f"llvm.sqrt.v{vector.lanes}f32", (), kind), args)

    return vector(vector), emit


@intrinsic
def transpose(typing: Any, source: Any, start: Any, step: Any, target: Any, to: Any, stride: Any) -> Typed:
    """Transpose a square of `REGISTER` float32. Rows lie `step` and `stride` apart from flat indices."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row, half = ir.VectorType(_FLOAT, REGISTER), REGISTER // 2

        def places(kind: Any, array: Any, first: Any, apart: Any) -> list[Any]:
            indices = (builder.add(first, builder.mul(apart, apart.type(n))) for n in range(REGISTER))
            return [address(context, builder, kind, array, index, row) for index in indices]

        rows = [builder.load(place, align=4, typ=row) for place in places(source, *args[:3])]
        orders = [[first + n // 2 + n % 2 * REGISTER for n in range(REGISTER)] for first in (0, half)]
        masks = [ir.VectorType(_INT, REGISTER)(order) for order in orders]
        for _ in range(half.bit_length()):  # each perfect shuffle turns the bits of an element's place by one
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for values, place in zip(rows, places(target, *args[3:]), strict=True):
            builder.store(values, place, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


@compiled(inlined=True)
def padded(length: int) -> int:
    """Return `length`, rounded up to whole vectors."""
    return -(-length // WIDE) * WIDE


@intrinsic
def multiply_add_bytes(typing: Any, array: Any, index: Any, factor: Any, words: Any) -> Typed:
    """Add `factor` times `BYTES` bytes at a flat index to `words`, which a float vector holds as bits.

    To save widening them, pairs of bytes go into the first half as one word, and the upper byte of each
    into the second half too.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = builder.load(address(context, builder, array, args[0], args[1], _PAIRS), align=1, typ=_PAIRS)
        both = builder.shuffle_vector(pairs, builder.lshr(pairs, _EIGHTS), _SUMS(list(range(BYTES))))
        products = builder.mul(both, repeated(builder, args[2], BYTES))
        return builder.bitcast(builder.add(builder.bitcast(args[3], _WORDS), products), args[3].type)

    return words(array, types.intp, types.uint16, words), emit


@intrinsic
def add_words(typing: Any, array: Any, index: Any, words: Any) -> Typed:
    """Add the sums of `multiply_add_bytes` to the int32 at a flat index: the even lanes, then the odd."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        both, places = builder.bitcast(args[2], _WORDS), ir.VectorType(ir.IntType(32), BYTES // 2)
        pairs, odd = (
            builder.shuffle_vector(both, both, places(list(range(first, first + BYTES // 2))))
            for first in (0, BYTES // 2)
        )
        even = builder.sub(pairs, builder.shl(odd, _EIGHTS))
        wide = builder.zext(builder.shuffle_vector(even, odd, _SUMS(list(range(BYTES)))), _SUMS)
        place = address(context, builder, array, args[0], args[1], _SUMS)
        builder.store(builder.add(builder.load(place, align=4, typ=_SUMS), wide), place, align=4)

    return types.void(array, types.intp, words), emit


@intrinsic
def nonzero_bits(typing: Any, array: Any, index: Any) -> Typed:
    """Return a bit for each of the 64 bytes at a flat index, which is set unless the byte is zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(ir.IntType(8), 64)
        values = builder.load(address(context, builder, array, args[0], args[1], stored), align=1, typ=stored)
        return builder.bitcast(builder.icmp_unsigned("!=", values, stored(None)), ir.IntType(64))

    return types.int64(array, types.intp), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Typed:
    """Return the position of the lowest bit that is set."""
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))
