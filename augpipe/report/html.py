"""Self-contained pages. A plain string is always text; only `Markup` is markup."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from PIL import Image

from augpipe.outputs import MARK

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1080px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin-top: 2.2rem }
table { border-collapse: collapse } th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; overflow-wrap: anywhere }
th { border-bottom: 1px solid #c9d0da } td.number, th.number { text-align: right; font-variant-numeric: tabular-nums }
.tiles { display: flex; flex-wrap: wrap; gap: .9rem } figure { margin: 0 }
figcaption { font-size: 12px; color: #55606f; width: 0; min-width: 100%;
  overflow-wrap: anywhere; white-space: pre-line }
img { display: block; max-width: 100% }
svg { max-width: 100%; height: auto } svg text { font-size: 11px; fill: #55606f }
.warning { background: #fff3d6; border-left: 4px solid #d98e04; padding: .6rem 1rem }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PICTURE_SIDE = 128


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """In attribute names, a trailing underscore is dropped and any other becomes a hyphen."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    inside = "".join(child if isinstance(child, Markup) else escape(str(child)) for child in children)
    return Markup(f"<{name}{listed}>" + ("" if name in ("img", "meta") else f"{inside}</{name}>"))


def page(title: str, *body: Markup) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content=MARK),
        tag("meta", name="viewport", content="width=device-width"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("h1", title), *body), lang="en")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    rows = list(rows)
    kinds = [{"class_": "number"} if rows and isinstance(rows[0][n], int | float) else {} for n in range(len(header))]

    def shown(cell: object) -> object:
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.2f}" if isinstance(cell, float) else cell

    titles = tag("tr", *(tag("th", title, **kind) for title, kind in zip(header, kinds)))
    return tag(
        "table", titles, *(tag("tr", *(tag("td", shown(c), **kind) for c, kind in zip(row, kinds))) for row in rows)
    )


def thumbnail(pixels: np.ndarray, side: int = _PICTURE_SIDE) -> Image.Image:
    """With its longer side at `side`. Small images are enlarged without blurring."""
    image = Image.fromarray(pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels).convert("RGB")
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS)


def figure(pixels: np.ndarray, caption: str) -> Markup:
    thumbnail(pixels).save(data := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))


def tiles(items: Iterable[Markup]) -> Markup:
    return tag("div", *items, class_="tiles")
