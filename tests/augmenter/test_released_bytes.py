"""A job that uses no newer option gives the samples that it gave in 0.1.0, but for the rounding of a resize."""

import hashlib
import itertools

import numpy as np
import pytest
from helpers import read_samples

import augpipe

OPS = [
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "AutoContrast",
    "Invert",
    "Equalize",
    "Solarize",
    "Posterize",
    "Contrast",
    "Color",
    "Brightness",
    "Sharpness",
    "Cutout",
    "SamplePairing",
]
EVERY_PAIR = [[[a, 0.9, n % 11 / 10], [b, 0.8, n % 7 / 6]] for n, (a, b) in enumerate(itertools.product(OPS, OPS))]

JOBS = {
    "every op": ({"policy": augpipe.Policy.from_json(EVERY_PAIR), "crop": "pad", "flip": True}, "f3d3e0ac2af56a82"),
    "pairing": ({"policy": "trivialaugment", "pairing": 0.5, "patch": 0.875}, "2386906c5a7747f6"),
    "resized": ({"policy": "trivialaugment", "size": (20, 28), "pairing": 0.5}, "09be5116347e6073"),
    "extra partners": (
        {"policy": "autoaugment-svhn", "pairing": 0.75, "partner": "next-class", "grey": True},
        "4cb74d479289df9d",
    ),
}


@pytest.mark.parametrize(("options", "digest"), JOBS.values(), ids=JOBS)
def test_samples_are_those_of_the_release(tmp_path, options, digest):
    n, y, x, channel = np.ogrid[:200, :30, :36, :3]  # by formula, so that no library has a say in them
    images = (20 + (n * 7 + y * (1 + n % 5) + x * (2 + channel) + x * y % 13) % (90 + n % 140)).astype(np.uint8)
    np.savez(tmp_path / "a.npz", images=images, labels=np.arange(200) % 25)
    augpipe.materialize(tmp_path / "a.npz", tmp_path / "out", copies=8, shards=2, device="cpu", **options)
    samples = sorted(read_samples(tmp_path / "out"), key=lambda sample: sample["key"])
    members = ("cls", "json") if "size" in options else ("png", "cls", "json")
    content = b"".join(sample["key"].encode() + b"".join(map(sample.get, members)) for sample in samples)
    assert hashlib.sha256(content).hexdigest()[:16] == digest
