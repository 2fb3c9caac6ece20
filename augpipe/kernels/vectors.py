"""SIMD code written with operators, for the loops that Numba cannot vectorise by itself.

A `@vectorised` function runs once, while its caller is being compiled, and each operation on a `Vector` emits an
instruction. So its Python loops are unrolled and its lists are registers. LLVM fits the vectors to whatever width the
processor has. Nothing checks bounds.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from augpipe.kernels.simd import cpu_has

# For each byte, the places of its set bits and then of the others.
_SET_BITS_FIRST = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)


def register_bytes() -> int:
    """Wider vectors work too, but their parts then compete for AVX2's sixteen registers."""
    return 64 if cpu_has("avx512bw") else 32


def _element(dtype: np.dtype) -> Any:
    return ir.IntType(8 * dtype.itemsize)


def _operator(instruction: str) -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        return self._with(getattr(self.builder, instruction)(self.value, self._matched(other)))

    return apply


def _x86(avx2: str, avx512: str, result: DTypeLike) -> Callable[["Vector", Any], "Vector"]:
    """An instruction that LLVM has no portable form of. The vectors fill one register or several."""

    def apply(self: "Vector", other: Any) -> "Vector":
        name, width = (f"avx512.{avx512}.512", 64) if cpu_has("avx512bw") else (f"avx2.{avx2}", 32)
        return self._in_parts(other, name, width // self.dtype.itemsize, result)

    return apply


class Vector:
    """Integers of one type, side by side. The other operand may be a vector, one number or a list of constants."""

    def __init__(self, builder: Any, value: Any, dtype: DTypeLike) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__ = _operator("shl")

    # These need AVX2. The packs saturate, and take 16 bytes from each operand in turn.
    dot_pairs = _x86("pmadd.wd", "pmaddw.d", np.int32)  # each two neighbouring products, added
    times_fraction = _x86("pmul.hr.sw", "pmul.hr.sw", np.int16)  # times other / 32768, rounded
    scaled = _x86("pmulhu.w", "pmulhu.w", np.uint16)  # `high_product`, which LLVM widens if two follow each other
    pack_words = _x86("packssdw", "packssdw", np.int16)
    pack_bytes = _x86("packuswb", "packuswb", np.uint8)

    def __rshift__(self, other: Any) -> "Vector":
        return _operator("lshr" if self.dtype.kind == "u" else "ashr")(self, other)

    def __len__(self) -> int:
        return self.value.type.count

    def filled(self, number: int, dtype: DTypeLike, count: int) -> "Vector":
        """A constant vector, for the same function as this one."""
        return self._with(ir.Constant(ir.VectorType(_element(np.dtype(dtype)), count), [number] * count), dtype)

    def to(self, dtype: DTypeLike) -> "Vector":
        """Cut or extended, as C does."""
        dtype = np.dtype(dtype)
        how = "trunc" if dtype.itemsize < self.dtype.itemsize else "zext" if self.dtype.kind == "u" else "sext"
        return self._with(getattr(self.builder, how)(self.value, ir.VectorType(_element(dtype), len(self))), dtype)

    def bit_length(self) -> "Vector":
        """As `int`'s, of 32-bit elements from 0 to 2**23. It is in a float's exponent, which AVX2 too can find."""
        floats = self.builder.sitofp((self + self | 1).value, ir.VectorType(ir.FloatType(), len(self)))
        return (self._with(self.builder.bitcast(floats, self.value.type)) >> 23) - 127

    def high_product(self, other: Any) -> "Vector":
        """The upper half of each product of two words."""
        wide = f"{self.dtype.kind}4"
        return (self.to(wide) * self._with(self._matched(other)).to(wide) >> 16).to(self.dtype)

    def view(self, dtype: DTypeLike) -> "Vector":
        """The same bits as another type."""
        count = len(self) * self.dtype.itemsize // np.dtype(dtype).itemsize
        return self._with(self.builder.bitcast(self.value, ir.VectorType(_element(np.dtype(dtype)), count)), dtype)

    def pick(self, positions: Iterable[int], other: "Vector | None" = None) -> "Vector":
        """The elements at those positions, which count on through `other`."""
        positions = [int(position) for position in positions]
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
        return self._with(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def join(self, other: "Vector") -> "Vector":
        return self.pick(range(2 * len(self)), other)

    def paired(self, other: "Vector") -> tuple["Vector", "Vector"]:
        """Each word beside `other`'s, in two halves whose `dot_pairs` a `pack_words` puts back in order."""
        low, high = np.arange(2 * len(self)).reshape(2, -1, 2, 4).transpose(2, 1, 3, 0).reshape(2, -1)
        return self.pick(low, other), self.pick(high, other)

    def carryless(self, other: "Vector", word: int) -> "Vector":
        """For each two words, the carry-less product of the first (0) or the second (1) with `other`'s."""
        if not cpu_has("pclmul"):
            return self  # never run, but it has to compile
        width = min(len(self), register_bytes() // 8) if cpu_has("vpclmulqdq") and cpu_has("avx2") else 2
        name = "pclmulqdq" if width == 2 else f"pclmulqdq.{64 * width}"
        return self._in_parts(other, name, width, self.dtype, ir.IntType(8)(0x11 * word))

    def compressed(self, wanted: "Vector") -> tuple["Vector", "Vector"]:
        """Of a register of 32-bit elements, those where `wanted` is not zero, at the front; and how many they are."""
        builder, kind = self.builder, self.value.type
        flags = builder.icmp_signed("!=", wanted.value, wanted._matched(0))
        mask = builder.zext(builder.bitcast(flags, ir.IntType(len(self))), ir.IntType(64))
        count = _scalar(builder, builder.ctpop(mask))
        if len(self) == 8:  # AVX2 has no such instruction, and LLVM would move the elements one by one
            order = _constants(builder, "set_bits_first", _SET_BITS_FIRST).load(_scalar(builder, mask) * 8, 8)
            return self._in_parts(order.to(self.dtype), "avx2.permd", 8, self.dtype), count
        name = f"llvm.experimental.vector.compress.v{len(self)}i32"
        compress = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind, flags.type, kind]), name)
        return self._with(builder.call(compress, [self.value, flags, self.value])), count

    def _in_parts(self, other: Any, name: str, width: int, result: DTypeLike, *constants: Any) -> "Vector":
        """An x86 instruction that takes `width` elements at a time."""
        count, parts = width * self.dtype.itemsize // np.dtype(result).itemsize, []
        for part in np.arange(len(self)).reshape(-1, width):
            operands = [*(vector.pick(part).value for vector in (self, self._with(self._matched(other)))), *constants]
            kind = ir.FunctionType(ir.VectorType(_element(np.dtype(result)), count), [each.type for each in operands])
            instruction = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.x86.{name}")
            parts.append(self._with(self.builder.call(instruction, operands), result))
        return joined(parts)

    def _with(self, value: Any, dtype: DTypeLike | None = None) -> "Vector":
        return Vector(self.builder, value, self.dtype if dtype is None else dtype)

    def _matched(self, other: Any) -> Any:
        if isinstance(other, Vector):
            return other.value if len(other) == len(self) else other.pick([0] * len(self)).value
        return ir.Constant(self.value.type, np.broadcast_to(other, len(self)).tolist())


def joined(parts: Sequence[Vector]) -> Vector:
    """Equal vectors end to end. Their number is a power of two."""
    while len(parts) > 1:
        parts = list(map(Vector.join, parts[::2], parts[1::2]))
    return parts[0]


def _scalar(builder: Any, integer: Any) -> Vector:
    return Vector(builder, builder.bitcast(integer, ir.VectorType(ir.IntType(64), 1)), np.int64)


class Memory:
    """A contiguous array, as a vectorised function sees it. Places are constants, or vectors of one integer."""

    def __init__(self, builder: Any, start: Any, dtype: np.dtype) -> None:
        self._builder, self._start, self._dtype = builder, start, dtype

    def load(self, at: Vector | int, count: int = 1) -> Vector:
        return Vector(self._builder, self._builder.load(self._pointer(at, count), align=1), self._dtype)

    def store(self, at: Vector | int, vector: Vector) -> None:
        self._builder.store(vector.value, self._pointer(at, len(vector)), align=1)

    def _pointer(self, at: Vector | int, count: int) -> Any:
        builder = self._builder
        index = builder.extract_element(at.value, ir.IntType(32)(0)) if isinstance(at, Vector) else ir.IntType(64)(at)
        return builder.bitcast(
            builder.gep(self._start, [index]), ir.VectorType(_element(self._dtype), count).as_pointer()
        )


def _constants(builder: Any, name: str, table: np.ndarray) -> Memory:
    """Bytes that become part of the compiled code."""
    if (known := builder.module.globals.get(name)) is None:
        known = cgutils.global_constant(builder.module, name, cgutils.make_bytearray(table.tobytes()))
    return Memory(builder, builder.bitcast(known, ir.IntType(8).as_pointer()), table.dtype)


def vectorised(function: Callable[..., Vector | None]) -> Any:
    """Makes it callable from compiled loops. Arrays become `Memory`; integers, in and out, are vectors of one."""

    def typed(typing: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def wrapped(kind: Any, value: Any) -> Memory | Vector:
                if isinstance(kind, types.Array):
                    start = context.make_array(kind)(context, builder, value).data
                    return Memory(builder, start, np.dtype(kind.dtype.name))
                return _scalar(builder, value)

            result = function(*map(wrapped, signature.args, values))
            return builder.bitcast(result.value, ir.IntType(64)) if result else context.get_dummy_value()

        returns = types.int64 if inspect.signature(function).return_annotation is Vector else types.none
        return returns(*(kind if isinstance(kind, types.Array) else types.int64 for kind in kinds)), generate

    # Numba matches a call's arguments to the names in this signature.
    context = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typed.__signature__ = inspect.Signature([context, *inspect.signature(function).parameters.values()])  # type: ignore[attr-defined]
    return intrinsic(typed)


def repeat(times: Vector, state: Sequence[Vector], step: Callable[..., Sequence[Vector]]) -> list[Vector]:
    """A loop at run time: `state = step(n, *state)` for each n under `times`."""
    builder = times.builder
    cells = [cgutils.alloca_once_value(builder, vector.value) for vector in state]

    def current() -> list[Vector]:
        return [Vector(builder, builder.load(cell), vector.dtype) for cell, vector in zip(cells, state)]

    with cgutils.for_range(builder, builder.extract_element(times.value, ir.IntType(32)(0))) as loop:
        for cell, vector in zip(cells, step(_scalar(builder, loop.index), *current())):
            builder.store(vector.value, cell)
    return current()


def specialised(number: Vector, usual: Iterable[int], body: Callable[[Vector | int], None]) -> None:
    """`body(number)`, with a copy of its code for each usual number, which gets that as a plain `int`."""
    builder, value = number.builder, number.builder.extract_element(number.value, ir.IntType(32)(0))
    other, end = builder.append_basic_block(), builder.append_basic_block()
    switch = builder.switch(value, other)
    cases: list[tuple[Any, Vector | int]] = [(other, number)]
    for constant in usual:
        switch.add_case(constant, block := builder.append_basic_block())
        cases.append((block, constant))
    for block, known in cases:
        builder.position_at_end(block)
        body(known)
        builder.branch(end)
    builder.position_at_end(end)


def transposed(rows: Sequence[Vector], unit: int = 1) -> list[Vector]:
    """Each square of these rows that lie side by side, transposed. A cell of a square is `unit` elements."""
    side, half = len(rows), len(rows) // 2
    cells = np.arange(2 * len(rows[0])).reshape(2, -1, 2, half, unit)  # by row, square, half of that and cell
    low, high = cells.transpose(2, 1, 3, 0, 4).reshape(2, -1)
    for _ in range(side.bit_length() - 1):
        rows = [rows[n].pick(positions, rows[n + half]) for n in range(half) for positions in (low, high)]
    return list(rows)
