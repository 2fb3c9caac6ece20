"""Verdicts on damaged files, against libjpeg-turbo's and libpng's.

AUGPIPE_FUZZ=SEED:FACTOR gives another, longer run.
"""

import os
import re
import zlib
from collections import Counter

import cv2
import numpy as np
import pytest
import simplejpeg
from helpers import decoded, encoded, picture
from PIL import Image

from augpipe.blobs import Blobs
from augpipe.codecs import host_decode
from augpipe.codecs.opening import BadImageError
from augpipe.codecs.triage import DALI, triage
from augpipe.dali.decoder import DecodeError, Decoder
from augpipe.kernels.devices import CPU

SEED, FACTOR = map(int, os.environ.get("AUGPIPE_FUZZ", "0:1").split(":"))
PIXELS = np.clip(picture(1, 120, 150) + np.random.default_rng(0).normal(0, 8, (120, 150, 3)), 0, 255).astype(np.uint8)
SCAN, END = b"\xff\xda", b"\xff\xd9"


def segment(marker, body):
    return bytes([255, marker]) + (len(body) + 2).to_bytes(2) + body


def scan_for_each_plane(sampling=(0x11, 0x11, 0x11)):
    """Three grey JPEGs' scans as the planes of one picture, which Pillow cannot write."""
    down, across = max(each & 15 for each in sampling), max(each >> 4 for each in sampling)
    sizes = [(150 * (each >> 4) // across, 120 * (each & 15) // down) for each in sampling]
    planes = [encoded(Image.fromarray(PIXELS[..., n]).resize(size), quality=90) for n, size in enumerate(sizes)]
    frame, scan = planes[0].index(b"\xff\xc0"), planes[0].index(SCAN)
    components = b"".join(bytes([n + 1, each, 0]) for n, each in enumerate(sampling))
    header = (
        planes[0][:frame] + segment(0xC0, bytes([8, 0, 120, 0, 150, 3]) + components) + planes[0][frame + 13 : scan]
    )
    scans = (segment(0xDA, bytes([1, n + 1, 0, 0, 63, 0])) + plane[scan + 10 : -2] for n, plane in enumerate(planes))
    return header + b"".join(scans) + END


def without_tables(file):
    """As a frame of Motion JPEG."""
    return file[: file.index(b"\xff\xc4")] + file[file.index(SCAN) :]


KINDS = {
    "baseline": encoded(PIXELS, quality=90),
    "optimised": encoded(PIXELS, quality=98, optimize=True, subsampling="4:4:4"),
    "grey": encoded(PIXELS[..., 0], quality=90),
    "restarts": encoded(PIXELS, quality=90, restart_marker_rows=1),
    "progressive": encoded(PIXELS, quality=95, progressive=True),
    "progressive with restarts": encoded(PIXELS, quality=95, progressive=True, restart_marker_blocks=50),
    "cmyk": encoded(Image.fromarray(PIXELS).convert("CMYK"), quality=90),
    "4:1:1": simplejpeg.encode_jpeg(PIXELS, 90, colorsubsampling="411"),
    "a scan for each plane": scan_for_each_plane((0x22, 0x11, 0x11)),
    "no tables": without_tables(encoded(PIXELS, quality=90)),
}


def zeroed_scan_parameters(file):
    end = (at := file.index(SCAN)) + 2 + file[at + 3]
    return file if b"\xff\xc2" in file[:at] else file[: end - 3] + bytes(3) + file[end:]


ODDITIES = {
    "junk in the header": lambda file: file.replace(SCAN, b"\0\1" + SCAN, 1),
    "JFIF 2": lambda file: file[:2] + segment(0xE0, b"JFIF\0\2\0\0\0\1\0\1\0\0") + file[2:],
    "zeroed scan parameters": zeroed_scan_parameters,
}
ENDINGS = {
    "plain": lambda file: file,
    "a few zeros": lambda file: file[:-2] + bytes(3) + END,
    "fill bytes": lambda file: file[:-2] + b"\xff" * 50 + END,
    "a constant": lambda file: file[:-2] + b"\x55" * 700 + END,
    "padding, then another picture": lambda file: file[:-2] + bytes(3000) + END + file,
    "a trailer": lambda file: file + bytes(range(256)) * 9,
}


def on_host(file, shrink=1):
    """The pixels, or None."""
    try:
        return host_decode.decode(np.frombuffer(bytearray(file), np.uint8), (255, 255, 255), lambda _: shrink)[0]
    except BadImageError:
        return None


def accepted(file):
    """What a job does, but for DALI's decoding. Whatever DALI would be given has to be good on the host too."""
    pixels = on_host(file)
    assert pixels is not None or triage(Blobs.of([file])).routes[0, 0] != DALI
    return pixels is not None


def complaint(file):
    try:
        simplejpeg.decode_jpeg(file, "CMYK" if b"Adobe" in file[:40] else "RGB", strict=True)
    except ValueError as error:
        return str(error)
    return None


def damage(file, rng):
    """One of the things that disks and transfers do, somewhere after the first scan's header."""
    at, size = rng.integers(file.index(SCAN) + 16, len(file) - 12), rng.choice([1, 3, 16, 128, 512, 4096])
    stop = min(at + size, len(file) - 2)
    middle = [
        b"",
        bytes(stop - at),
        b"\xff" * (stop - at),
        rng.bytes(stop - at).replace(b"\xff", b"\xfe"),
        file[at:stop] * 2,
        bytes([file[at] ^ 1 << rng.integers(8)]) + file[at + 1 : stop],
    ][rng.integers(6)]
    return file[:at] + middle + file[stop:]


@pytest.mark.parametrize("kind", KINDS)
def test_oddities_and_padding_change_no_pixel_and_hide_no_truncation(kind):
    file, expected = KINDS[kind], decoded(KINDS[kind])
    for oddity in (*ODDITIES.values(), lambda file: file):
        for name, ending in ENDINGS.items():
            assert np.array_equal(on_host(ending(oddity(file))), expected), name
            assert not accepted(ending(oddity(file[: len(file) * 2 // 3] + END))), name
        assert not accepted(oddity(file)[:-2])


@pytest.mark.parametrize("kind", KINDS)
def test_verdicts_agree_with_libjpeg_also_behind_an_oddity(kind):
    rng, seen = np.random.default_rng([SEED, len(KINDS[kind])]), Counter()
    for _ in range(150 * FACTOR):
        file = damage(KINDS[kind], rng)
        warning, lost_a_scan = complaint(file), file.count(SCAN) < KINDS[kind].count(SCAN)
        seen[bool(warning)] += 1
        if accepted(file) and warning:  # only padding may be let through
            assert "extraneous" in warning and np.array_equal(decoded(file), decoded(KINDS[kind])), warning
        elif warning:
            assert not accepted(list(ODDITIES.values())[rng.integers(len(ODDITIES))](file)), warning
        else:
            assert accepted(file) != lost_a_scan
    assert seen[True] > 30 and seen[False] > 3


@pytest.mark.parametrize("kind", ["progressive", "a scan for each plane"])
def test_a_file_that_lacks_any_one_scan_or_all_later_ones_is_rejected(kind):
    file = KINDS[kind]
    scans = list(re.finditer(rb"\xff\xda.*?(?=\xff[\xc4\xda\xd9])", file, re.DOTALL))
    assert len(scans) >= 3
    for scan in scans:
        assert not accepted(file[: scan.start()] + file[scan.end() :])
        assert not accepted(file[: scan.start()] + END)


def test_zeros_over_the_end_of_the_picture_are_not_padding():
    for file in KINDS.values():
        assert not accepted(file[:-302] + bytes(3000) + END)


def test_sampling_that_simplejpeg_does_not_know_is_checked_too():
    file = scan_for_each_plane((0x32, 0x11, 0x12))
    assert complaint(file) and np.array_equal(on_host(file), decoded(file))
    assert not accepted(file[:-200] + END)


def test_the_verdict_does_not_depend_on_the_scale():
    file, rng = encoded(Image.fromarray(PIXELS).resize((2000, 1500))), np.random.default_rng(SEED)
    assert on_host(file, 2).shape == (750, 1000, 3)
    verdicts = [[on_host(bad, shrink) is None for shrink in (1, 2)] for bad in (damage(file, rng) for _ in range(12))]
    assert {tuple(pair) for pair in verdicts} == {(True, True), (False, False)}


def test_too_many_scans_are_refused_before_decoding():
    file = KINDS["progressive"]
    scan = segment(0xDA, bytes([1, 1, 0, 0, 0, 0])) + b"\0"
    with pytest.raises(BadImageError, match="limit of 100"):
        data = np.frombuffer(bytearray(file[: file.index(SCAN)] + scan * 5000 + END), np.uint8)
        host_decode.decode(data, (0, 0, 0), lambda _: 1)


def through_dali(decoder, file):
    """What a job gets for a file that passed triage: DALI's pixels, or else the host's."""
    try:
        with decoder.decode([np.frombuffer(bytearray(file), np.uint8)]) as images:
            return images.each()[0].copy()
    except DecodeError:
        return on_host(file)


def test_a_damaged_header_gives_the_same_verdict_and_pixels_whatever_the_crop():
    exif, rng, decoder, cuts = Image.Exif(), np.random.default_rng(SEED), Decoder(CPU, 1), 0
    exif[0x0112], exif[0x010F] = 1, "A camera"
    original = encoded(PIXELS[:48, :64], exif=exif, optimize=True, restart_marker_rows=2, comment="hello", dpi=(72, 72))
    for _ in range(600 * FACTOR):
        file = bytearray(original)
        file[rng.integers(2, original.index(SCAN) + 14)] = rng.choice([0, 1, 255, rng.integers(256)])
        if (verdicts := triage(Blobs.of([file]))).routes[0, 0] != DALI:
            on_host(file)
            continue
        whole, (smaller,) = through_dali(decoder, file), verdicts.cut([0], [[0, 0, 16, 16]])[0]
        assert whole is not None
        assert np.array_equal(through_dali(decoder, smaller.tobytes())[:16, :16], whole[:16, :16])
        cuts += len(smaller) < len(file)
    assert cuts > 100


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png(width, height, bits, colour, interlaced, compressed):
    header = chunk(b"IHDR", width.to_bytes(4) + height.to_bytes(4) + bytes([bits, colour, 0, 0, interlaced]))
    palette = chunk(b"PLTE", bytes(range(256)) * 3) * (colour == 3)
    pieces = (chunk(b"IDAT", compressed[at : at + 100]) for at in range(0, len(compressed), 100))
    return b"\x89PNG\r\n\x1a\n" + header + palette + b"".join(pieces) + chunk(b"IEND", b"")


def png_rows(rng, width, height, pixel_bits, interlaced):
    """Unfiltered rows of noise, or of zeros."""
    adam7 = np.tile(
        [
            [int(n) for n in row]
            for row in ("16462646", "7" * 8, "56" * 4, "7" * 8, "3646" * 2, "7" * 8, "56" * 4, "7" * 8)
        ],
        (4, 4),
    )[:height, :width]
    counts = [count for n in range(1, 8) for count in (adam7 == n).sum(1) if count] if interlaced else [width] * height
    fill = rng.bytes if rng.random() < 0.8 else bytes
    return [b"\0" + fill((int(count) * pixel_bits + 7) // 8) for count in counts]


def test_a_png_is_accepted_only_with_all_its_rows():
    rng, decoder, routes = np.random.default_rng(SEED), Decoder(CPU, 1), Counter()
    kinds = [(1, 0, 1), (4, 0, 1), (8, 0, 1), (16, 0, 1), (8, 2, 3), (16, 2, 3), (8, 3, 1), (8, 4, 2), (16, 6, 4)]
    for _ in range(300 * FACTOR):
        (bits, colour, channels), interlaced = kinds[rng.integers(len(kinds))], rng.integers(2)
        width, height = rng.integers(1, 30, 2).tolist()
        rows = png_rows(rng, width, height, bits * channels, interlaced)
        raw, stream = b"".join(rows), zlib.compress(b"".join(rows))
        at = rng.integers(len(stream))
        streams = [
            stream,
            zlib.compress(b"".join(rows[: rng.integers(len(rows))])),
            zlib.compress(raw[: rng.integers(len(raw))]),
            stream[:at],
            stream[:at] + bytes([stream[at] ^ 1 << rng.integers(8)]) + stream[at + 1 :],
        ]
        files = [png(width, height, bits, colour, interlaced, each) for each in streams]
        at = rng.integers(len(files[0]) - 12)
        files.append(files[0][:at] + bytes([files[0][at] ^ 1 << rng.integers(8)]) + files[0][at + 1 :])
        assert cv2.imdecode(np.frombuffer(files[0], np.uint8), cv2.IMREAD_COLOR) is not None
        results = []
        for file, route in zip(files, triage(Blobs.of(files)).routes[:, 0]):
            results.append(through_dali(decoder, file) if route == DALI else on_host(file))
            routes[route == DALI] += 1
        assert results[0] is not None and results[1] is None and results[2] is None and results[5] is None
        for result in results[3:5]:  # a flipped bit may be padding
            assert result is None or np.array_equal(result, results[0])
    assert min(routes[True], routes[False]) > 40
