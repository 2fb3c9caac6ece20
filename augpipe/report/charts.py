"""Small SVG plots."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from augpipe.report.html import Markup, tag

KEPT, DROPPED, UNSAFE = "#1f6fd0", "#b9c1cc", "#d1492e"
_LEFT, _RIGHT, _TOP, _BOTTOM = 38, 14, 22, 36


@dataclass(frozen=True)
class Axes:
    """One plot's size in pixels, and the values that its two axes span."""

    width: int
    height: int
    x: tuple[float, float]
    y: tuple[float, float]

    def place(self, x: float, y: float) -> tuple[float, float]:
        across = np.interp(x, self.x, (_LEFT, self.width - _RIGHT))
        return round(float(across), 1), round(float(np.interp(y, self.y, (self.height - _BOTTOM, _TOP))), 1)

    def dot(self, x: float, y: float, colour: str, radius: float = 3) -> Markup:
        cx, cy = self.place(x, y)
        return tag("circle", cx=cx, cy=cy, r=radius, fill=colour)

    def line(self, points: Iterable[tuple[float, float]], colour: str, dashes: str = "none") -> Markup:
        path = " ".join("{},{}".format(*self.place(*point)) for point in points)
        return tag("polyline", points=path, fill="none", stroke=colour, stroke_dasharray=dashes)

    def draw(self, title: str, x_label: str, marks: Iterable[Markup]) -> Markup:
        (left, right), (low, high), base = self.x, self.y, self.height - _BOTTOM
        ticks = [
            tag("text", f"{x:.3g}", x=self.place(x, low)[0], y=base + 14, text_anchor="middle")
            for x in np.linspace(left, right, 3)
            if x_label
        ]
        ticks += [
            tag("text", f"{y:.2g}", x=_LEFT - 6, y=self.place(left, y)[1] + 4, text_anchor="end")
            for y in np.linspace(low, high, 3)
        ]
        return tag(
            "svg",
            tag("text", title, x=_LEFT, y=12, font_weight="bold"),
            tag("text", x_label, x=(self.width + _LEFT - _RIGHT) / 2, y=self.height - 6, text_anchor="middle"),
            self.line([(left, high), (left, low), (right, low)], "#55606f"),
            *ticks,
            *marks,
            viewBox=f"0 0 {self.width} {self.height}",
            width=self.width,
            role="img",
            aria_label=title,
        )
