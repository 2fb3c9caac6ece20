"""The arithmetic that the loops of both devices share."""

from augpipe.kernels.dispatch import FILTER, functions, switch
from augpipe.kernels.portable import Array, f32, f64, i16, i32, portable, u32, with_callees
from augpipe.policy import arithmetic
from augpipe.policy.op import FAINTEST_TAP

WARP_BITS = 16  # Pillow warps in 16.16 fixed point; the same arithmetic picks the same pixels
FILTER_TAPS = 64  # the most on one side, with the centre

luma, rounded = with_callees(arithmetic.luma), with_callees(arithmetic.rounded)
_tap_weight = switch("tap_weight", functions(FILTER), "distance, value", "value")


@portable
def average(a: int, b: int) -> int:
    return (i32(a) + i32(b) + 1) >> 1


@portable
def mean_level(total: int, pixels: int) -> int:
    return i32(f64(total) / f64(pixels) + f64(0.5))


@portable
def warp_start(per_row: float, origin: float, y: int) -> int:
    """One fixed-point coordinate of the source of the first pixel in row `y`."""
    return i32(per_row * f64(y) + origin)


@portable
def _whole_part(position: int) -> int:
    """Not by a signed shift, which Numba makes in 64 bits and so at half the speed."""
    return i32(i16(u32(position) >> u32(WARP_BITS)))


@portable
def warp_source(column: int, row: int, height: int, width: int) -> int:
    """The offset of the pixel at a fixed-point position, or -1 outside the image."""
    x, y = _whole_part(column), _whole_part(row)
    return i32(i32(i32(y * width) + x) * 3) if (u32(x) < u32(width)) & (u32(y) < u32(height)) else i32(-1)


@portable
def mirror_source(column: int, row: int, height: int, width: int) -> int:
    """As `warp_source`, in an image that is mirrored at its edges."""
    return i32((mirrored(i32(row) >> WARP_BITS, height) * width + mirrored(i32(column) >> WARP_BITS, width)) * 3)


@portable
def mirrored(position: int, size: int) -> int:
    """What lies at `position` when the edges are mirrors: c b a | a b c | c b a."""
    place = i32(position if position >= 0 else -1 - position)
    place = i32(place % (2 * size)) if place >= 2 * size else place
    return i32(min(place, 2 * size - 1 - place))


@portable
def fill_level(fill: int, channel: int) -> int:
    """From `fill_code`'s number for a colour."""
    return i32((fill >> (8 * channel)) & 255)


@portable
def box_level(channel: int) -> int:
    """Fast AutoAugment's grey, which is the mean of CIFAR-10."""
    return 125 if channel == 0 else 123 if channel == 1 else 114


@portable
def standard_normal(seed: int, index: int) -> float:
    """The same on both devices: the four bytes of a hash add up to nearly a bell, and a polynomial mends its tails."""
    bits = u32(u32(seed) + u32(index) * u32(0x61C88647))
    bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x21F0AAAD))
    bits = u32(u32(bits ^ (bits >> u32(15))) * u32(0x735A2D97))
    bits = u32(bits ^ (bits >> u32(15)))
    pairs = u32((bits & u32(0xFF00FF)) + ((bits >> u32(8)) & u32(0xFF00FF)))
    x = f32(i32(i32(pairs & u32(0xFFFF)) + i32(pairs >> u32(16)) - 510)) * f32(1 / 510)
    return x * (f32(3.30857) + x * x * (f32(0.68493) + x * x * (f32(-0.99402) + x * x * f32(1.85045))))


@portable
def fill_weights(code: int, value: float, weights: Array, at: int) -> int:
    """A filter op's weight at each distance, adding up to 1 over both sides. Returns the greatest distance."""
    reach, total = 0, f32(-1)
    for distance in range(FILTER_TAPS):
        weight = f32(_tap_weight(code, i32(distance), value))
        weights[at + distance] = weight if weight >= f32(FAINTEST_TAP) else f32(0)
        if weight >= f32(FAINTEST_TAP):
            reach = distance
            total += f32(2) * weight
    for distance in range(reach + 1):
        weights[at + distance] /= total
    return i32(reach)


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
