"""Images that are not three bands of 8 bits: deep ones and their window, TIFF's many kinds, transparent colours."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import OLD_PILLOW, difference, encoded, picture, read_samples, write_tree

import augpipe
from augpipe.codecs import host_decode
from augpipe.codecs.opening import BadImageError
from augpipe.errors import AugpipeError, UsageError
from augpipe.render.survey import survey
from augpipe.sources.dataset import ReadOptions, temporary_dataset

RAMP = np.linspace(0, 1, 40 * 50).reshape(40, 50)
COLOURS = np.dstack([RAMP, RAMP[::-1], RAMP[:, ::-1]])


def tiff(levels, photometric=1, extra=(), order="<", deflate=False, planar=False):
    """Written here, since Pillow can write few of these kinds."""
    levels = np.atleast_3d(levels)
    (height, width, bands), stored = levels.shape, levels.astype(levels.dtype.newbyteorder(order))
    strips = [plane.tobytes() for plane in (np.moveaxis(stored, 2, 0) if planar else [stored])]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    sizes, body = [len(strip) for strip in strips], b"".join(strips)
    tags = {
        256: [width],
        257: [height],
        258: [8 * levels.itemsize] * bands,
        259: [8 if deflate else 1],
        262: [photometric],
        273: np.cumsum([8, *sizes[:-1]]).tolist(),
        277: [bands],
        278: [height],
        279: sizes,
        284: [1 + planar],
        338: extra,
        339: ["uif".index(levels.dtype.kind) + 1] * bands,
    }
    entries = []
    for tag, values in tags.items():
        if values:
            entries.append(struct.pack(f"{order}HHII", tag, 4, len(values), 8 + len(body) if values[1:] else values[0]))
            body += struct.pack(f"{order}{len(values)}I", *values)
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def png(levels, bits, colour, transparent=()):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    digits = (levels.reshape(len(levels), -1, 1).astype(int) >> np.arange(bits)[::-1] & 1).reshape(len(levels), -1)
    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", levels.shape[1], len(levels), bits, colour, 0, 0, 0)),
        chunk(b"tRNS", np.array(transparent, ">u2").tobytes()) * bool(transparent),
        chunk(b"IDAT", zlib.compress(np.pad(np.packbits(digits, 1), ((0, 0), (1, 0))).tobytes())),
        chunk(b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def between(low, high, kind="u2", shares=RAMP):
    levels = low + shares * (high - low)
    return (levels if "f" in kind else np.rint(levels)).astype(kind)


def pixels_of(file, levels=None):
    return host_decode.decode(np.frombuffer(bytearray(file), np.uint8), (0, 255, 0), lambda _: 1, levels)[0]


def surveyed(tmp_path, files, levels=None):
    files = files if isinstance(files, dict) else {f"{n}.png": file for n, file in enumerate(files)}
    with temporary_dataset(write_tree(tmp_path / "in/a", files).parent, ReadOptions()) as dataset:
        return survey(dataset.train, levels)


TWELVE, TWELVE_RGB = between(0, 4095), between(0, 4095, shares=COLOURS)
OPAQUE = np.full_like(TWELVE, 65535)
DEEP = {
    "12 bits in a PNG": (encoded(TWELVE, "PNG"), (0, 4095), RAMP),
    "12 bits in a TIFF": (encoded(TWELVE, "TIFF"), (0, 4095), RAMP),
    "12 bits in a PGM": (b"P5 50 40 65535\n" + TWELVE.astype(">u2").tobytes(), (0, 4095), RAMP),
    "12 bits and alpha": (png(np.dstack([TWELVE, OPAQUE]), 16, 4), (0, 4095), RAMP),
    "RGB PNG": (png(TWELVE_RGB, 16, 2), (0, 4095), COLOURS),
    "RGBA PNG": (png(np.dstack([TWELVE_RGB, OPAQUE]), 16, 6), (0, 4095), COLOURS),
    "RGB PPM": (b"P6 50 40 65535\n" + TWELVE_RGB.astype(">u2").tobytes(), (0, 4095), COLOURS),
    "RGB TIFF": (tiff(TWELVE_RGB, 2), (0, 4095), COLOURS),
    "RGB TIFF, big-endian, deflated": (tiff(TWELVE_RGB, 2, order=">", deflate=True), (0, 4095), COLOURS),
    "RGB TIFF by OpenCV": (cv2.imencode(".tif", TWELVE_RGB[..., ::-1])[1].tobytes(), (0, 4095), COLOURS),
    "RGB TIFF in planes": (tiff(TWELVE_RGB, 2, planar=True), (0, 4095), COLOURS),
    "RGB and infrared": (tiff(np.dstack([TWELVE_RGB, TWELVE]), 2), (0, 4095), COLOURS),
    "CT with an offset": (encoded(between(31744, 33792), "PNG"), (31744, 33792), RAMP),
    "signed CT": (tiff(between(-1024, 3071, "i2")), (-1024, 3071), RAMP),
    "signed CT, big-endian, deflated": (tiff(between(-1024, 3071, "i2"), order=">", deflate=True), (-1024, 3071), RAMP),
    "signed bytes": (tiff(between(-128, 127, "i1")), (-128, 127), RAMP),
    "32 bits": (tiff(between(10**9, 3 * 10**9, "u4")), (10**9, 3 * 10**9), RAMP),
    "8 bits in 32": (tiff(between(0, 255, "i4")), (0, 255), RAMP),
    "floats": (tiff(between(-2.5, 7, "f4")), (-2.5, 7), RAMP),
    "floats up to 255": (tiff(between(0, 255, "f4"), order=">"), (0, 255), RAMP),
    "floats up to 1": (tiff(between(0, 1, "f4")), None, RAMP),
    "all 16 bits": (encoded(between(0, 65535), "PNG"), None, RAMP),
    "all 16 bits, RGB": (png(between(0, 65535, shares=COLOURS), 16, 2), None, COLOURS),
    "a PGM that says 12 bits": (b"P5 50 40 4095\n" + TWELVE.astype(">u2").tobytes(), None, RAMP),
    "a PPM that says 12 bits": (b"P6 50 40 4095\n" + TWELVE_RGB.astype(">u2").tobytes(), None, COLOURS),
    "white is zero, 8 bits": (tiff(between(0, 255, "u1"), 0), None, 1 - RAMP),
    "white is zero, 16 bits": (tiff(between(0, 65535), 0), None, 1 - RAMP),
    "white is zero, 12 in 16": (tiff(TWELVE, 0, deflate=True), (0, 4095), 1 - RAMP),
    "white is zero, floats": (tiff(between(0, 1, "f4"), 0), None, 1 - RAMP),
}


def assert_asks_for_a_newer_pillow(file):
    with pytest.raises(BadImageError, match=r"install Pillow 13\.1"):
        pixels_of(file)


@pytest.mark.parametrize("kind", DEEP)
def test_each_kind_gets_its_window_and_spans_the_levels(tmp_path, kind):
    file, window, shares = DEEP[kind]
    if OLD_PILLOW and kind in ("RGB TIFF in planes", "signed CT, big-endian, deflated"):
        return assert_asks_for_a_newer_pillow(file)
    assert surveyed(tmp_path, [file] * 2) == ((40, 50), window)
    assert np.abs(pixels_of(file, window) - 255 * np.atleast_3d(shares)).max() <= 1


def test_one_window_serves_dark_and_bright_images_and_leaves_8_bits_alone(tmp_path):
    plain = picture(0)
    files = [encoded(between(100, 600), "PNG"), encoded(between(1100, 2100), "TIFF"), encoded(plain, "PNG")]
    assert surveyed(tmp_path, files) == (None, (100, 2100))
    dark, bright, kept = (pixels_of(file, (100, 2100)) for file in files)
    assert (dark.min(), dark.max(), bright.min(), bright.max()) == (0, 64, 128, 255)
    assert np.array_equal(kept, plain)


@pytest.mark.parametrize(("given", "white"), [({}, 4095), ({"levels": (0, 2000)}, 2000)])
def test_a_job_takes_every_split_through_the_training_images_window(tmp_path, given, white):
    stored = {"train/clear/0.png": TWELVE, "train/lesion/0.tif": TWELVE[::-1], "val/clear/0.png": TWELVE // 4}
    files = {name: encoded(levels, "PNG" if "png" in name else "TIFF") for name, levels in stored.items()}
    augpipe.materialize(write_tree(tmp_path / "in", files), tmp_path / "out", policy="none", copies=1, **given)
    samples = {sample["source"]: sample["pixels"] for sample in read_samples(tmp_path / "out")}
    for name, levels in stored.items():
        assert np.abs(samples[name][..., 0] - np.minimum(levels / white, 1) * 255).max() <= 0.501


def test_a_few_deep_images_are_found_among_photos_of_many_sizes(tmp_path):
    files = {f"{n:03}.jpg": encoded(picture(0, 16, 16 + n % 5)) for n in range(150)}
    assert surveyed(tmp_path, files | {"101.tif": tiff(TWELVE)}) == (None, (0, 4095))


def test_hot_pixels_and_markers_for_no_data_do_not_stretch_the_window(tmp_path):
    hot, padded, gaps = between(200, 3000), between(-1000, 1500, "i2"), between(5, 9, "f4")
    hot[7, 7:10] = 65535, 50000, 40000
    padded[10:20] = -32768
    gaps[3, :3], gaps[20:25] = (np.nan, np.inf, -np.inf), -3.4e38
    for name, levels, window in ("a", hot, (200, 3000)), ("b", padded, (-1000, 1500)), ("c", gaps, (5, 9)):
        assert surveyed(tmp_path / name, [tiff(levels)] * 3).levels == window
    assert pixels_of(tiff(gaps), (5, 9))[3, :3, 0].tolist() == [0, 255, 0]


def test_faint_8_bit_pictures_saved_as_16_stay_as_they_are(tmp_path):
    assert surveyed(tmp_path, [encoded(between(90, 140) * 257, "PNG")]).levels is None


def test_a_given_window_is_kept_and_clips(tmp_path):
    assert surveyed(tmp_path, [tiff(TWELVE)], (1000, 2000)).levels == (1000, 2000)
    expected = np.clip((TWELVE - 1000.0) * 0.255, 0, 255)
    assert np.abs(pixels_of(tiff(TWELVE), (1000, 2000))[..., 0] - expected).max() <= 0.501


def test_a_window_is_neither_ignored_nor_guessed_where_none_suits(tmp_path):
    with pytest.raises(UsageError, match="more than 8 bits"):
        surveyed(tmp_path / "a", [encoded(picture(0), "PNG")], (0, 100))
    with pytest.raises(AugpipeError, match="no one window"):
        surveyed(tmp_path / "b", [tiff(TWELVE), tiff(between(0, 1, "f4"))])


def test_a_fourth_band_is_alpha_only_if_the_file_says_so():
    colours = between(0, 255, "u1", COLOURS)
    bands = np.dstack([colours, np.zeros_like(colours[..., 0])])
    for extra in (), (0,):
        for deflate in False, True:
            assert np.array_equal(pixels_of(tiff(bands, 2, extra, deflate=deflate)), colours)
    assert (pixels_of(tiff(bands, 2, (2,))) == (0, 255, 0)).all()


THIRTEEN = np.dstack([TWELVE] * 13)
UNREAD = {
    "13 bands;": tiff(THIRTEEN, extra=(0,) * 12),
    "with 13 bands": tiff(THIRTEEN, extra=(0,) * 12, planar=True),
    "with 13 bands;": tiff(THIRTEEN, 2, (0,) * 10),
    "2 bands": tiff(np.dstack([between(0, 255, "u1")] * 2), extra=(0,)),
    "3 band.s. of 32-bit floats": tiff(COLOURS.astype("f4"), 2),
    "1 band.s. of 64-bit floats": tiff(RAMP),
    "plane for each colour": tiff(TWELVE_RGB, 2, deflate=True, planar=True),
    "HEIC .* convert": b"\0\0\0\x1cftypheix\0\0\0\0mif1heix" + bytes(99),
    "JPEG XL": b"\xff\x0a" + bytes(99),
}


@pytest.mark.parametrize("reason", UNREAD)
def test_what_is_not_read_is_named(reason):
    with pytest.raises(BadImageError, match=reason):
        pixels_of(UNREAD[reason], (0, 4095))


def test_levels_outside_the_types_range_are_not_clipped_unasked():
    with pytest.raises(BadImageError, match="--levels"):
        pixels_of(tiff(between(-5, 5, "i2")))


@pytest.mark.parametrize(("bits", "bands"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)])
def test_only_the_transparent_colour_shows_the_background(bits, bands):
    top = 2**bits - 1
    clear = [1 + top // 2] * bands
    nearly = [*clear[1:], clear[0] ^ 1]  # at 16 bits, the same in its high bytes
    levels = np.array([[clear, nearly, [0] * bands]])
    expected = np.rint(np.broadcast_to(levels, (1, 3, 3)) * 255 / top)
    expected[0, 0] = 0, 255, 0
    if OLD_PILLOW and bits in (2, 4):
        return assert_asks_for_a_newer_pillow(png(levels, bits, bands - 1, clear))
    assert difference(pixels_of(png(levels, bits, bands - 1, clear)), expected).max() == 0
