"""The CPU's loop for each kind of op. Each op gets a copy of its own, so that nothing branches for every pixel.

A loop takes flat RGB images, their size, the step's row, and the image that a PARTNER op blends in.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from augpipe.kernels import dispatch, pixels
from augpipe.kernels.cpu_crop import copy_reversed
from augpipe.kernels.dispatch import ARGUMENTS, FILL, SEED, VALUE
from augpipe.kernels.look_up import look_up
from augpipe.kernels.pixels import WARP_BITS
from augpipe.kernels.portable import Array, compiled, f32, i32, inlined, u8, u32, u64, with_callees
from augpipe.kernels.simd import copy_bytes
from augpipe.policy.crops import REFLECT
from augpipe.policy.op import Kind, Op

Function = Callable[..., Any]
Loop = Callable[[Array, Array, int, int, Array, Array], None]


@inlined
def rgb(source: Array, pixel: int) -> tuple[int, int, int]:
    return i32(source[u64(3 * pixel)]), i32(source[u64(3 * pixel + 1)]), i32(source[u64(3 * pixel + 2)])


@compiled
def _warp(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
    offsets, ground, fill = np.empty(w, np.int32), np.empty(3 * w, np.uint8), i32(row[FILL])
    for i in range(3 * w):
        ground[i] = pixels.fill_level(fill, i % 3)
    xx, xy, x0, yx, yy, y0 = row[ARGUMENTS : ARGUMENTS + 6]
    column_step, line_step, along = i32(xx), i32(yx), np.empty((2, w), np.int32)
    for x in range(w):
        along[0, x], along[1, x] = x * column_step, x * line_step
    for y in range(h):
        column, line = pixels.warp_start(xy, x0, y), pixels.warp_start(yy, y0, y)
        if line_step == 0 and abs(column_step) == 1 << WARP_BITS and fill != REFLECT:
            _slide(source, target[3 * w * y :], ground, h, w, column >> WARP_BITS, line >> WARP_BITS, column_step > 0)
            continue
        first, end = i32(w), i32(0)  # of the pixels that come from inside the image, which lie side by side
        for x in range(w):
            offsets[x] = pixels.warp_source(column + along[0, x], line + along[1, x], i32(h), i32(w))
        for x in range(w):
            inside = offsets[x] >= 0
            first, end = min(first, i32(x) if inside else i32(w)), max(end, i32(x + 1) if inside else i32(0))
        if fill == REFLECT:
            for start, stop in (i32(0), first), (max(first, end), i32(w)):
                for x in range(start, stop):
                    offsets[x] = pixels.mirror_source(column + along[0, x], line + along[1, x], i32(h), i32(w))
            first, end = i32(0), i32(w)
        elif end - first < w:
            copy_bytes(target, 3 * w * y, ground, 0, 3 * w)
        if first < end:
            _gather(source, offsets[first:end], target[3 * (w * y + first) :])


@inlined
def _slide(source: Array, line: Array, ground: Array, h: int, w: int, x0: int, y0: int, forwards: bool) -> None:
    """A row of a warp that takes consecutive pixels of one source row, from (x0, y0) on."""
    first, end = (max(0, -x0), min(w, w - x0)) if forwards else (max(0, x0 - w + 1), min(w, x0 + 1))
    if not 0 <= y0 < h or end - first < w:
        copy_bytes(line, 0, ground, 0, 3 * w)
    if not 0 <= y0 < h or end <= first:
        return
    if forwards:
        copy_bytes(line, 3 * first, source, 3 * (y0 * w + x0 + first), 3 * (end - first))
    else:
        copy_reversed(source[3 * (y0 * w + x0 - end + 1) :], line[3 * first :], end - first)


@inlined
def _gather(source: Array, offsets: Array, target: Array) -> None:
    """Four bytes a move where that stays inside both images: the next pixel overwrites the fourth."""
    furthest = i32(0)
    for x in range(len(offsets)):
        furthest = max(furthest, offsets[x])
    quick = len(offsets) - 1 if furthest < len(source) - 3 else 0
    for x in range(quick):
        copy_bytes(target, 3 * x, source, offsets[x], 4)
    for x in range(quick, len(offsets)):
        copy_bytes(target, 3 * x, source, offsets[u64(x)], 3)


@compiled
def _box(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
    copy_bytes(target, 0, source, 0, len(source))
    for y in range(int(row[ARGUMENTS + 1]), min(int(row[ARGUMENTS + 3]) + 1, h)):
        for x in range(int(row[ARGUMENTS]), min(int(row[ARGUMENTS + 2]) + 1, w)):
            for k in range(3):
                target[u64((y * w + x) * 3 + k)] = pixels.box_level(k)


@compiled
def _filter(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
    """Across and then down, in levels between the two as on the GPU."""
    weights, pitch = np.empty(pixels.FILTER_TAPS, np.float32), 3 * w
    reach = pixels.fill_weights(i32(row[dispatch.CODE]), f32(row[VALUE]), weights, 0)
    padded, across = np.empty(pitch + 6 * reach, np.uint8), np.empty(len(source), np.uint8)
    sums = np.empty(pitch, np.float32)
    for y in range(h):
        copy_bytes(padded, 3 * reach, source, y * pitch, pitch)
        for x in range(reach):
            copy_bytes(padded, 3 * x, source, y * pitch, 3)
            copy_bytes(padded, 3 * (reach + w + x), source, (y + 1) * pitch - 3, 3)
        for far in range(reach + 1):
            _add_taps(sums, padded[3 * (reach - far) :], padded[3 * (reach + far) :], weights[far], far)
        _store(sums, across[y * pitch :])
    for y in range(h):
        for far in range(reach + 1):
            _add_taps(sums, across[max(y - far, 0) * pitch :], across[min(y + far, h - 1) * pitch :], weights[far], far)
        _store(sums, target[y * pitch :])


@inlined
def _add_taps(sums: Array, before: Array, after: Array, weight: float, distance: int) -> None:
    if distance:
        for i in range(len(sums)):
            sums[i] += weight * f32(i32(before[i] + after[i]))
    else:
        for i in range(len(sums)):
            sums[i] = weight * f32(before[i])


@inlined
def _store(sums: Array, target: Array) -> None:
    for i in range(len(sums)):
        target[i] = pixels.rounded(sums[i])


@inlined
def _count_levels(source: Array, counts: Array) -> None:
    """Neighbours often have equal levels; counting them apart spares each a wait for the one before."""
    count = len(source) // 3
    for pair in range(count // 2):
        for k in range(6):
            counts[u64(256 * k + source[u64(6 * pair + k)])] += 1
    for k in range(3 * (count % 2)):
        counts[256 * k + source[len(source) - 3 + k]] += 1
    for at in range(768):
        counts[at] += counts[768 + at]


def _histogram_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        counts, tables = np.zeros(2 * 768, np.int32), np.empty(768, np.uint8)
        _count_levels(source, counts)
        for k in range(3):
            function(counts, tables, 256 * k)
        look_up(source, target, tables)

    return loop


def _curve_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        tables = np.empty(768, np.uint8)
        for level in range(256):
            tables[level] = tables[256 + level] = tables[512 + level] = u8(function(i32(level), f32(row[VALUE])))
        look_up(source, target, tables)

    return loop


def _level_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        value = f32(row[VALUE])
        for i in range(len(source)):
            target[i] = function(i32(source[i]), value)

    return loop


def _mean_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        total, value = 0, f32(row[VALUE])
        for i in range(h * w):
            red, green, blue = rgb(source, i)
            total += pixels.luma(red, green, blue)
        mean = pixels.mean_level(total, h * w)
        for i in range(len(source)):
            target[i] = function(i32(source[i]), mean, value)

    return loop


def _noise_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        value, seed = f32(row[VALUE]), u32(row[SEED])
        for i in range(len(source)):
            target[i] = function(i32(source[i]), pixels.standard_normal(seed, i), value)

    return loop


def _partner_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        value = f32(row[VALUE])
        for i in range(len(source)):
            target[i] = function(i32(source[i]), i32(partner[i]), value)

    return loop


def _stencil_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        copy_bytes(target, 0, source, 0, len(source))
        pitch, value = w * 3, f32(row[VALUE])
        columns = np.empty(pitch, np.int32)
        for y in range(1, h - 1):
            above, here, below = source[(y - 1) * pitch :], source[y * pitch :], source[(y + 1) * pitch :]
            for i in range(pitch):
                columns[i] = i32(above[i]) + i32(here[i]) + i32(below[i])
            line = target[y * pitch + 3 :]
            for i in range(pitch - 6):
                total = i32(columns[i] + columns[u64(i + 3)] + columns[u64(i + 6)])
                line[i] = function(i32(here[u64(i + 3)]), total, value)

    return loop


def _colour_loop(function: Function) -> Loop:
    def loop(source: Array, target: Array, h: int, w: int, row: Array, partner: Array) -> None:
        value = f32(row[VALUE])
        for i in range(h * w):
            red, green, blue = rgb(source, i)
            target[u64(3 * i)], target[u64(3 * i + 1)], target[u64(3 * i + 2)] = function(red, green, blue, value)

    return loop


_SHARED: dict[Kind, Loop] = {Kind.WARP: _warp, Kind.BOX: _box, Kind.FILTER: _filter}
_MAKERS = {
    Kind.HISTOGRAM: _histogram_loop,
    Kind.CURVE: _curve_loop,
    Kind.LEVEL: _level_loop,
    Kind.MEAN: _mean_loop,
    Kind.NOISE: _noise_loop,
    Kind.PARTNER: _partner_loop,
    Kind.STENCIL: _stencil_loop,
    Kind.COLOUR: _colour_loop,
}


def loop_of(op: Op) -> Any:
    """Numba compiles it when it is first asked to."""
    if op.kind in _SHARED:
        return _SHARED[op.kind]
    loop = _MAKERS[op.kind](with_callees(op.function))
    loop.__qualname__ = f"{op.function.__name__}_loop"  # it names the compiled symbol, and the cache's file
    return compiled(loop)
