"""Crop, policy and pairing as grid kernels: an item is an image and a lane is a pixel."""

from augpipe.kernels.pixels import (
    average,
    blend,
    cutout_fill,
    fill_table,
    filter_span,
    filter_weight,
    luma,
    mean_level,
    sharpen,
    tone,
    warp_map,
    warp_source,
)
from augpipe.kernels.portable import (
    Array,
    add_at,
    f32,
    first_item,
    first_lane,
    i32,
    i64,
    item_step,
    lane_step,
    portable,
    u8,
    u64,
)
from augpipe.policy.crops import FLIP, HEIGHT, LEFT, SHIFT_X, SHIFT_Y, TOP, WIDTH
from augpipe.policy.ops import AUTOCONTRAST, COLOR, CONTRAST, CUTOUT, EQUALIZE, SAMPLEPAIRING, SHARPNESS, SKIP, WARP

COUNTING_LANES = 1024  # few, so that each sums many pixels before its one atomic add


def crop(data: Array, layout: Array, rows: Array, out: Array) -> None:
    h, w = i32(out.shape[1]), i32(out.shape[2])
    for n in range(first_item(), len(rows), item_step()):
        pitch = layout[n, 2] * 3
        box = layout[n, 0] + rows[n, TOP] * pitch + rows[n, LEFT] * 3
        for i in range(first_lane(), h * w, lane_step()):
            y, x = i // w, i % w
            from_y = y + i32(rows[n, SHIFT_Y])
            from_x = (w - 1 - x if rows[n, FLIP] != 0 else x) + i32(rows[n, SHIFT_X])
            red, green, blue, total = f32(0), f32(0), f32(0), f32(1e-20)
            if from_y >= 0 and from_y < h and from_x >= 0 and from_x < w:
                top, bottom, middle, down = filter_span(from_y, rows[n, HEIGHT], h)
                left, right, centre, across = filter_span(from_x, rows[n, WIDTH], w)
                for tap_y in range(top, bottom):
                    for tap_x in range(left, right):
                        weight = filter_weight(tap_y, middle, down) * filter_weight(tap_x, centre, across)
                        at = box + tap_y * pitch + tap_x * 3
                        red += weight * f32(data[at])
                        green += weight * f32(data[at + 1])
                        blue += weight * f32(data[at + 2])
                        total += weight
            out[n, y, x, 0] = u8(red / total + f32(0.5))
            out[n, y, x, 1] = u8(green / total + f32(0.5))
            out[n, y, x, 2] = u8(blue / total + f32(0.5))


def count(data: Array, layout: Array, rows: Array, slot: int, counts: Array, lumas: Array) -> None:
    """Histograms and sums of luma, for the images whose op needs them."""
    for n in range(first_item(), len(layout), item_step()):
        op, size, total = i32(rows[n, slot, 0]), layout[n, 1] * layout[n, 2], i64(0)
        if op == CONTRAST:
            for i in range(first_lane(), size, lane_step()):
                total += i64(_luma_at(data, layout[n, 0] + 3 * i))
            add_at(lumas, n, u64(total))
        elif op == AUTOCONTRAST or op == EQUALIZE:
            for i in range(first_lane(), size, lane_step()):
                for k in range(3):
                    add_at(counts, 768 * n + 256 * k + i32(data[layout[n, 0] + 3 * i + k]), i32(1))


def tabulate(layout: Array, rows: Array, slot: int, counts: Array, lumas: Array, tables: Array) -> None:
    """Every op that maps levels becomes a table. A lane is a channel."""
    for n in range(first_item(), len(layout), item_step()):
        op = i32(rows[n, slot, 0])
        for k in range(first_lane(), 3, lane_step()):
            if op == AUTOCONTRAST or op == EQUALIZE:
                fill_table(op, counts, tables, 768 * n + 256 * k)
            elif op > EQUALIZE and op < COLOR:
                mean = mean_level(lumas[n], layout[n, 1] * layout[n, 2])
                for level in range(256):
                    tables[768 * n + 256 * k + level] = u8(tone(op, level, f32(rows[n, slot, 1]), mean))


def apply_slot(
    data: Array,
    layout: Array,
    rows: Array,
    slot: int,
    tables: Array,
    original_data: Array,
    originals: Array,
    out: Array,
    out_layout: Array,
) -> None:
    for n in range(first_item(), len(layout), item_step()):
        op, value = i32(rows[n, slot, 0]), f32(rows[n, slot, 1])
        h, w = i32(layout[n, 1]), i32(layout[n, 2])
        for i in range(first_lane(), h * w, lane_step()):
            y, x, offset = i // w, i % w, 3 * i
            if op == WARP:
                column, row, column_step, row_step = warp_map(rows, n, slot, y)
                offset = warp_source(column + x * column_step, row + x * row_step, h, w)
            at = layout[n, 0] + offset
            for k in range(3):
                level = i32(data[at + k]) if offset >= 0 else i32(0)
                if op == COLOR:
                    level = blend(_luma_at(data, at), level, value)
                elif op == SHARPNESS:
                    if x > 0 and x < w - 1 and y > 0 and y < h - 1:
                        level = sharpen(level, _neighbourhood(data, at + k, 3 * w), value)
                elif op == CUTOUT:
                    if _inside(rows, n, slot, y, x):
                        level = cutout_fill(k)
                elif op == SAMPLEPAIRING:
                    theirs = originals[i64(rows[n, slot, 2]), 0] + offset
                    level = blend(level, original_data[theirs + k], value)
                elif op != SKIP and op != WARP:
                    level = i32(tables[768 * n + 256 * k + level])
                out[out_layout[n, 0] + 3 * i + k] = u8(level)


def mix(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
    for n in range(first_item(), len(layout), item_step()):
        w = i32(layout[n, 2])
        for i in range(first_lane(), i32(layout[n, 1]) * w, lane_step()):
            y, x = i // w - i32(rows[n, 1]), i % w - i32(rows[n, 2])
            own = layout[n, 0] + 3 * i
            theirs = own
            if y >= 0 and y < rows[n, 5] and x >= 0 and x < rows[n, 6]:
                theirs = originals[rows[n, 0], 0] + ((rows[n, 3] + y) * w + rows[n, 4] + x) * 3
            for k in range(3):
                out[out_layout[n, 0] + 3 * i + k] = u8(average(data[own + k], data[theirs + k]))


def to_grey(source: Array, target: Array) -> None:
    for i in range(first_lane(), i64(len(target)), lane_step()):
        target[i] = u8(_luma_at(source, 3 * i))


@portable
def _luma_at(data: Array, at: int) -> int:
    return luma(data[at], data[at + 1], data[at + 2])


@portable
def _neighbourhood(data: Array, at: int, pitch: int) -> int:
    total = 0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += i32(data[at + dy * pitch + 3 * dx])
    return total


@portable
def _inside(rows: Array, n: int, slot: int, y: int, x: int) -> bool:
    across = x >= i32(rows[n, slot, 1]) and x <= i32(rows[n, slot, 3])
    return across and y >= i32(rows[n, slot, 2]) and y <= i32(rows[n, slot, 4])
