"""Policy and pairing on the CPU: one loop for each op, so that nothing branches per pixel."""

import numpy as np

from augpipe.kernels import pixels
from augpipe.kernels.portable import Array, compiled, f32, i32, inlined, u64
from augpipe.kernels.simd import copy_bytes
from augpipe.policy import ops


@compiled
def apply(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
    """`originals` is the layout that the SamplePairing op's partner numbers refer to."""
    scratch = np.empty((layout[:, 1] * layout[:, 2]).max() * 3, np.uint8)
    for n in range(len(layout)):
        h, w = layout[n, 1], layout[n, 2]
        size = h * w * 3
        source = data[layout[n, 0] : layout[n, 0] + size]
        target, spare = out[out_layout[n, 0] : out_layout[n, 0] + size], scratch[:size]
        fired = 0
        for slot in range(rows.shape[1]):
            fired += rows[n, slot, 0] != ops.SKIP
        if not fired:
            copy_bytes(target, 0, source, 0, size)
        elif fired % 2 == 0:  # the ops alternate between two buffers, and the last must land in `out`
            target, spare = spare, target
        for slot in range(rows.shape[1]):
            op, value = int(rows[n, slot, 0]), f32(rows[n, slot, 1])
            if op == ops.SKIP:
                continue
            if op == ops.WARP:
                _warp(source, target, h, w, rows, n, slot)
            elif op == ops.SHARPNESS:
                _sharpness(source, target, h, w, value)
            elif op == ops.COLOR:
                _color(source, target, value)
            elif op == ops.CUTOUT:
                _cutout(source, target, h, w, rows[n, slot])
            elif op == ops.SAMPLEPAIRING:
                _blend(source, data[originals[int(rows[n, slot, 2]), 0] :], target, value)
            elif op == ops.AUTOCONTRAST or op == ops.EQUALIZE:
                _by_histogram(op, source, target)
            else:
                _tone(op, source, target, value)
            source, target, spare = target, spare, target


@compiled
def mix(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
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
def _warp(source: Array, target: Array, h: int, w: int, rows: Array, n: int, slot: int) -> None:
    offsets = np.empty(w, np.int32)  # found for a whole row first, in a loop that vectorises
    for y in range(h):
        column, row, column_step, row_step = pixels.warp_map(rows, n, slot, y)
        for x in range(w):
            offsets[x] = pixels.warp_source(column + x * column_step, row + x * row_step, i32(h), i32(w))
        line = target[y * w * 3 :]
        for x in range(w):
            at = offsets[x]
            red = green = blue = np.uint8(0)
            if at >= 0:
                red, green, blue = source[u64(at)], source[u64(at + 1)], source[u64(at + 2)]
            line[u64(3 * x)], line[u64(3 * x + 1)], line[u64(3 * x + 2)] = red, green, blue


@compiled
def _sharpness(source: Array, target: Array, h: int, w: int, factor: float) -> None:
    copy_bytes(target, 0, source, 0, len(source))  # Pillow leaves the border as it is
    pitch = w * 3
    columns = np.empty(pitch, np.int32)
    for y in range(1, h - 1):
        above, here, below = source[(y - 1) * pitch :], source[y * pitch :], source[(y + 1) * pitch :]
        for i in range(pitch):
            columns[i] = i32(above[i]) + i32(here[i]) + i32(below[i])
        line = target[y * pitch + 3 :]
        for i in range(pitch - 6):
            total = columns[i] + columns[u64(i + 3)] + columns[u64(i + 6)]
            line[i] = pixels.sharpen(here[u64(i + 3)], total, factor)


@inlined
def _rgb(source: Array, pixel: int) -> tuple[int, int, int]:
    return source[u64(3 * pixel)], source[u64(3 * pixel + 1)], source[u64(3 * pixel + 2)]


@compiled
def _color(source: Array, target: Array, factor: float) -> None:
    for i in range(len(source) // 3):
        red, green, blue = _rgb(source, i)
        grey = pixels.luma(red, green, blue)
        target[u64(3 * i)] = pixels.blend(grey, red, factor)
        target[u64(3 * i + 1)] = pixels.blend(grey, green, factor)
        target[u64(3 * i + 2)] = pixels.blend(grey, blue, factor)


@compiled
def _cutout(source: Array, target: Array, h: int, w: int, row: Array) -> None:
    copy_bytes(target, 0, source, 0, len(source))
    for y in range(int(row[2]), min(int(row[4]) + 1, h)):
        for x in range(int(row[1]), min(int(row[3]) + 1, w)):
            for k in range(3):
                target[u64((y * w + x) * 3 + k)] = pixels.cutout_fill(k)


@compiled
def _blend(source: Array, partner: Array, target: Array, weight: float) -> None:
    for i in range(len(source)):
        target[i] = pixels.blend(source[i], partner[i], weight)


@compiled
def _by_histogram(op: int, source: Array, target: Array) -> None:
    counts, table = np.zeros(768, np.int32), np.empty(768, np.uint8)
    for i in range(len(source) // 3):
        red, green, blue = _rgb(source, i)
        counts[red] += 1
        counts[u64(256 + green)] += 1
        counts[u64(512 + blue)] += 1
    for k in range(3):
        pixels.fill_table(op, counts, table, 256 * k)
    for i in range(len(source) // 3):
        red, green, blue = _rgb(source, i)
        target[u64(3 * i)] = table[red]
        target[u64(3 * i + 1)] = table[u64(256 + green)]
        target[u64(3 * i + 2)] = table[u64(512 + blue)]


@compiled
def _tone(op: int, source: Array, target: Array, value: float) -> None:
    total = 0
    if op == ops.CONTRAST:
        for i in range(len(source) // 3):
            red, green, blue = _rgb(source, i)
            total += pixels.luma(red, green, blue)
    mean = pixels.mean_level(total, len(source) // 3)
    for i in range(len(source)):
        target[i] = pixels.tone(op, source[i], value, mean)


@compiled
def to_grey(source: Array, target: Array) -> None:
    for i in range(len(target)):
        red, green, blue = _rgb(source, i)
        target[i] = pixels.luma(red, green, blue)
