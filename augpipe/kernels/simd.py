"""Vector and word-sized operations that Numba does not find by itself. None checks bounds."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

RUN = 64  # bytes that `find_ff` looks at

_RUN = ir.VectorType(ir.IntType(8), RUN)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """To `args[0][args[1]]`, retyped."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), pointee.as_pointer())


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
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Starts to bring `array[at]` into the second-level cache. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, number = _pointer(context, builder, signature, args, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, number(0), number(2), number(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def swap_bytes(typing: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.bswap(args[0])


@intrinsic
def leading_zeros(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctlz(args[0], ir.IntType(1)(0))


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def rarely(typing: Any, condition: Any) -> Any:
    """The condition, with a hint that keeps its branch's code and registers out of the loop around it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flag = ir.IntType(1)
        expect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(flag, [flag, flag]), "llvm.expect.i1")
        return builder.call(expect, [args[0], flag(0)])

    return types.boolean(types.boolean), generate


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


@intrinsic
def find_ff(typing: Any, array: Any, at: Any) -> Any:
    """How many of the `RUN` bytes at `array[at]` come before the first 0xFF."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run = builder.load(_pointer(context, builder, signature, args, _RUN), align=1)
        found = builder.bitcast(builder.icmp_unsigned("==", run, ir.Constant(_RUN, [255] * RUN)), ir.IntType(RUN))
        return builder.cttz(found, ir.IntType(1)(0))

    return types.int64(array, types.intp), generate


@intrinsic
def copy_unstuffed(typing: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    """Copies those of the `RUN` bytes at `source[at]` that do not follow a 0xFF, and returns how many they are.

    Returns 0 if any of the others is not zero, and on a processor that cannot pack bytes in one instruction.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = ir.IntType(RUN)
        if not cpu_has("avx512vbmi2"):
            return count(0)
        before, run = (
            builder.load(_pointer(context, builder, types.none(source), (args[2], place), _RUN), align=1)
            for place in (builder.sub(args[3], count(1)), args[3])
        )
        kept, zeros = builder.icmp_unsigned("!=", before, ir.Constant(_RUN, [255] * RUN)), ir.Constant(_RUN, None)
        kind = ir.FunctionType(_RUN, [_RUN, kept.type, _RUN])
        pack = cgutils.get_or_insert_function(builder.module, kind, f"llvm.experimental.vector.compress.v{RUN}i8")
        builder.store(
            builder.call(pack, [run, kept, zeros]), _pointer(context, builder, signature, args, _RUN), align=1
        )
        fine = builder.bitcast(builder.or_(kept, builder.icmp_unsigned("==", run, zeros)), count)
        all_fine = builder.icmp_unsigned("==", fine, count(-1))
        return builder.select(all_fine, builder.ctpop(builder.bitcast(kept, count)), count(0))

    return types.int64(target, types.intp, source, types.intp), generate


@cache
def cpu_has(feature: str) -> bool:
    """Whether Numba compiles for a processor with that feature, as LLVM names it."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@intrinsic
def has_carryless_product(typing: Any) -> Any:
    """Whether the processor that is compiled for can run `Vector.carryless`."""
    return types.boolean(), lambda context, builder, *_: ir.IntType(1)(cpu_has("pclmul"))
