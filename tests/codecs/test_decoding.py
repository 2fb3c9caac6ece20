"""Whole jobs with nothing done to the pixels, so that what comes out is what was decoded."""

import io
import json
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from helpers import OLD_PILLOW, decoded, difference, encoded, picture, read_samples, write_tree
from PIL import Image

import augpipe

PIXELS = picture(0, 40, 56)
IMAGE = Image.fromarray(PIXELS)
GREY = np.asarray(IMAGE.convert("L").convert("RGB"))
JPEG = encoded(picture(1, 200, 300), quality=95)
PLAIN = {"policy": "none", "copies": 1, "crop": "none", "format": "png", "max_rejects": 1000}


def through(tmp_path, source, device, **options):
    augpipe.materialize(source, tmp_path / "out", device=device, **PLAIN | options)
    rejects = map(json.loads, (tmp_path / "out/rejects.jsonl").read_text().splitlines())
    samples = {sample["source"]: sample["pixels"] for sample in read_samples(tmp_path / "out")}
    return samples, {reject["source"]: reject["reason"] for reject in rejects}


def turned(orientation, format, mode="RGB"):
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(IMAGE.convert(mode).transpose(undo), format, exif=exif, quality=98)


def test_every_kind_of_file_gives_its_true_pixels(tmp_path, device):
    alpha = np.tile(np.linspace(0, 255, 56).astype(np.uint8), (40, 1))
    faded = PIXELS * (alpha[..., None] / 255) + (255 - alpha[..., None])
    other = Image.fromarray(picture(9, 40, 56))
    cases = {
        **{
            f"turned{n}.{ext}": (turned(n, format), PIXELS)
            for n in range(2, 9)
            for ext, format in [("jpg", "JPEG"), ("png", "PNG"), ("webp", "WEBP"), ("tif", "TIFF"), ("avif", "AVIF")]
        },
        "turned grey.jpg": (turned(6, "JPEG", "L"), GREY),
        "baseline.jpg": (encoded(IMAGE, quality=98), PIXELS),
        "progressive.jpg": (encoded(IMAGE, quality=98, progressive=True), PIXELS),
        "trailing.jpg": (encoded(IMAGE, quality=98) + b"video", PIXELS),
        "padded.jpg": (encoded(IMAGE, quality=98)[:-2] + bytes(3000) + b"\xff\xd9", PIXELS),
        "rgb.jpg": (encoded(IMAGE, quality=98, keep_rgb=True), PIXELS),
        "cmyk.jpg": (encoded(IMAGE.convert("CMYK"), quality=98), PIXELS),
        "grey.jpg": (encoded(IMAGE.convert("L"), quality=98), GREY),
        "grey.png": (encoded(IMAGE.convert("L"), "PNG"), GREY),
        "a png.JPEG": (encoded(IMAGE, "PNG"), PIXELS),
        "palette.png": (encoded(IMAGE.quantize(), "PNG"), IMAGE.quantize().convert("RGB")),
        "16 bits.png": (encoded(GREY[..., 0].astype(np.uint16) * 257, "PNG"), GREY),
        "16 bits.tif": (encoded(GREY[..., 0].astype(np.uint16) * 257, "TIFF"), GREY),
        "48 bits.png": (cv2.imencode(".png", PIXELS[..., ::-1].astype(np.uint16) * 257)[1].tobytes(), PIXELS),
        "alpha.png": (encoded(np.dstack([PIXELS, alpha]), "PNG"), faded),
        "moving.gif": (
            encoded(IMAGE.quantize(), "GIF", save_all=True, append_images=[other]),
            IMAGE.quantize().convert("RGB"),
        ),
        "moving.webp": (encoded(IMAGE, "WEBP", lossless=True, save_all=True, append_images=[other]), PIXELS),
        "a.bmp": (encoded(IMAGE, "BMP"), PIXELS),
        "a.ppm": (encoded(IMAGE, "PPM"), PIXELS),
    }
    samples, rejects = through(
        tmp_path, write_tree(tmp_path / "in", {name: case[0] for name, case in cases.items()}), device
    )
    assert rejects == {}
    assert {name: gap for name, case in cases.items() if (gap := difference(samples[name], case[1]).mean()) > 4} == {}


def png_chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png_of(width, height, compressed):
    header = png_chunk(b"IHDR", width.to_bytes(4) + height.to_bytes(4) + bytes([8, 2, 0, 0, 0]))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", compressed) + png_chunk(b"IEND", b"")


def test_damaged_files_are_rejected_by_name_and_cost_only_themselves(tmp_path, device):
    half, png, progressive = len(JPEG) // 2, encoded(IMAGE, "PNG"), encoded(decoded(JPEG), progressive=True)
    bad = {
        "empty.jpg": b"",
        "page.jpg": b"<html>404 Not Found</html>",
        "cut.jpg": JPEG[:half],
        "cut and closed.jpg": JPEG[:half] + b"\xff\xd9",
        "piece missing.jpg": JPEG[:half] + JPEG[half + 4096 :],
        "zeroed tail.jpg": JPEG[:half] + bytes(len(JPEG) - half),
        "cut progressive.jpg": progressive[: len(progressive) // 2] + b"\xff\xd9",
        "cut.png": png[:-200],
        "flipped.png": png[:500] + bytes([png[500] ^ 1]) + png[501:],
        "refused by DALI.png": png_of(20, 20, b"these are not deflate's bytes"),
        "enormous.png": png_of(60_000, 60_000, zlib.compress(bytes(100))),
        "half the rows.png": png_of(20, 20, zlib.compress((b"\0" + b"\x80" * 60) * 10)),
        "cut.webp": encoded(IMAGE, "WEBP")[:-50],
        "phone.heic": b"\0\0\0\x18ftypheic" + bytes(100),
    }
    good = {f"good{n}.jpg": JPEG for n in range(6)}
    samples, rejects = through(tmp_path, write_tree(tmp_path / "in", bad | good), device, size=(200, 300), shards=1)
    assert rejects.keys() == bad.keys() and "limit" in rejects["enormous.png"]
    assert "HEIC" in rejects["phone.heic"] and "convert" in rejects["phone.heic"]
    assert all(difference(samples[name], decoded(JPEG)).max() <= (device == "gpu") for name in good)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_a_crop_is_the_same_from_a_cut_jpeg_as_from_all_its_pixels(tmp_path, device, subsampling):
    files = [encoded(picture(n, 90 + 7 * n, 200 - 5 * n), subsampling=subsampling, optimize=n % 2) for n in range(20)]
    results = []
    for name, content in ("jpeg", files), ("png", [encoded(decoded(file), "PNG") for file in files]):
        source = write_tree(tmp_path / name / "in", {f"{n}.jpg": file for n, file in enumerate(content)})
        results.append(through(tmp_path / name, source, device, size=48, crop="random")[0])
    assert len(results[0]) == 20
    assert max(difference(results[0][name], results[1][name]).max() for name in results[1]) <= (device == "gpu")


def test_grey_stays_grey(tmp_path):
    source = write_tree(tmp_path / "in", {"a.png": encoded(IMAGE.convert("L"), "PNG")})
    through(tmp_path, source, "cpu", grey=True)
    stored = Image.open(io.BytesIO(read_samples(tmp_path / "out")[0]["png"]))
    assert stored.mode == "L" and np.array_equal(stored, GREY[..., 0])
    assert np.array_equal(next(augpipe.stream(tmp_path / "out"))[0], GREY[None, ..., :1])


def test_huge_photos_keep_their_detail_in_little_memory(tmp_path):
    huge = Image.fromarray(picture(3, 600, 800)).resize((8200, 6150))
    source = write_tree(tmp_path / "in", dict.fromkeys([f"{n}.jpg" for n in range(12)], encoded(huge)))
    script = """
import augpipe
options = dict(size=224, copies=2, pairing=0.5, shards=1, policy="none", format="png", device="cpu", workers=2)
augpipe.materialize("in", "out", **options)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak = subprocess.run([sys.executable, "-c", script], cwd=source.parent, capture_output=True, check=True).stdout
    assert int(peak) < 1 << 20  # KiB; all twelve at full size would take 1.8 GB
    for sample in read_samples(tmp_path / "out", "train-*.tar")[:3]:
        left, top, width, height = sample["crop"]
        expected = huge.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
        assert difference(sample["pixels"], expected).mean() < 1


def test_the_odd_files_get_their_stated_verdicts(tmp_path, data, device):
    samples, rejects = through(tmp_path, data / "odd-files/images", device, size=32)
    assert rejects.keys() == {"zero.jpg", "html.jpg", "trunc.png", "trunc50.jpg", "trunc_prog50.jpg", "no_eoi.jpg"}
    for name in "prog.jpg", "cmyk.jpg", "keeprgb.jpg", "png_named.jpg", "trailing.jpg":
        assert difference(samples[name], samples["base444.jpg"]).mean() < 8, name


def test_public_format_files_agree_with_opencv(tmp_path, data, device):
    root = data / "public-formats"
    samples, rejects = through(tmp_path, root, device, size=32, background="black", exclude="/webdataset")
    assert rejects.keys() == {"mozjpeg/testorig12.jpg", *["pngsuite/tbbn0g04.png"] * OLD_PILLOW}
    gaps = {}
    for name, pixels in samples.items():
        expected, raw = cv2.imread(root / name, cv2.IMREAD_COLOR_RGB), cv2.imread(root / name, cv2.IMREAD_UNCHANGED)
        if expected is None or name.endswith("Kiara_limited_progressive_four_components.jpg"):  # it has a profile
            continue
        if name.endswith("hopper_orientation_6.webp"):  # OpenCV misses this EXIF, and the next files' clear grey
            expected = np.rot90(expected, -1)
        if name.endswith(("tbwn0g16.png", "tbbn0g04.png")):
            expected[raw == np.iinfo(raw.dtype).max] = 0
        if raw.ndim == 3 and raw.shape[2] == 4 and name.endswith((".png", ".webp")):
            expected = np.rint(expected * (raw[..., 3:] / np.iinfo(raw.dtype).max)).astype(np.uint8)
        gaps[name] = difference(pixels, Image.fromarray(expected).resize((32, 32), Image.Resampling.BILINEAR)).mean()
    assert len(gaps) > 190
    assert {name: gap for name, gap in gaps.items() if gap > 2} == {}
