"""Blocks of eight int64 or float64 for the numba twins, in LLVM's portable vector operations.

Blocks take `+ - * / & >> != < >=`, with a block or a number on the right. Arrays are
contiguous and indexed flat. Nothing is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pcanet_torch._core.simd import Typed, address, repeated

LANES = 8

_WORD = ir.IntType(32)


class Block(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Block({dtype})")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.VectorType(manager.lookup(block.dtype).get_value_type(), LANES))


_LONGS, _DOUBLES, _FLAGS = map(Block, (types.int64, types.float64, types.boolean))


def _filled(context: Any, builder: Any, value: Any, given: Any, block: Block) -> Any:
    if not isinstance(given, Block):
        value = context.cast(builder, value, given, block.dtype)
    return repeated(builder, value, LANES)


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    compares = not instruction.rstrip("_").isalpha()

    @type_callable(symbol)
    def typer(context: Any) -> Any:
        return lambda left, right: (_FLAGS if compares else left) if isinstance(left, Block) else None

    @lower_builtin(symbol, Block, types.Any)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, given = signature.args
        operands, real = (args[0], _filled(context, builder, args[1], given, block)), block == _DOUBLES
        if compares:
            return (builder.fcmp_ordered if real else builder.icmp_signed)(instruction, *operands)
        return getattr(builder, "f" * real + instruction)(*operands)


_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "and_": "and_", "rshift": "ashr"}
for _name, _instruction in (_ARITHMETIC | {"ne": "!=", "lt": "<", "ge": ">="}).items():
    _define(getattr(operator, _name), _instruction)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = context.get_value_type(signature.return_type)
        return builder.load(address(context, builder, array, args[0], args[1], block), align=8, typ=block)

    return Block(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, block: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, array, args[0], args[1], args[2].type), align=8)

    return types.void(array, types.intp, Block(array.dtype)), emit


@intrinsic
def full(typing: Any, value: Any) -> Typed:
    """A block of one number."""
    block = _DOUBLES if isinstance(value, types.Float) else _LONGS
    return block(block.dtype), lambda context, builder, signature, args: repeated(builder, args[0], LANES)


@intrinsic
def lane_numbers(typing: Any) -> Typed:
    return _LONGS(), lambda context, *_: context.get_value_type(_LONGS)(list(range(LANES)))


@intrinsic
def flags(typing: Any, bits: Any) -> Typed:
    """The lowest bits of a number, one to a lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(LANES)), context.get_value_type(_FLAGS))

    return _FLAGS(types.int64), emit


@intrinsic
def where(typing: Any, chosen: Any, block: Any, other: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _filled(context, builder, args[2], other, block))

    return block(_FLAGS, block, other), emit


@intrinsic
def floats(typing: Any, whole: Any) -> Typed:
    """A block or a number as float64."""
    real = _DOUBLES if isinstance(whole, Block) else types.float64
    return real(whole), lambda context, builder, _, args: builder.sitofp(
        args[0], context.get_value_type(real)
    )


def _shuffled(builder: Any, block: Any, lanes: list[int]) -> Any:
    """Emit the `lanes` of a block, with 0 for a negative one."""
    order = ir.VectorType(_WORD, LANES)([LANES + lane for lane in lanes])
    return builder.shuffle_vector(block.type(None), block, order)


@intrinsic
def running(typing: Any, block: Any, before: Any) -> Typed:
    """The cumulative sums of `block`, carried on from the last lane of `before`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for shift in 1, 2, 4:
            sums = builder.add(sums, _shuffled(builder, sums, [lane - shift for lane in range(LANES)]))
        return builder.add(sums, _shuffled(builder, args[1], [LANES - 1] * LANES))

    return _LONGS(_LONGS, _LONGS), emit


def _reduced(builder: Any, name: str, block: Any, **options: Any) -> Any:
    kind = ir.FunctionType(block.type.element, [block.type])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}")
    return builder.call(function, [block], **options)


@intrinsic
def highest(typing: Any, block: Any) -> Typed:
    """The largest of some float64, none of which is NaN."""
    name = f"fmax.v{LANES}f64"
    return types.float64(_DOUBLES), lambda _, builder, __, args: _reduced(
        builder, name, *args, fastmath=["nnan"]
    )


@intrinsic
def total(typing: Any, block: Any) -> Typed:
    return types.int64(_LONGS), lambda _, builder, __, args: _reduced(builder, f"add.v{LANES}i64", *args)


@intrinsic
def count_below(typing: Any, array: Any, start: Any, bound: Any) -> Typed:
    """`(array[start:start + 16] < bound).sum()` for int32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(_WORD, 16)
        block = builder.load(address(context, builder, array, args[0], args[1], words), align=4, typ=words)
        below = builder.icmp_signed("<", block, repeated(builder, args[2], 16))
        return builder.zext(builder.ctpop(builder.bitcast(below, ir.IntType(16))), ir.IntType(64))

    return types.int64(array, types.intp, types.int32), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Typed:
    """Start loading `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = address(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [place.type, _WORD, _WORD, _WORD])
        function = builder.module.declare_intrinsic("llvm.prefetch", [place.type], kind)
        builder.call(function, [place, _WORD(0), _WORD(3), _WORD(1)])

    return types.void(array, types.intp), emit


@intrinsic
def take_turn(typing: Any, counter: Any) -> Typed:
    """Return `counter[0]` and raise it by one, atomically."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = ir.IntType(64)(1)
        place = address(context, builder, counter, args[0], _WORD(0), one.type)
        return builder.atomic_rmw("add", place, one, "monotonic")

    return types.int64(counter), emit


@intrinsic
def keep_loops_rolled(typing: Any) -> Typed:
    """Have the calling function optimised for size. Unrolling costs short loops more than it saves."""
    return types.void(), lambda context, builder, *_: builder.function.attributes.add("optsize")
