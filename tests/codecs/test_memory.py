"""Large sources in little memory, with the same pixels."""

import os
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import decoded, encoded, picture, write_tree
from PIL import Image

from augpipe.codecs import host_decode
from augpipe.codecs.large import run_bounded
from augpipe.concurrency import StageClock, ThreadPool
from augpipe.kernels.devices import CPU
from augpipe.policy import Policy
from augpipe.policy.randomness import key
from augpipe.render.cropping import Cropper
from augpipe.render.pictures import decoded_bytes, make_pictures, read_files
from augpipe.render.recipe import Recipe
from augpipe.sources.dataset import ReadOptions, temporary_dataset

RECIPE = Recipe(Policy.load(None), (32, 32), "random")


def test_camera_photos_stream_in_under_a_gigabyte_whatever_the_batch_and_threads(tmp_path):
    write_tree(
        tmp_path, {"in/a/0.jpg": encoded(Image.fromarray(picture(0, 750, 1000)).resize((4000, 3000)), quality=92)}
    )
    for n in range(1, 112):
        os.link(tmp_path / "in/a/0.jpg", tmp_path / f"in/a/{n}.jpg")
    script = """
import augpipe
for options in dict(threads=1, batch_size=112), dict(threads=56, batch_size=2):
    batches = augpipe.stream("in", policy="none", size=224, device="cpu", **options)
    assert sum(len(labels) for _, labels in batches) == 112
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    environment = os.environ | {"MALLOC_ARENA_MAX": "512"}  # as on a host with many cores
    peak = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, check=True
    )
    assert int(peak.stdout) * 1024 < 10**9  # their shrunk pixels alone take that


def test_large_decodes_take_turns_and_small_ones_do_not_wait():
    inside, release = threading.Semaphore(0), threading.Event()

    def work():
        inside.release()
        release.wait()

    with ThreadPoolExecutor(2) as pool:
        try:
            for _ in range(2):
                pool.submit(run_bounded, 200 << 20, work)
            assert inside.acquire(timeout=60) and run_bounded(1000, lambda: "done") == "done"
            assert not inside.acquire(timeout=0.1)
        finally:
            release.set()
    assert inside.acquire(blocking=False)


def test_headers_tell_how_large_the_pixels_will_be(tmp_path):
    small, large = Image.fromarray(picture(0)), Image.fromarray(picture(0)).resize((2700, 2001))
    files = {f"a/small.{kind}": encoded(small, kind) for kind in ("jpeg", "png", "ppm", "webp")}
    files |= {"a/alpha.png": encoded(small.convert("RGBA"), "PNG"), "a/large.jpg": encoded(large)}
    files |= {"a/large.bmp": encoded(large, "BMP"), "a/page.jpg": b"<html>"}
    with temporary_dataset(write_tree(tmp_path, files), ReadOptions()) as dataset:
        read = read_files(dataset.train, np.arange(len(files)), StageClock())
    pictures = make_pictures(read, RECIPE, (), StageClock())
    for n, size, for_dali in zip(range(len(pictures.shapes)), *decoded_bytes(read, RECIPE), strict=True):
        if n in pictures.rejects:
            assert size == 0
        else:
            assert for_dali == (n not in pictures.pixels)
            assert size == (3 * pictures.shapes[n].prod() if for_dali else pictures.pixels[n].size) < 5_000_000


def test_pieces_and_helper_threads_change_no_crop(tmp_path):
    kinds = ["JPEG", "JPEG", "PNG", "BMP", "PPM"]
    files = {
        f"a/{n:02}.jpg": encoded(picture(n, 60 + n, 90), kinds[n % 5])[: 300 if n % 7 == 3 else None] for n in range(23)
    }
    samples, sources = np.arange(23), np.repeat(np.arange(23), 2)
    with temporary_dataset(write_tree(tmp_path, files), ReadOptions()) as dataset:
        whole, *others = (
            Cropper(dataset.train, RECIPE, CPU, 23, ThreadPool(threads), StageClock()).crop(
                samples, sources, key(0, np.arange(46)), budget
            )
            for threads, budget in [(1, 1 << 30), (3, 1 << 30), (4, 100_000), (2, 1)]
        )
    assert sorted(whole.rejects) == [3, 10, 17] and len(whole.rows) == 40
    assert whole.checksums.tolist() == [zlib.crc32(file) for file in files.values()]
    for other in others:
        assert np.array_equal(other.images.data, whole.images.data) and np.array_equal(other.rows, whole.rows)
        assert other.rejects == whole.rejects and np.array_equal(other.checksums, whole.checksums)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "BMP", "PPM", "JPEG2000"])
def test_large_files_are_read_in_place(kind):
    settings = {"compression": "tiff_lzw"} if kind == "TIFF" else {}
    file = encoded(picture(0), kind, **settings)
    padding = (300_000).to_bytes(4) + b"free" + bytes(299_992)
    pixels, _ = host_decode.decode(np.frombuffer(bytearray(file + padding), np.uint8), (0, 0, 0), lambda _: 1)
    assert np.array_equal(pixels, decoded(file))
