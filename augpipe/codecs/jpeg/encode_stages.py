"""Baseline JPEG as grid kernels; an item is an image. The integer arithmetic is libjpeg's, bit for bit.

Blocks are numbered in scan order. A unit (MCU) is `side` by `side` luma blocks, then a block of each
chroma plane if there is colour.
"""

from augpipe.kernels.pixels import luma
from augpipe.kernels.portable import (
    Array,
    add_at,
    first_item,
    first_lane,
    i16,
    i32,
    i64,
    item_step,
    lane_step,
    portable,
    u8,
    u32,
)

_AC = 256  # `codes` holds, for luma and then chroma, 256 DC entries and 256 AC ones, as code << 5 | length


def transform_rows(pixels: Array, side: int, basis: Array, halfway: Array) -> None:
    """Colour conversion, subsampling and the DCT of each row of each block."""
    per_unit, across = _per_unit(pixels, side), _units_across(pixels, side)
    for n in range(first_item(), len(pixels), item_step()):
        for lane in range(first_lane(), i32(halfway.shape[1]) * 8, lane_step()):
            block, row = lane >> 3, lane & 7
            plane, y, x = _locate(block, per_unit, across, side)
            y += row
            a, b = _sample(pixels, n, plane, side, y, x), _sample(pixels, n, plane, side, y, x + 1)
            c, d = _sample(pixels, n, plane, side, y, x + 2), _sample(pixels, n, plane, side, y, x + 3)
            e, f = _sample(pixels, n, plane, side, y, x + 4), _sample(pixels, n, plane, side, y, x + 5)
            g, h = _sample(pixels, n, plane, side, y, x + 6), _sample(pixels, n, plane, side, y, x + 7)
            for k in range(8):
                halfway[n, block, 8 * k + row] = i16(_project(basis, k, 11, a, b, c, d, e, f, g, h))


def transform_columns(
    halfway: Array, per_unit: int, side: int, basis: Array, zigzag: Array, steps: Array, coefficients: Array
) -> None:
    """The DCT of each column, then quantisation, into zigzag order."""
    for n in range(first_item(), len(halfway), item_step()):
        for lane in range(first_lane(), i32(halfway.shape[1]) * 8, lane_step()):
            block, column = lane >> 3, lane & 7
            chroma, at = i32(block % per_unit >= side * side), 8 * column
            a, b, c, d = (
                halfway[n, block, at],
                halfway[n, block, at + 1],
                halfway[n, block, at + 2],
                halfway[n, block, at + 3],
            )
            e, f, g, h = (
                halfway[n, block, at + 4],
                halfway[n, block, at + 5],
                halfway[n, block, at + 6],
                halfway[n, block, at + 7],
            )
            for k in range(8):
                value, place = _project(basis, k, 15, a, b, c, d, e, f, g, h), zigzag[8 * k + column]
                step = 8 * steps[64 * chroma + place]
                size = (abs(value) + (step >> 1)) // step
                coefficients[n, block, place] = i16(-size if value < 0 else size)


def code_blocks(
    pixels: Array, side: int, coefficients: Array, codes: Array, ends: Array, words: Array, firsts: Array, write: int
) -> None:
    """Huffman coding, run twice: to measure each block into `ends`, and once those are summed, to `write`."""
    blocks = i32(coefficients.shape[1])
    for n in range(first_item(), len(pixels), item_step()):
        for block in range(first_lane(), blocks, lane_step()):
            at = i64(0)
            if write != 0:
                at = 32 * firsts[n] + (ends[n, block - 1] if block > 0 else i64(0))
            end = _code_block(pixels, side, coefficients, codes, n, block, words, at, write)
            if write == 0:
                ends[n, block] = end
            elif block == blocks - 1:
                _put(words, end, (1 << i32(-end & 7)) - 1, i32(-end & 7), write)


def stuff_words(words: Array, firsts: Array, bits: Array, header: Array, ends: Array, out: Array, write: int) -> None:
    """Each scan into its place in `out`, with a zero after every 0xFF. Run twice, as `code_blocks` is."""
    for n in range(first_item(), len(bits), item_step()):
        for lane in range(first_lane(), i32(firsts[n + 1] - firsts[n]), lane_step()):
            word, at = firsts[n] + lane, i64(0)
            if write != 0:
                at = _bytes_before(header, ends, n, word) + i64(len(header))
            for k in range(i32(min(4, ((bits[n] + 7) >> 3) - 4 * lane))):
                byte = i32((i64(words[word]) >> (24 - 8 * k)) & 255)
                if write != 0:
                    out[at] = u8(byte)
                    if byte == 255:
                        out[at + 1] = u8(0)
                at += 2 if byte == 255 else 1
            if write == 0:
                ends[word] = at


def frame_scans(header: Array, firsts: Array, ends: Array, out: Array, starts: Array) -> None:
    """The header before each scan and the end marker after it. `starts` gets the files' offsets."""
    for n in range(first_item(), i32(len(starts)) - 1, item_step()):
        start, stop = _bytes_before(header, ends, n, firsts[n]), _bytes_before(header, ends, n + 1, firsts[n + 1])
        for lane in range(first_lane(), i32(len(header)), lane_step()):
            out[start + lane] = header[lane]
            if lane < 2:
                out[stop - 2 + lane] = u8(0xFF if lane == 0 else 0xD9)
                starts[n + lane] = start if lane == 0 else stop  # neighbours write one value


@portable
def _bytes_before(header: Array, ends: Array, files: int, word: int) -> int:
    """The stuffed bytes of all words before `word`, and the headers and end markers of that many `files`."""
    return i64(files) * (i64(len(header)) + 2) + (ends[word - 1] if word > 0 else i64(0))


@portable
def _per_unit(pixels: Array, side: int) -> int:
    return i32(side * side + pixels.shape[3] - 1)


@portable
def _units_across(pixels: Array, side: int) -> int:
    return i32((pixels.shape[2] + 8 * side - 1) // (8 * side))


@portable
def _locate(block: int, per_unit: int, across: int, side: int) -> tuple[int, int, int]:
    """A block's plane, and its top and left in that plane's samples."""
    unit, within = block // per_unit, block % per_unit
    if within < side * side:
        return (
            i32(0),
            i32(8 * (unit // across * side + within // side)),
            i32(8 * (unit % across * side + within % side)),
        )
    return i32(within - side * side + 1), i32(8 * (unit // across)), i32(8 * (unit % across))


@portable
def _level(pixels: Array, n: int, plane: int, y: int, x: int) -> int:
    """Past the edge, the last pixel repeats."""
    row, column = min(y, i32(pixels.shape[1]) - 1), min(x, i32(pixels.shape[2]) - 1)
    red = i32(pixels[n, row, column, 0])
    if pixels.shape[3] == 1:
        return red
    green, blue = i32(pixels[n, row, column, 1]), i32(pixels[n, row, column, 2])
    if plane == 0:
        return luma(red, green, blue)
    if plane == 1:
        return i32((32768 * blue - 11059 * red - 21709 * green + 0x807FFF) >> 16)
    return i32((32768 * red - 27439 * green - 5329 * blue + 0x807FFF) >> 16)


@portable
def _sample(pixels: Array, n: int, plane: int, side: int, y: int, x: int) -> int:
    if plane == 0 or side == 1:
        return i32(_level(pixels, n, plane, y, x) - 128)
    top = 2 * min(y, (i32(pixels.shape[1]) - 1) >> 1)
    total = 1 + (x & 1)  # rounds down and up in turn
    for k in range(4):
        total += _level(pixels, n, plane, top + (k >> 1), 2 * x + (k & 1))
    return i32((total >> 2) - 128)


@portable
def _project(basis: Array, k: int, shift: int, a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int) -> int:
    """Even frequencies are symmetric about the middle and odd ones antisymmetric, so four terms do."""
    sign = 1 - 2 * (k & 1)
    outer = basis[k, 0] * (i32(a) + sign * i32(h)) + basis[k, 1] * (i32(b) + sign * i32(g))
    inner = basis[k, 2] * (i32(c) + sign * i32(f)) + basis[k, 3] * (i32(d) + sign * i32(e))
    return i32((outer + inner + (1 << (shift - 1))) >> shift)


@portable
def _is_filler(pixels: Array, side: int, block: int) -> bool:
    """A luma block wholly outside the image, which only repeats the DC value before it."""
    plane, y, x = _locate(block, _per_unit(pixels, side), _units_across(pixels, side), side)
    return plane == 0 and (y >= pixels.shape[1] or x >= pixels.shape[2])


@portable
def _dc_before(pixels: Array, side: int, coefficients: Array, n: int, block: int) -> int:
    per_unit = _per_unit(pixels, side)
    within = block % per_unit
    before = block - (per_unit if within >= side * side else 1 if within > 0 else per_unit - side * side + 1)
    while before >= 0 and _is_filler(pixels, side, before):
        before -= 1
    return i32(coefficients[n, before, 0]) if before >= 0 else i32(0)


@portable
def _code_block(
    pixels: Array, side: int, coefficients: Array, codes: Array, n: int, block: int, words: Array, at: int, write: int
) -> int:
    table = 2 * _AC if block % _per_unit(pixels, side) >= side * side else 0
    filler = _is_filler(pixels, side, block)
    change = i32(0) if filler else i32(coefficients[n, block, 0]) - _dc_before(pixels, side, coefficients, n, block)
    end, zeros = _put_symbol(words, at, codes, table, change, write), 0
    for k in range(1, 64):
        value = i32(0) if filler else i32(coefficients[n, block, k])
        if value == 0:
            zeros += 1
        else:
            while zeros > 15:
                end = _put_symbol(words, end, codes, table + _AC + 0xF0, i32(0), write)
                zeros -= 16
            end = _put_symbol(words, end, codes, table + _AC + 16 * zeros, value, write)
            zeros = 0
    if zeros > 0:
        end = _put_symbol(words, end, codes, table + _AC, i32(0), write)
    return end


@portable
def _put_symbol(words: Array, at: int, codes: Array, entry: int, value: int, write: int) -> int:
    """The code for the value's bit count, then those bits."""
    size = 0
    while abs(value) >> size != 0:
        size += 1
    code = codes[entry + size]
    bits = (code >> 5) << size | ((value - 1 if value < 0 else value) & ((1 << size) - 1))
    return _put(words, at, bits, (code & 31) + size, write)


@portable
def _put(words: Array, at: int, bits: int, length: int, write: int) -> int:
    """Blocks share the words where they meet, so bits are added to zeros atomically."""
    if write != 0 and length > 0:
        spill = i32(at & 31) + length - 32
        if spill > 0:
            add_at(words, at >> 5, u32(bits >> spill))
            add_at(words, (at >> 5) + 1, u32((i64(bits) << (32 - spill)) & i64(0xFFFFFFFF)))
        else:
            add_at(words, at >> 5, u32(i64(bits) << -spill))
    return i64(at + length)
