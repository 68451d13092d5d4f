"""More steps on the vectors of `simd`, and a matrix product for tiles that stay in cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import WIDE, Typed, address, load, multiply_add, repeated, store, zeros

Array = np.ndarray[Any, Any]


@intrinsic
def where_below(typing: Any, left: Any, right: Any, yes: Any, no: Any) -> Typed:
    """`where(left < right, yes, no)`. All but the first may be float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second, *choices = (repeated(builder, value, left.lanes) for value in args)
        return builder.select(builder.fcmp_ordered("<", first, second), *choices)

    return left(left, right, yes, no), emit


@compiled(inlined=True)
def larger(left: Any, right: Any) -> Any:
    return where_below(left, right, right, left)


@intrinsic
def bits_at_least(typing: Any, left: Any, right: Any) -> Typed:
    """An int64 with a bit set for each lane where `left >= right`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(left.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, right), emit


@intrinsic
def square_root(typing: Any, vector: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(builder.module.declare_intrinsic(f"llvm.sqrt.v{vector.lanes}f32", (), kind), args)

    return vector(vector), emit


@intrinsic
def transpose(typing: Any, source: Any, start: Any, step: Any, target: Any, to: Any, stride: Any) -> Typed:
    """Copy 16 × 16 float32, rows to columns. Rows lie `step` and `stride` apart from two flat indices."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = ir.VectorType(ir.FloatType(), 16)

        def places(kind: Any, array: Any, first: Any, apart: Any) -> list[Any]:
            indices = (builder.add(first, builder.mul(apart, apart.type(n))) for n in range(16))
            return [address(context, builder, kind, array, index, row) for index in indices]

        rows = [builder.load(place, align=4, typ=row) for place in places(source, *args[:3])]
        orders = [[half + n // 2 + n % 2 * 16 for n in range(16)] for half in (0, 8)]
        masks = [ir.VectorType(ir.IntType(32), 16)(order) for order in orders]
        for _ in range(4):  # each perfect shuffle turns the eight bits of an element's place by one
            rows = [builder.shuffle_vector(rows[n], rows[n + 8], mask) for n in range(8) for mask in masks]
        for values, place in zip(rows, places(target, *args[3:]), strict=True):
            builder.store(values, place, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


@compiled(inlined=True)
def padded(length: int) -> int:
    """`length`, rounded up to whole vectors."""
    return -(-length // WIDE) * WIDE


@compiled
def copy_transposed(source: Array, target: Array) -> None:
    """`target[:columns, :rows] = source.T`, for contiguous matrices."""
    (rows, columns), stride = source.shape, target.shape[1]
    if min(rows, columns) < 16:
        for column in range(columns):
            for row in range(rows):
                target[column, row] = source[row, column]
        return
    for top in range(0, rows, 16):
        for left in range(0, columns, 16):
            row, column = min(top, rows - 16), min(left, columns - 16)
            transpose(source, row * columns + column, columns, target, column * stride + row, stride)


@compiled
def multiply(left: Array, right: Array, out: Array, add: bool) -> None:
    """`out = left @ right`, or `+=`, for contiguous matrices. Rows of `right` are whole vectors."""
    (rows, depth), width = left.shape, right.shape[1]
    for x in range(0, width, WIDE):
        for a in range(0, rows, 4):
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            first = second = third = fourth = zeros(WIDE)
            if add:
                first, second = load(out, a * width + x, WIDE), load(out, b * width + x, WIDE)
                third, fourth = load(out, c * width + x, WIDE), load(out, d * width + x, WIDE)
            for n in range(depth):
                values = load(right, n * width + x, WIDE)
                first = multiply_add(values, left[a, n], first)
                second = multiply_add(values, left[b, n], second)
                third = multiply_add(values, left[c, n], third)
                fourth = multiply_add(values, left[d, n], fourth)
            store(out, a * width + x, first)
            store(out, b * width + x, second)
            store(out, c * width + x, third)
            store(out, d * width + x, fourth)
