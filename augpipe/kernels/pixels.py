"""The arithmetic of every op, once for both devices. It rounds where Pillow rounds."""

from augpipe.kernels.portable import Array, f32, f64, i32, i64, portable, u8
from augpipe.policy.draws import WARP_BITS
from augpipe.policy.ops import AUTOCONTRAST, INVERT, POSTERIZE, SOLARIZE


@portable
def blend(start: int, end: int, share: float) -> int:
    return i32(min(max(f32(start) + share * (f32(end) - f32(start)), f32(0)), f32(255)))


@portable
def average(a: int, b: int) -> int:
    return (i32(a) + i32(b) + 1) >> 1


@portable
def luma(red: int, green: int, blue: int) -> int:
    return i32((i32(red) * 19595 + i32(green) * 38470 + i32(blue) * 7471 + 32768) >> 16)


@portable
def mean_level(total: int, pixels: int) -> int:
    return i32(f64(total) / f64(pixels) + f64(0.5))


@portable
def tone(op: int, level: int, value: float, mean: int) -> int:
    """The ops that map each level on its own. Brightness is Contrast about a mean of zero."""
    if op == INVERT:
        return i32(255 - i32(level))
    if op == SOLARIZE:
        return i32(255 - i32(level)) if i32(level) >= i32(value) else i32(level)
    if op == POSTERIZE:
        return i32(i32(level) & (0xFF00 >> i32(value)))
    return blend(mean, level, value)


@portable
def fill_table(op: int, counts: Array, table: Array, at: int) -> None:
    """AutoContrast's or Equalize's look-up table for one channel, from its histogram at `counts[at:]`."""
    lowest, highest, total = 255, 0, i64(0)
    for level in range(256):
        if counts[at + level] > 0:
            lowest = min(lowest, level)
            highest = level
            total += i64(counts[at + level])
    step = (total - i64(counts[at + highest])) // 255
    below = step // 2
    scale = f64(255) / f64(max(highest - lowest, 1))
    for level in range(256):
        mapped = i64(level)
        if op == AUTOCONTRAST:
            if highest > lowest:
                mapped = i64(f64(level) * scale - f64(lowest) * scale)
        elif step > 0:
            mapped = below // step
            below += i64(counts[at + level])
        table[at + level] = u8(min(max(mapped, 0), 255))


@portable
def warp_map(rows: Array, n: int, slot: int, y: int) -> tuple[int, int, int, int]:
    """The source column and row of the first pixel of row `y`, and their steps along it, in fixed point."""
    column = i32(rows[n, slot, 2] * f64(y) + rows[n, slot, 3])
    row = i32(rows[n, slot, 5] * f64(y) + rows[n, slot, 6])
    return column, row, i32(rows[n, slot, 1]), i32(rows[n, slot, 4])


@portable
def warp_source(column: int, row: int, height: int, width: int) -> int:
    """The offset of the pixel at a fixed-point position, or -1 outside the image."""
    x, y = i32(column) >> WARP_BITS, i32(row) >> WARP_BITS
    return i32((y * width + x) * 3) if (x >= 0) & (x < width) & (y >= 0) & (y < height) else i32(-1)


@portable
def sharpen(centre: int, neighbourhood: int, factor: float) -> int:
    """`neighbourhood` sums all nine values; Pillow's SMOOTH counts the centre five times."""
    return blend(i32(f32(i32(neighbourhood) + 4 * i32(centre) + 6) * f32(1 / 13) + f32(0.01)), centre, factor)


@portable
def cutout_fill(channel: int) -> int:
    return 125 if channel == 0 else 123 if channel == 1 else 114


@portable
def filter_span(position: int, source: int, target: int) -> tuple[int, int, float, float]:
    """Pillow's antialiased bilinear filter for one output position: first tap, end, centre, slope."""
    scale = f32(source) / f32(target)
    centre, reach = (f32(position) + f32(0.5)) * scale, max(scale, f32(1))
    first = max(i32(centre - reach + f32(0.5)), i32(0))
    end = min(i32(centre + reach + f32(0.5)), i32(source))
    return first, end, centre, f32(1) / reach


@portable
def filter_weight(tap: int, centre: float, slope: float) -> float:
    return max(f32(1) - abs(f32(tap) + f32(0.5) - centre) * slope, f32(0))
