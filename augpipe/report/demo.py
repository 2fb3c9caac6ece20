"""A small labelled set, drawn here, taken through the whole job."""

import colorsys
import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from augpipe.job.materialize import materialize
from augpipe.job.result import Result
from augpipe.options.keywords import JobKeywords
from augpipe.outputs import MARK, claim
from augpipe.report.preview import preview

_EACH = 24
_OVERSAMPLING = 3
_TURN = np.linspace(0, 2 * np.pi, 120, endpoint=False)

# Each class's outline, as x + iy.
_OUTLINES = {
    "flower": (0.72 + 0.28 * np.cos(6 * _TURN)) * np.exp(1j * _TURN),
    "heart": np.sin(_TURN) ** 3
    - 1j * (0.8 * np.cos(_TURN) - 0.32 * np.cos(2 * _TURN) - 0.12 * np.cos(3 * _TURN) + 0.1),
    "house": np.array([-0.7 + 0.8j, 0.7 + 0.8j, 0.7, 1, -0.9j, -1, -0.7]),
    "star": np.tile([1, 0.42], 5) * np.exp(1j * (_TURN[::12] - np.pi / 2)),
}


def demo(folder: str | os.PathLike[str], device: str = "auto") -> Result:
    """Writes `folder`/images, `folder`/shards and `folder`/preview.png."""
    root, rng = Path(folder).expanduser(), np.random.default_rng(0)
    sheet = claim(root / "preview.png")
    for name, outline in _OUTLINES.items():
        for number in range(_EACH):
            _scene(outline, rng).save(data := io.BytesIO(), "JPEG", quality=92, comment=MARK)
            claim(root / "images" / name / f"{number:02d}.jpg").write_bytes(data.getvalue())
    options: JobKeywords = {"copies": 8, "pairing": 0.25, "size": 128, "crop": "center", "device": device}
    options["policy"] = "augpipe-photos"  # the default is too gentle to show much
    result = materialize(root / "images", root / "shards", **options | {"world_size": 1})
    preview(root / "images", sheet, rows=4, columns=6, **options)
    return result


def _scene(outline: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """The shape in front of a sky and hills."""
    width, height = (int(side) * _OVERSAMPLING for side in rng.integers((160, 140), (210, 170)))

    def colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
        return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue % 1, saturation, value))

    sky = np.linspace(colour(rng.normal(0.58, 0.04), 0.65, 0.85), colour(rng.normal(0.1, 0.04), 0.25, 1), height)
    image = Image.fromarray(sky.astype(np.uint8)[:, None]).resize((width, height))
    pen, xs = ImageDraw.Draw(image), np.linspace(0, width, 60)
    for level, shade in (0.62, 0.7), (0.78, 0.5):
        ridge = height * (level + 0.06 * np.sin(xs / width * rng.uniform(3, 8) + rng.uniform(0, 6)))
        pen.polygon([*zip(xs, ridge), (width, height), (0, height)], colour(rng.normal(0.3, 0.04), 0.55, shade))
    centre = complex(width * rng.uniform(0.44, 0.56), height * rng.uniform(0.44, 0.54))
    points, hue = (
        outline * height * rng.uniform(0.26, 0.34) * np.exp(1j * rng.normal(0, 0.15)),
        rng.uniform(0.75, 1.15),
    )
    for scale, tint in (1.08, (0.9, 0.35)), (1, (0.85, 0.95)), (0.55, (0.45, 1)):
        pen.polygon([(point.real, point.imag) for point in centre + scale * points], colour(hue, *tint))
    return image.reduce(_OVERSAMPLING)
