"""Vector and word-sized operations that Numba does not find by itself. None checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_QUAD = ir.VectorType(ir.FloatType(), 4)


class _QuadType(types.Type):
    """Four floats in one register: a pixel's three channels, and a lane that is ignored."""


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, quad_type: Any) -> None:
        super().__init__(manager, quad_type, _QUAD)


_quad = _QuadType("quad")


def _pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """To `args[0][args[1]]`, retyped."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), pointee.as_pointer())


@intrinsic
def rounding_quad(typing: Any) -> Any:
    """The start of a sum that `store_quad` will truncate."""
    return _quad(), lambda context, builder, signature, args: ir.Constant(_QUAD, [0.5] * 4)


@intrinsic
def add_weighted_quad(typing: Any, array: Any, at: Any, weight: Any, total: Any) -> Any:
    """`total + weight * array[at : at + 4]`"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_pointer(context, builder, signature, args, _QUAD), align=4)
        weights = ir.Constant(_QUAD, None)
        for lane in range(4):
            weights = builder.insert_element(weights, args[2], ir.IntType(32)(lane))
        return builder.fadd(args[3], builder.fmul(values, weights))

    return _quad(array, types.intp, types.float32, _quad), generate


@intrinsic
def store_quad(typing: Any, array: Any, at: Any, total: Any) -> Any:
    """Four bytes at `array[at]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = builder.fptosi(args[2], ir.VectorType(ir.IntType(32), 4))
        levels = builder.trunc(whole, ir.VectorType(ir.IntType(8), 4))
        builder.store(levels, _pointer(context, builder, signature, args, levels.type), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, _quad), generate


@intrinsic
def load_word(typing: Any, array: Any, at: Any) -> Any:
    """Eight bytes at `array[at]`, little-endian."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, ir.IntType(64)), align=1)

    return types.uint64(array, types.intp), generate


@intrinsic
def store_word(typing: Any, array: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args, ir.IntType(64)), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.uint64), generate


@intrinsic
def swap_bytes(typing: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.bswap(args[0])


@intrinsic
def leading_zeros(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctlz(args[0], ir.IntType(1)(0))


@intrinsic
def copy_bytes(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """memmove between byte arrays: Numba's slice assignment goes element by element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte = ir.IntType(8)
        into = _pointer(context, builder, signature, args, byte)
        out_of = _pointer(context, builder, types.none(source), args[2:], byte)
        move = builder.module.declare_intrinsic("llvm.memmove", [into.type, out_of.type, args[4].type])
        builder.call(move, [into, out_of, args[4], ir.IntType(1)(0)])
        return context.get_dummy_value()

    return types.none(target, types.intp, source, types.intp, types.intp), generate
