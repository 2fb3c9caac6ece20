"""The fastest script that we know for a job's work without augpipe: libjpeg-turbo, OpenCV and a process a core.

    python peer_opencv.py SOURCE POLICY.json COPIES OUT

SOURCE is class folders, which become 224 px JPEGs, or an .npz of square images, which become PNGs.
POLICY is in the official Fast AutoAugment form. It does less than augpipe: it checks no file, antialiases only by
halving, converts no colour profile, records no checksum, and neither shuffles nor resumes.
"""

import json
import math
import os
import random
import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

SIDE = 224
LEVELS = np.arange(256, dtype=np.uint8)
SMOOTH = np.float32([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
CENTRE = np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
GREY = np.float32([[0.299, 0.587, 0.114]] * 3)
HEADER = bytes(100) + b"0000644\0" + b"0000000\0" * 2 + bytes(12) + b"00000000000\0" + b" " * 8 + b"0"
HEADER = (HEADER.ljust(257, b"\0") + b"ustar\x0000").ljust(512, b"\0")
HEADER_SUM = sum(HEADER)


def warp(image, matrix):
    return cv2.warpAffine(image, np.float32(matrix), image.shape[:2], flags=cv2.INTER_NEAREST)


def either_way(level, most):
    return (2 * level - 1) * most * random.choice((-1, 1))


def factor(level):
    return 0.1 + 1.8 * level


def each_channel(image, function):
    return cv2.merge([function(channel) for channel in cv2.split(image)])


def contrast(image, level):
    grey = sum(cv2.mean(image)) / 3 * (1 - factor(level))
    return cv2.LUT(image, np.clip(LEVELS * factor(level) + grey, 0, 255).astype(np.uint8))


def cutout(image, level):
    side, top, left = int(0.2 * level * len(image)), random.randrange(len(image)), random.randrange(len(image))
    image[top : top + side, left : left + side] = 125, 123, 114
    return image


OPS = {
    "ShearX": lambda x, level: warp(x, [[1, either_way(level, 0.3), 0], [0, 1, 0]]),
    "ShearY": lambda x, level: warp(x, [[1, 0, 0], [either_way(level, 0.3), 1, 0]]),
    "TranslateX": lambda x, level: warp(x, [[1, 0, either_way(level, 0.45 * len(x))], [0, 1, 0]]),
    "TranslateY": lambda x, level: warp(x, [[1, 0, 0], [0, 1, either_way(level, 0.45 * len(x))]]),
    "Rotate": lambda x, level: warp(x, cv2.getRotationMatrix2D((len(x) / 2,) * 2, either_way(level, 30), 1)),
    "AutoContrast": lambda x, _: each_channel(x, lambda plane: cv2.normalize(plane, None, 0, 255, cv2.NORM_MINMAX)),
    "Equalize": lambda x, _: each_channel(x, cv2.equalizeHist),
    "Invert": lambda x, _: cv2.bitwise_not(x),
    "Solarize": lambda x, level: cv2.LUT(x, np.where(256 * level > LEVELS, LEVELS, ~LEVELS)),
    "Posterize": lambda x, level: x & np.uint8(255 << (4 - int(4 * level)) & 255),
    "Contrast": contrast,
    "Color": lambda x, level: cv2.transform(
        x, np.eye(3, dtype=np.float32) * factor(level) + GREY * (1 - factor(level))
    ),
    "Brightness": lambda x, level: cv2.convertScaleAbs(x, alpha=factor(level)),
    "Sharpness": lambda x, level: cv2.filter2D(x, -1, CENTRE * factor(level) + SMOOTH * (1 - factor(level))),
    "Cutout": cutout,
}


def random_box(height, width):
    for _ in range(10):
        area, aspect = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if h <= height and w <= width:
            return random.randint(0, height - h), random.randint(0, width - w), h, w
    return 0, 0, height, width


def views(data, copies):
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    boxes = [random_box(height, width) for _ in range(copies)]
    halvings = min(3, max(0, (min(min(box[2:]) for box in boxes) // SIDE).bit_length() - 1))
    smallest = {"min_height": -(-height >> halvings), "min_width": -(-width >> halvings)}
    image = simplejpeg.decode_jpeg(data, strict=False, **smallest)
    for box in boxes:
        top, left, h, w = (side >> halvings for side in box)
        view = image[top : top + h, left : left + w]
        while min(view.shape[:2]) >= 2 * SIDE:
            view = cv2.pyrDown(view)
        yield cv2.resize(view, (SIDE, SIDE))


def member(name, data):
    """With a header made by hand, since tarfile's takes as long as an op."""
    size = b"%011o" % len(data)
    checksum = b"%06o\0 " % (HEADER_SUM + sum(name) + sum(size))
    return name, HEADER[len(name) : 124], size, HEADER[135:148], checksum, HEADER[156:], data, bytes(-len(data) % 512)


def write_shard(path, items, policy, copies):
    """Items are (a path or pixels, a label)."""
    cv2.setNumThreads(0)
    with open(path, "wb", 1 << 20) as shard:
        for number, (source, label) in enumerate(items):
            is_photo = isinstance(source, str)
            record = json.dumps({"source": source if is_photo else number}).encode()
            crops = views(Path(source).read_bytes(), copies) if is_photo else (source.copy() for _ in range(copies))
            for copy, view in enumerate(crops):
                for op, probability, level in random.choice(policy):
                    if random.random() < probability:
                        view = OPS[op](view, level)
                if is_photo:
                    image = b"jpg", simplejpeg.encode_jpeg(view, 90, "RGB", "420", True)
                else:
                    image = b"png", cv2.imencode(".png", view)[1].tobytes()
                for extension, data in image, (b"cls", b"%d" % label), (b"json", record):
                    shard.writelines(member(b"%d_%d.%s" % (number, copy, extension), data))
            if number % max(1, 200 // copies) == 0:  # writing goes faster into pages that are used again
                os.posix_fadvise(shard.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        shard.write(bytes(1024))
        shard.flush()
        os.fsync(shard.fileno())


if __name__ == "__main__":
    source, policy, copies, out = sys.argv[1:]
    if source.endswith(".npz"):
        arrays = np.load(source)
        items = list(zip(arrays["images"][..., ::-1], arrays["labels"].tolist()))  # OpenCV writes from BGR
    else:
        folders = sorted(Path(source).iterdir())
        items = [(entry.path, label) for label, folder in enumerate(folders) for entry in os.scandir(folder)]
    policy, processes = json.loads(Path(policy).read_text()), len(os.sched_getaffinity(0))
    os.mkdir(out)
    with Pool(processes) as pool:
        pool.starmap(
            write_shard, [(f"{out}/{n}.tar", items[n::processes], policy, int(copies)) for n in range(processes)]
        )
