"""Policy steps, pairing and conversion to grey, for a batch on the CPU."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from augpipe.kernels import pixels
from augpipe.kernels.cpu_loops import loop_of, rgb
from augpipe.kernels.dispatch import CODE, KIND, PARTNER, PARTNER_IMAGE
from augpipe.kernels.portable import Array, compiled, inlined
from augpipe.kernels.simd import copy_bytes
from augpipe.policy import OPS

_SOURCE = types.Array(types.uint8, 1, "C", readonly=True)
_LOOP = types.none(_SOURCE, types.uint8[::1], types.int64, types.int64, types.float64[::1], _SOURCE)

# Each op's loop is compiled when an image first needs it, and then called by its address: all of them in one function
# would take several times as long to compile.
_addresses = np.zeros(len(OPS), np.int64)
_loops: list[Any] = []  # which keeps their code alive


def apply(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
    """Each image's steps in order. `originals` is the layout that a step's partner number refers to."""
    while (code := _apply(data, layout, rows, originals, out, out_layout, _addresses)) >= 0:
        _loops.append(loop := loop_of(list(OPS.values())[code]))
        loop.compile(_LOOP.args)
        result = loop.overloads[_LOOP.args]
        _addresses[code] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@intrinsic
def _call_loop(typing: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, _LOOP.args)
        values = [builder.extract_value(args[1], n) for n in range(len(_LOOP.args))]
        loop = builder.inttoptr(args[0], kind.as_pointer())
        status, _ = context.call_conv.call_function(builder, loop, types.none, _LOOP.args, values)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, types.Tuple(_LOOP.args)), generate


@compiled
def _apply(
    data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array, addresses: Array
) -> int:
    """Returns -1; or, having done nothing, the code of an op that has no address yet."""
    for n in range(len(layout)):
        for slot in range(rows.shape[1]):
            if rows[n, slot, KIND] and not addresses[int(rows[n, slot, CODE])]:
                return int(rows[n, slot, CODE])
    largest = 0
    for n in range(len(layout)):
        largest = max(largest, layout[n, 1] * layout[n, 2] * 3)
    scratch = np.empty(largest, np.uint8)
    for n in range(len(layout)):
        h, w = layout[n, 1], layout[n, 2]
        size = h * w * 3
        source = data[layout[n, 0] : layout[n, 0] + size]
        target, spare = out[out_layout[n, 0] : out_layout[n, 0] + size], scratch[:size]
        fired = 0
        for slot in range(rows.shape[1]):
            fired += rows[n, slot, KIND] != 0
        if not fired:
            copy_bytes(target, 0, source, 0, size)
        elif fired % 2 == 0:  # the steps alternate between two buffers, and the last must land in `out`
            target, spare = spare, target
        for slot in range(rows.shape[1]):
            row = rows[n, slot]
            if row[KIND]:
                partner = data[originals[int(row[PARTNER_IMAGE]), 0] :] if row[KIND] == PARTNER else source
                _call_loop(addresses[int(row[CODE])], (source, target, h, w, row, partner))
                source, target, spare = target, spare, target
    return -1


@compiled
def mix(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
    """Averages a patch of each image with one of its partner, as its row from `draw_mixes` says."""
    for n in range(len(layout)):
        partner, top, left, their_top, their_left, height, width = rows[n]
        pitch, target = layout[n, 2] * 3, out[out_layout[n, 0] :]
        own, theirs = data[layout[n, 0] :], data[originals[partner, 0] :]
        if height == layout[n, 1] and width == layout[n, 2]:
            _average(own, theirs, target, height * pitch)
            continue
        copy_bytes(target, 0, own, 0, layout[n, 1] * pitch)
        for y in range(height):
            at = (top + y) * pitch + left * 3
            _average(own[at:], theirs[(their_top + y) * pitch + their_left * 3 :], target[at:], width * 3)


@inlined
def _average(a: Array, b: Array, target: Array, count: int) -> None:
    for i in range(count):
        target[i] = pixels.average(a[i], b[i])


@compiled
def to_grey(source: Array, target: Array) -> None:
    for i in range(len(target)):
        red, green, blue = rgb(source, i)
        target[i] = pixels.luma(red, green, blue)
