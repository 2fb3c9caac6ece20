"""libjpeg-turbo's pixels for any region of an ordinary JPEG that has been checked. This takes AVX2.

It reads only the blocks under the region, from four places at once (`coefficients.py`).
"""

import numpy as np

from augpipe.buffers import recycled
from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.bits import SLACK, unstuff_scan
from augpipe.codecs.jpeg.coefficients import (
    BIT,
    COEFFICIENTS,
    CURSORS,
    GROUP,
    MEMORY_SIZE,
    POSITION,
    RUN_SIZE,
    RUN_WIDTH,
    STOP,
    advance,
    build_tables,
    first_group,
    place_of,
)
from augpipe.codecs.jpeg.dc import block_start, read_dc
from augpipe.codecs.jpeg.header import interval_count, unit_grid
from augpipe.codecs.jpeg.huffman import fill
from augpipe.codecs.jpeg.tables import NATURAL_ORDER
from augpipe.codecs.jpeg.vector_idct import invert_group
from augpipe.codecs.jpeg.vector_rgb import PIXELS, from_full_chroma, from_halved_chroma
from augpipe.kernels.portable import Array, compiled, inlined, u64
from augpipe.kernels.simd import copy_bytes, cpu_has

Workspace = tuple[Array, Array, Array]  # the plain bits, the planes, and `coefficients.py`'s memory

_MARGIN = 64  # bytes before each row of a plane
_RUN, _UNIT = range(3, 5)  # more columns of the cursors' array: the run, and the unit that the stop is before


def applies() -> bool:
    return cpu_has("avx2")


def make_workspace(file_size: int, shapes: np.ndarray) -> Workspace:
    """Memory for decoding regions of those shapes from files of up to that size, one after another."""
    planes = 3 * int(((shapes[:, 0] + 16) * (shapes[:, 1] + RUN_WIDTH + _MARGIN)).max()) + _MARGIN
    return recycled(file_size + SLACK), recycled(planes), recycled(MEMORY_SIZE, np.uint16)


@compiled
def decode(
    file: Array, header: Array, ends: Array, region: Array, new_codes: bool, space: Workspace, out: Array
) -> None:
    """Writes the RGB of a `widened` region. Unless `new_codes`, the workspace last served the `same_codes`."""
    plain, planes, memory = space
    if new_codes:
        build_tables(file, header, memory)
    unstuff_scan(file, header.data, plain, np.empty(interval_count(header) + 1, np.int64))
    height, width = region[2] - region[0], region[3] - region[1]
    shape = 3, -(-height // 16) * 16, -(-width // RUN_WIDTH) * RUN_WIDTH + _MARGIN
    planes = planes[: shape[0] * shape[1] * shape[2]].reshape(shape)
    runs = _list_runs(header, region)
    dc = read_dc(file, header, plain, ends[: runs[-1, 1] * header.unit_blocks])
    _fill_planes(header, ends, dc, runs, _read_quantisers(file, header), plain, memory, planes)
    if header.unit_blocks == 1:
        planes[1:] = 128
    _to_rgb(header, planes, height, width, out)


@compiled
def _list_runs(header: Array, region: Array) -> Array:
    """Rows of: the first unit, the one after the last, and the run's row and column among the runs."""
    (top, left, bottom, right), unit_height, unit_width = region, 8 * header.down, 8 * header.across
    rows, columns, across = -((top - bottom) // unit_height), -((left - right) // RUN_WIDTH), unit_grid(header)[1]
    runs = np.empty((rows * columns, 4), np.int64)
    for row in range(rows):
        for column in range(columns):
            origin, x = (top // unit_height + row) * across, left + column * RUN_WIDTH
            stop = -(-min(x + RUN_WIDTH, right) // unit_width)
            runs[row * columns + column] = origin + x // unit_width, origin + stop, row, column
    return runs


@compiled
def _read_quantisers(file: Array, header: Array) -> Array:
    quantisers = np.empty(3 * 64, np.int16)
    for plane, place in enumerate(header.quantisers):
        size = 1 + (file[place - 1] >> 4)
        for n in range(64 * (place > 0)):
            quantisers[64 * plane + NATURAL_ORDER[n]] = number(file, place + size * n, size)
    return quantisers


@compiled
def _fill_planes(
    header: Array,
    ends: Array,
    dc: Array,
    runs: Array,
    quantisers: Array,
    plain: Array,
    memory: Array,
    planes: Array,
) -> None:
    """A cursor also stops at each restart marker. With no run left it goes through the last again, to no effect."""
    blocks, interval = header.unit_blocks, header.restart_units or len(ends)
    cursors, waiting, finished = np.zeros((CURSORS, 5), np.int64), 0, 0
    cursors[:, _RUN] = len(runs)
    fill(memory, COEFFICIENTS, CURSORS * RUN_SIZE, 0)
    while True:
        for k in range(CURSORS):
            if cursors[k, POSITION] < cursors[k, STOP]:
                continue
            for position in range(cursors[k, STOP] + 1, cursors[k, POSITION] + 1):
                memory[place_of(memory, k, position)] = 0
            run, unit = cursors[k, _RUN], cursors[k, _UNIT]
            if run < len(runs) and unit == runs[run, 1]:
                _invert_run(header, dc, runs[run], quantisers, memory, k, planes)
                run, finished = len(runs), finished + 1
            if run >= len(runs):
                run, unit, waiting = waiting, runs[min(waiting, len(runs) - 1), 0], waiting + 1
            first, last = runs[min(run, len(runs) - 1), :2]
            stop = min(last, (unit // interval + 1) * interval)
            cursors[k, BIT], cursors[k, _RUN], cursors[k, _UNIT] = block_start(header, ends, unit * blocks), run, stop
            cursors[k, POSITION], cursors[k, STOP] = (
                64 * blocks * (unit - first) + 63,
                64 * blocks * (stop - first) + 63,
            )
        if finished == len(runs):
            return
        advance(plain, memory, cursors)


@inlined
def _invert_run(header: Array, dc: Array, run: Array, quantisers: Array, memory: Array, k: int, planes: Array) -> None:
    first, last, row, column = run[0], run[1], run[2], run[3]
    for block in range((last - first) * header.unit_blocks):  # the cursor has stored only their differences
        memory[place_of(memory, k, 64 + 64 * block)] = dc[u64(first * header.unit_blocks + block)] >> 8
    _, height, pitch = planes.shape
    for plane in range(min(3, header.unit_blocks)):
        across, down = (1, 1) if plane else (header.across, header.down)
        for y in range(down):
            at = COEFFICIENTS + k * RUN_SIZE + first_group(plane, y) * GROUP
            to = (
                (plane * height + 8 * (row * down + y)) * pitch + _MARGIN + column * RUN_WIDTH * across // header.across
            )
            for n in range(-((first - last) * across // 4)):
                invert_group(memory, at + GROUP * n, quantisers, plane, planes, to + 32 * n, pitch)


@compiled
def _to_rgb(header: Array, planes: Array, height: int, width: int, out: Array) -> None:
    pitch, size, down = planes.shape[2], planes[0].size, header.down - 1
    last_row, last_column = height - 1 >> down, _MARGIN + (width - 1) // 2
    for plane in range(1, 3 * (header.across > 1)):  # upsampling repeats the edges
        for y in range(last_row + 1):
            planes[plane, y, _MARGIN - 1] = planes[plane, y, _MARGIN]
            planes[plane, y, last_column + 1] = planes[plane, y, last_column]
    spare = np.empty(3 * (width + PIXELS), np.uint8)
    for y in range(height):
        near, far = y >> down, min(max((y >> down) + down * (2 * (y & 1) - 1), 0), last_row)
        rows = y * pitch + _MARGIN, size + near * pitch + _MARGIN, size + far * pitch + _MARGIN
        if (height - y - 1) * width >= PIXELS:  # what it writes past the row's end is written over later
            _convert_row(header, planes, rows, size, width, out, 3 * y * width)
        else:
            _convert_row(header, planes, rows, size, width, spare, 0)
            copy_bytes(out, 3 * y * width, spare, 0, 3 * width)


@inlined
def _convert_row(
    header: Array, planes: Array, rows: tuple[int, int, int], size: int, width: int, out: Array, to: int
) -> None:
    (luma, near, far), halved, down = rows, header.across > 1, header.down - 1
    for x in range(0, width, PIXELS):
        if halved:
            from_halved_chroma(planes, luma + x, near + x // 2, far + x // 2, size, down, out, to + 3 * x)
        else:
            from_full_chroma(planes, luma + x, size, out, to + 3 * x)
