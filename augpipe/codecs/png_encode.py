"""A PNG encoder for batches: the Paeth filter, runs, and one Huffman code an image.

zlib spends most of a small image's time setting up a match finder that finds little in photographs.
"""

import numpy as np

from augpipe.blobs import Blobs
from augpipe.buffers import recycled
from augpipe.kernels.checksums import crc32
from augpipe.kernels.portable import Array, compiled, i32, i64, inlined, u64
from augpipe.kernels.simd import copy_bytes, load_word, store_word

_SYMBOLS, _END, _LONGEST_CODE = 286, 256, 15
_SHORTEST_RUN, _LONGEST_RUN = 8, 258
_NOTHING = _END + 1  # a token of no bits: no run is that short
_PAETH = 4
_SIGNATURE = np.frombuffer(b"\x89PNG\r\n\x1a\n", np.uint8).copy()
_IHDR, _IDAT, _IEND = (int.from_bytes(name) for name in (b"IHDR", b"IDAT", b"IEND"))

# RFC 1951, 3.2.5: a run's symbol, and the extra bits that complete its length.
_EXTRA_BITS = np.array([0] * 8 + [bits for bits in range(1, 6) for _ in range(4)] + [0])
_RUN_BASES = np.append(3 + np.cumsum(1 << _EXTRA_BITS[:-1]) - (1 << _EXTRA_BITS[:-1]), _LONGEST_RUN)
_RUN_SYMBOLS = np.searchsorted(_RUN_BASES, np.arange(_LONGEST_RUN + 1), "right") - 1
_REVERSED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)])


def encode_png(pixels: np.ndarray) -> Blobs:
    """From (images, height, width, 1 or 3)."""
    count, height, width, channels = pixels.shape
    size = height * (width * channels + 1)
    # A Huffman code of 286 symbols never averages more than 10 bits, nor its header 200 bytes.
    out = recycled(count * (size + size // 2 + 300))
    return Blobs(out, _encode(np.ascontiguousarray(pixels), size, out))


@compiled
def _encode(pixels: Array, size: int, out: Array) -> Array:
    """`size` is that of a filtered image. Returns where the files start."""
    (count, height, width, channels), starts = pixels.shape, np.zeros(len(pixels) + 1, np.int64)
    filtered, tokens = np.zeros(size + 8, np.uint8), np.empty(size + 2, np.uint16)
    for n in range(count):
        _filter(pixels[n].reshape(height, -1), channels, filtered)
        copy_bytes(out, starts[n], _SIGNATURE, 0, 8)
        at = starts[n] + 8
        _put(out, at + 8, width, 4)
        _put(out, at + 12, height, 4)
        _put(out, at + 16, (8 << 8 | (2 if channels == 3 else 0)) << 24, 5)
        at = _close_chunk(out, at, _IHDR, at + 21)
        _put(out, at + 8, 0x7801, 2)
        end = _deflate(filtered, size, tokens, out, at + 10)
        _put(out, end, _adler32(filtered, size), 4)
        at = _close_chunk(out, at, _IDAT, end + 4)
        starts[n + 1] = _close_chunk(out, at, _IEND, at + 8)
    return starts


@inlined
def _put(out: Array, at: int, value: int, length: int) -> None:
    for k in range(length):
        out[at + k] = (value >> 8 * (length - 1 - k)) & 255


@compiled
def _close_chunk(out: Array, start: int, kind: int, end: int) -> int:
    _put(out, start, end - start - 8, 4)
    _put(out, start + 4, kind, 4)
    _put(out, end, i64(crc32(out, start + 4, end)), 4)
    return end + 4


@compiled
def _filter(rows: Array, channels: int, filtered: Array) -> None:
    pitch = rows.shape[1]
    blank = np.zeros(pitch, np.uint8)
    for y in range(len(rows)):
        row, above, line = rows[y], rows[y - 1] if y else blank, filtered[y * (pitch + 1) :]
        line[0] = _PAETH
        for i in range(channels):
            line[1 + i] = (row[i] - above[i]) & 255
        here, over, target = row[channels:], above[channels:], line[1 + channels :]
        for i in range(pitch - channels):
            left, up, corner = i32(row[i]), i32(over[i]), i32(above[i])
            to_left, to_up, to_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
            nearest = left if (to_left <= to_up) & (to_left <= to_corner) else up if to_up <= to_corner else corner
            target[i] = (here[i] - nearest) & 255


@compiled
def _adler32(data: Array, size: int) -> int:
    low, high = 1, 0
    for start in range(0, size, 2048):
        part = data[start : min(start + 2048, size)]
        plain, weighted = i32(0), i32(0)
        for i in range(len(part)):
            plain, weighted = i32(plain + part[i]), i32(weighted + i32(len(part) - i) * part[i])
        low, high = (low + plain) % 65521, (high + len(part) * low + weighted) % 65521
    return high << 16 | low


@compiled
def _deflate(data: Array, size: int, tokens: Array, out: Array, at: int) -> int:
    """One dynamic block. A token is a byte, or 256 plus the length of a run of the byte before."""
    counts, total, i = np.zeros(_SYMBOLS, np.int64), 0, 0
    while i < size:
        level = data[u64(i)]
        tokens[u64(total)], total, i = level, total + 1, i + 1
        counts[level] += 1
        while load_word(data, i) == u64(level) * u64(0x0101010101010101) and i + _SHORTEST_RUN <= size:
            run = _SHORTEST_RUN
            while run < _LONGEST_RUN and i + run < size and data[i + run] == level:
                run += 1
            tokens[total], total, i = 256 + run, total + 1, i + run
            counts[257 + _RUN_SYMBOLS[run]] += 1
    counts[_END] = 1
    lengths = _code_lengths(counts)
    codes = _codes(lengths)

    # Last block, dynamic, 286 + 1 codes, whose lengths take four bits each: 16 to 18 are not used.
    at, bits, held = _emit(out, at, u64(0), 0, 5 | (_SYMBOLS - 257) << 3 | 15 << 13, 17 + 3 * 3)
    for _ in range(16):
        at, bits, held = _emit(out, at, bits, held, 4, 3)
    for symbol in range(_SYMBOLS + 1):
        at, bits, held = _emit(out, at, bits, held, _REVERSED[lengths[symbol] if symbol < _SYMBOLS else 1] >> 4, 4)
    tokens[total], tokens[total + 1], table = _END, _NOTHING, _by_token(codes, lengths)
    for k in range(0, total + 1, 2):  # each write has to wait for the one before, so it takes two tokens
        first, second = table[tokens[u64(k)]], table[tokens[u64(k + 1)]]
        at, bits, held = _emit(out, at, bits, held, first >> 8 | second >> 8 << (first & 63), (first + second) & 63)
    return at + (held > 0)


@compiled
def _by_token(codes: Array, lengths: Array) -> Array:
    """Each token's bits * 256 + their number."""
    table = np.zeros(_END + _LONGEST_RUN + 1, np.int64)
    for symbol in range(_END + 1):
        table[symbol] = codes[symbol] << 8 | lengths[symbol]
    for run in range(_SHORTEST_RUN, _LONGEST_RUN + 1):
        kind = _RUN_SYMBOLS[run]
        code, length = codes[257 + kind], lengths[257 + kind]
        table[_END + run] = (code | (run - _RUN_BASES[kind]) << length) << 8 | length + _EXTRA_BITS[kind] + 1
    return table  # a run's last bit, a zero, is the distance 1


@inlined
def _emit(out: Array, at: int, bits: int, held: int, code: int, length: int) -> tuple[int, int, int]:
    bits, held = bits | u64(code) << u64(held), held + length
    store_word(out, at, bits)
    return at + (held >> 3), bits >> u64(held & ~7), held & 7


@compiled
def _code_lengths(counts: Array) -> Array:
    """Huffman's two-queue construction; rare symbols are made less rare until no code is too long."""
    order = _by_count(counts)
    leaves = len(order)
    weights, parents = np.empty(2 * leaves - 1, np.int64), np.empty(2 * leaves - 1, np.int64)
    lengths, floor = np.zeros(_SYMBOLS, np.int64), max(1, counts.sum() >> _LONGEST_CODE)
    while True:
        for leaf in range(leaves):
            weights[leaf] = max(counts[order[leaf]], floor)
        leaf, branch = 0, leaves
        for node in range(leaves, 2 * leaves - 1):
            weight = 0
            for _ in range(2):
                take_leaf = leaf < leaves and (branch == node or weights[leaf] <= weights[branch])
                child = leaf if take_leaf else branch
                weight, parents[child] = weight + weights[child], node
                leaf, branch = leaf + take_leaf, branch + (not take_leaf)
            weights[node] = weight
        depths = weights
        depths[-1] = 0
        for node in range(2 * leaves - 3, -1, -1):
            depths[node] = depths[parents[node]] + 1
        for leaf in range(leaves):
            lengths[order[leaf]] = depths[leaf]
        if lengths.max() <= _LONGEST_CODE:
            return lengths
        floor *= 2


@compiled
def _by_count(counts: Array) -> Array:
    """The symbols in use, rarest first, by radix sort."""
    order = np.flatnonzero(counts)
    spare, shift, most = np.empty_like(order), 0, counts.max()
    while most >> shift:
        places = np.zeros(65, np.int64)
        for symbol in order:
            places[1 + (counts[symbol] >> shift & 63)] += 1
        for digit in range(64):
            places[digit + 1] += places[digit]
        for symbol in order:
            digit = counts[symbol] >> shift & 63
            spare[places[digit]] = symbol
            places[digit] += 1
        order, spare, shift = spare, order, shift + 6
    return order


@compiled
def _codes(lengths: Array) -> Array:
    """Canonical, and reversed, as deflate sends a code's top bit first."""
    following, codes = np.zeros(_LONGEST_CODE + 2, np.int64), np.zeros(_SYMBOLS, np.int64)
    for symbol in range(_SYMBOLS):
        following[lengths[symbol] + 1] += lengths[symbol] > 0
    for bits in range(1, _LONGEST_CODE + 1):
        following[bits] = (following[bits - 1] + following[bits]) << 1
    for symbol in range(_SYMBOLS):
        length = lengths[symbol]
        if length:
            code = following[length]
            following[length] += 1
            codes[symbol] = (_REVERSED[code & 255] << 8 | _REVERSED[code >> 8]) >> (16 - length)
    return codes
