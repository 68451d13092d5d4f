"""Three steps that numba does not vectorise by itself, in LLVM's portable vector operations.

Each takes a contiguous one-dimensional array and an index into it. Nothing is checked.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from pcanet_torch.simd import repeated

LANES = 32

_WORD, _LONG = ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


@intrinsic
def prefetch(typing: Any, values: Any, index: Any) -> Any:
    """Start loading `values[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _WORD(0), _WORD(3), _WORD(1)])

    return numba.void(values, numba.int64), generate


@intrinsic
def count_below(typing: Any, values: Any, start: Any, bound: Any) -> Any:
    """`(values[start:start + 16] < bound).sum()` for int32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(
            _address(context, builder, signature, arguments, ir.VectorType(_WORD, 16)), align=4
        )
        below = builder.icmp_signed("<", block, repeated(builder, arguments[2], 16))
        return builder.zext(builder.ctpop(builder.bitcast(below, ir.IntType(16))), _LONG)

    return numba.int64(values, numba.int64, numba.int32), generate


@intrinsic
def add_masked(typing: Any, values: Any, start: Any, mask: Any, factor: Any) -> Any:
    """At `start` are `LANES` int64 counters, then as many units. Units and `factor` are below 2^32.

    Add unit·factor to the counters whose bits are set in `mask`, and return the sum that those had before.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(_LONG, LANES)
        address, low = _address(context, builder, signature, arguments, lanes), lanes([0xFFFFFFFF] * LANES)
        held, units = builder.load(address, align=8), builder.load(builder.gep(address, [_WORD(1)]), align=8)
        chosen = builder.bitcast(builder.trunc(arguments[2], _WORD), ir.VectorType(ir.IntType(1), LANES))
        added = builder.mul(
            builder.and_(units, low), builder.and_(repeated(builder, arguments[3], LANES), low)
        )
        builder.store(builder.select(chosen, builder.add(held, added), held), address, align=8)
        name = f"llvm.vector.reduce.add.v{LANES}i64"
        total = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_LONG, [lanes]), name)
        return builder.call(total, [builder.select(chosen, held, lanes(None))])

    return numba.int64(values, numba.int64, numba.int64, numba.int64), generate
