"""Test images, and reading outputs without augpipe's own code."""

import colorsys
import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import PIL
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

ROOT = Path(__file__).parents[1]
CLASSES = ["ant", "bee", "cat"]
OLD_PILLOW = PIL.__version__.startswith(("12.", "13.0"))  # which misreads a few kinds of file
AUGPIPE = [sys.executable, "-m", "augpipe"]


def picture(seed, height=48, width=64):
    """Smooth with some grain, as photographs are."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 236, (5, 6, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.normal(0, 3, smooth.shape), 0, 255).astype(np.uint8)


def encoded(pixels, format="JPEG", **settings):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(data := io.BytesIO(), format, **settings)
    return data.getvalue()


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def class_folders(root, count, classes=CLASSES):
    names = (f"{classes[n % len(classes)]}/{n:04d}.jpg" for n in range(count))
    return write_tree(
        root, {name: encoded(picture(n, 60 + n % 23, 70 + n % 31), quality=92) for n, name in enumerate(names)}
    )


def numbered_arrays(path, count, classes=5, side=8):
    """Flat images whose colour is their number, which `numbers_in` reads back."""
    numbers = np.arange(count)
    colours = np.column_stack([numbers % 256, numbers // 256, np.zeros(count)]).astype(np.uint8)
    np.savez(path, images=np.broadcast_to(colours[:, None, None], (count, side, side, 3)), labels=numbers % classes)
    return path


def numbers_in(images):
    corner = np.asarray(images)[:, 0, 0].astype(int)
    return (corner[:, 0] + 256 * corner[:, 1]).tolist()


def tar_bytes(files, mode="w", format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode, format=format) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            info.size = len(content := content.encode() if isinstance(content, str) else content)
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def read_samples(out, pattern="*.tar"):
    """Through tarfile: each sample's JSON, with its key, shard, pixels and other members."""
    samples = {}
    for shard in sorted(Path(out).glob(pattern)):
        with tarfile.open(shard) as archive:
            for member in archive:
                key, extension = member.name.split(".")
                sample = samples.setdefault(key, {"key": key, "shard": shard.name})
                sample[extension] = data = archive.extractfile(member).read()
                if extension == "json":
                    sample |= json.loads(data)
                elif extension in ("jpg", "png"):
                    sample["pixels"] = decoded(data)
    return list(samples.values())


def fingerprint(out):
    """Every file that readers see."""
    files = (path for path in Path(out).rglob("*") if path.is_file() and ".augpipe" not in path.parts)
    return {str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def cli(*args, status=0, **settings):
    done = subprocess.run([*AUGPIPE, *map(str, args)], capture_output=True, text=True, timeout=600, **settings)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def as_flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def pillow_op(image, op, value, place=(0.5, 0.5), partner=None, fill=(0, 0, 0)):
    """The definition of each op but GaussianNoise: Pillow's, or else SciPy's, colorsys's or a formula."""
    w, h = image.size
    affine = {
        "ShearX": lambda: (1, value, 0, 0, 1, 0),
        "ShearY": lambda: (1, 0, 0, value, 1, 0),
        "TranslateX": lambda: (1, 0, value * w, 0, 1, 0),
        "TranslateY": lambda: (1, 0, 0, 0, 1, value * h),
        "TranslateXAbs": lambda: (1, 0, value, 0, 1, 0),
        "TranslateYAbs": lambda: (1, 0, 0, 0, 1, value),
    }
    if op in affine:
        return image.transform(image.size, Image.Transform.AFFINE, affine[op](), fillcolor=fill)
    if hasattr(ImageEnhance, op):
        return getattr(ImageEnhance, op)(image).enhance(value)
    if op.startswith("Cutout"):
        side, image = value * w if op == "Cutout" else value, image.copy()
        left, top = int(max(0, place[0] * w - side / 2)), int(max(0, place[1] * h - side / 2))
        if side or op == "CutoutAbs":
            ImageDraw.Draw(image).rectangle((left, top, min(w, left + side), min(h, top + side)), (125, 123, 114))
        return image
    simple = {
        "Rotate": lambda: image.rotate(value, fillcolor=fill),
        "Rotate90": lambda: image.rotate(90 * int(value), fillcolor=fill),
        "HorizontalFlip": lambda: ImageOps.mirror(image),
        "VerticalFlip": lambda: ImageOps.flip(image),
        "Solarize": lambda: ImageOps.solarize(image, value),
        "SolarizeAdd": lambda: image.point(lambda level: level + int(value) * (level < 128)),
        "Posterize": lambda: ImageOps.posterize(image, int(value)) if value >= 1 else Image.new("RGB", (w, h)),
        "Gamma": lambda: image.point(lambda level: round(255 * (level / 255) ** value)),
        "Hue": lambda: _turn_hue(image, value),
        "GaussianBlur": lambda: _blur(image, value),
        "SamplePairing": lambda: Image.blend(image, partner, value),
    }
    return simple[op]() if op in simple else getattr(ImageOps, op.lower())(image)


def _turn_hue(image, turns):
    colours, places = np.unique(np.asarray(image).reshape(-1, 3), axis=0, return_inverse=True)
    hsv = (colorsys.rgb_to_hsv(*colour) for colour in colours.tolist())
    turned = np.rint([colorsys.hsv_to_rgb((hue + turns) % 1, *rest) for hue, *rest in hsv]).astype(np.uint8)
    return Image.fromarray(turned[places].reshape(image.height, image.width, 3))


def _blur(image, sigma):
    from scipy.ndimage import gaussian_filter

    return Image.fromarray(
        np.rint(gaussian_filter(np.asarray(image, float), (sigma, sigma, 0), mode="nearest")).astype(np.uint8)
    )


def replay(image, ops):
    """Apply the `ops` text of a sample's JSON with Pillow."""
    for op, value in re.findall(r"(\w+)(?:\(([^)]+)\))?", ops):
        image = pillow_op(image, op, float(value or 0))
    return image


def difference(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, int) - np.asarray(b, int))
