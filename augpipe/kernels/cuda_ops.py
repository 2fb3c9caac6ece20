"""Crop, policy and pairing as grid kernels: an item is an image and a lane is a pixel."""

from augpipe.kernels.dispatch import (
    ARGUMENTS,
    BOX,
    CODE,
    COLOUR,
    CURVE,
    FILL,
    FILTER,
    HISTOGRAM,
    KIND,
    LEVEL,
    MEAN,
    NOISE,
    PARTNER,
    PARTNER_IMAGE,
    SEED,
    STENCIL,
    VALUE,
    WARP,
    functions,
    switch,
)
from augpipe.kernels.pixels import (
    FILTER_TAPS,
    average,
    box_level,
    fill_level,
    fill_weights,
    filter_span,
    filter_weight,
    luma,
    mean_level,
    mirror_source,
    mirrored,
    rounded,
    standard_normal,
    warp_source,
    warp_start,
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
    u32,
    u64,
)
from augpipe.policy.crops import FILL as CROP_FILL
from augpipe.policy.crops import FLIP, HEIGHT, LEFT, REFLECT, SHIFT_X, SHIFT_Y, TOP, WIDTH

COUNTING_LANES = 1024  # few, so that each sums many pixels before its one atomic add

_from_histogram = switch("from_histogram", functions(HISTOGRAM), "counts, table, at")
_from_level = switch("from_level", functions(LEVEL, CURVE), "level, value", "level")
_from_two_levels = switch("from_two_levels", functions(MEAN, PARTNER, STENCIL), "level, other, value", "level")
_from_noise = switch("from_noise", functions(NOISE), "level, normal, value", "level")
_from_colour = switch("from_colour", functions(COLOUR), "red, green, blue, value", "red, green, blue")


def crop(data: Array, layout: Array, rows: Array, out: Array) -> None:
    h, w = i32(out.shape[1]), i32(out.shape[2])
    for n in range(first_item(), len(rows), item_step()):
        pitch = layout[n, 2] * 3
        box = layout[n, 0] + rows[n, TOP] * pitch + rows[n, LEFT] * 3
        for i in range(first_lane(), h * w, lane_step()):
            y, x = i // w, i % w
            from_y = y + i32(rows[n, SHIFT_Y])
            from_x = (w - 1 - x if rows[n, FLIP] != 0 else x) + i32(rows[n, SHIFT_X])
            fill = i32(rows[n, CROP_FILL])
            if fill == REFLECT:
                from_y, from_x = mirrored(from_y, h), mirrored(from_x, w)
            red, green, blue, total = f32(0), f32(0), f32(0), f32(1e-20)
            if from_y < 0 or from_y >= h or from_x < 0 or from_x >= w:
                red, green, blue = f32(fill_level(fill, 0)), f32(fill_level(fill, 1)), f32(fill_level(fill, 2))
                total = f32(1)
            else:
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
    """Histograms and sums of luma, for the images whose step needs them."""
    for n in range(first_item(), len(layout), item_step()):
        kind, size, total = i32(rows[n, slot, KIND]), layout[n, 1] * layout[n, 2], i64(0)
        if kind == MEAN:
            for i in range(first_lane(), size, lane_step()):
                total += i64(_luma_at(data, layout[n, 0] + 3 * i))
            add_at(lumas, n, u64(total))
        elif kind == HISTOGRAM:
            for i in range(first_lane(), size, lane_step()):
                for k in range(3):
                    add_at(counts, 768 * n + 256 * k + i32(data[layout[n, 0] + 3 * i + k]), i32(1))


def tabulate(layout: Array, rows: Array, slot: int, counts: Array, lumas: Array, tables: Array, weights: Array) -> None:
    """A table of levels for every step that is one, and a filter's weights. A lane is a channel."""
    for n in range(first_item(), len(layout), item_step()):
        kind, code, value = i32(rows[n, slot, KIND]), i32(rows[n, slot, CODE]), f32(rows[n, slot, VALUE])
        for k in range(first_lane(), 3, lane_step()):
            at = 768 * n + 256 * k
            if kind == HISTOGRAM:
                _from_histogram(code, counts, tables, at)
            elif kind == LEVEL or kind == CURVE:
                for level in range(256):
                    tables[at + level] = u8(_from_level(code, i32(level), value))
            elif kind == MEAN:
                mean = mean_level(lumas[n], layout[n, 1] * layout[n, 2])
                for level in range(256):
                    tables[at + level] = u8(_from_two_levels(code, i32(level), mean, value))
            elif kind == FILTER and k == 0:
                fill_weights(code, value, weights, FILTER_TAPS * n)


def filter_across(
    data: Array, layout: Array, rows: Array, slot: int, weights: Array, out: Array, out_layout: Array
) -> None:
    """The first of a filter's two passes. `apply_slot` takes the second."""
    for n in range(first_item(), len(layout), item_step()):
        h, w = i32(layout[n, 1]), i32(layout[n, 2])
        if i32(rows[n, slot, KIND]) == FILTER:
            for i in range(first_lane(), h * w, lane_step()):
                for k in range(3):
                    level = _filtered(data, layout[n, 0] + 3 * i + k, i % w, w, i32(3), weights, FILTER_TAPS * n)
                    out[out_layout[n, 0] + 3 * i + k] = u8(level)


def apply_slot(
    data: Array,
    layout: Array,
    rows: Array,
    slot: int,
    tables: Array,
    weights: Array,
    across: Array,
    original_data: Array,
    originals: Array,
    out: Array,
    out_layout: Array,
) -> None:
    """One step of every image. `across` is from `filter_across`, and laid out as `out` is."""
    for n in range(first_item(), len(layout), item_step()):
        kind, code, value = i32(rows[n, slot, KIND]), i32(rows[n, slot, CODE]), f32(rows[n, slot, VALUE])
        h, w, fill = i32(layout[n, 1]), i32(layout[n, 2]), i32(rows[n, slot, FILL])
        for i in range(first_lane(), h * w, lane_step()):
            y, x, offset, to = i // w, i % w, 3 * i, out_layout[n, 0] + 3 * i
            if kind == WARP:
                column = _warped(rows, n, slot, ARGUMENTS, y, x)
                row = _warped(rows, n, slot, ARGUMENTS + 3, y, x)
                offset = warp_source(column, row, h, w)
                if offset < 0 and fill == REFLECT:
                    offset = mirror_source(column, row, h, w)
            at = layout[n, 0] + offset
            if kind == COLOUR:
                red, green, blue = _from_colour(code, i32(data[at]), i32(data[at + 1]), i32(data[at + 2]), value)
                out[to] = u8(red)
                out[to + 1] = u8(green)
                out[to + 2] = u8(blue)
            else:
                for k in range(3):
                    level = i32(data[at + k]) if offset >= 0 else fill_level(fill, k)
                    if kind == STENCIL:
                        if x > 0 and x < w - 1 and y > 0 and y < h - 1:
                            level = _from_two_levels(code, level, _neighbourhood(data, at + k, 3 * w), value)
                    elif kind == BOX:
                        if _inside(rows, n, slot, y, x):
                            level = box_level(k)
                    elif kind == PARTNER:
                        theirs = originals[i64(rows[n, slot, PARTNER_IMAGE]), 0] + offset
                        level = _from_two_levels(code, level, i32(original_data[theirs + k]), value)
                    elif kind == NOISE:
                        level = _from_noise(code, level, standard_normal(u32(rows[n, slot, SEED]), offset + k), value)
                    elif kind == FILTER:
                        level = _filtered(across, to + k, y, h, 3 * w, weights, FILTER_TAPS * n)
                    elif kind != 0 and kind != WARP:
                        level = i32(tables[768 * n + 256 * k + level])
                    out[to + k] = u8(level)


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
def _warped(rows: Array, n: int, slot: int, first: int, y: int, x: int) -> int:
    """One fixed-point coordinate of a pixel's source, from the three arguments at `first`."""
    return warp_start(rows[n, slot, first + 1], rows[n, slot, first + 2], y) + x * i32(rows[n, slot, first])


@portable
def _filtered(data: Array, at: int, position: int, size: int, step: int, weights: Array, first: int) -> int:
    """Along a line of `size` levels that lie `step` apart, of which the one at `at` is that `position`."""
    total, distance = weights[first] * f32(data[at]), 1
    while distance < FILTER_TAPS and weights[first + distance] > f32(0):
        before, after = min(distance, position), min(distance, size - 1 - position)
        total += weights[first + distance] * f32(i32(data[at - before * step]) + i32(data[at + after * step]))
        distance += 1
    return rounded(total)


@portable
def _inside(rows: Array, n: int, slot: int, y: int, x: int) -> bool:
    across = x >= i32(rows[n, slot, ARGUMENTS]) and x <= i32(rows[n, slot, ARGUMENTS + 2])
    return across and y >= i32(rows[n, slot, ARGUMENTS + 1]) and y <= i32(rows[n, slot, ARGUMENTS + 3])
