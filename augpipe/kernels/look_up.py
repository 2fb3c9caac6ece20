"""Looking every level of an RGB image up in its channel's table."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from augpipe.kernels.portable import Array, inlined, u64
from augpipe.kernels.simd import cpu_has

_WIDTH = 64
_BYTES = ir.VectorType(ir.IntType(8), _WIDTH)


@inlined
def look_up(source: Array, target: Array, tables: Array) -> None:
    """`tables` holds 256 levels for each of the three channels."""
    done = 0
    while done + 3 * _WIDTH <= len(source) and _look_up_64_pixels(source, target, tables, done):
        done += 3 * _WIDTH
    for pixel in range(done // 3, len(source) // 3):
        for k in range(3):
            target[u64(3 * pixel + k)] = tables[u64(256 * k + source[u64(3 * pixel + k)])]


@intrinsic
def _look_up_64_pixels(typing: Any, source: Any, target: Any, tables: Any, at: Any) -> Any:
    """With AVX-512's byte permutes, ten times as fast as loads. Returns False on a CPU without them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not cpu_has("avx512vbmi"):
            return ir.IntType(1)(0)

        def vector(array: int, start: Any, number: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            return builder.bitcast(
                builder.gep(data, [builder.add(start, start.type(number * _WIDTH))]), _BYTES.as_pointer()
            )

        permute = builder.module.declare_intrinsic(
            "llvm.x86.avx512.vpermi2var.qi.512", fnty=ir.FunctionType(_BYTES, [_BYTES] * 3)
        )
        quarters = [builder.load(vector(2, args[3].type(0), n), align=1) for n in range(12)]
        for part in range(3):
            levels = result = builder.load(vector(0, args[3], part), align=1)
            upper = builder.icmp_signed("<", levels, ir.Constant(_BYTES, None))
            for k in range(3):
                low, high = (builder.call(permute, [quarters[n], levels, quarters[n + 1]]) for n in (4 * k, 4 * k + 2))
                channel = ir.Constant(upper.type, [int((part * _WIDTH + i) % 3 == k) for i in range(_WIDTH)])
                result = builder.select(channel, builder.select(upper, high, low), result)
            builder.store(result, vector(1, args[3], part), align=1)
        return ir.IntType(1)(1)

    return types.boolean(source, target, tables, types.intp), generate
