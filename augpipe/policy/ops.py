"""The ops, their units and their ranges. Pillow defines each result."""

from dataclasses import dataclass

Range = tuple[float, float]


@dataclass(frozen=True)
class Op:
    name: str
    unit: str = ""
    paper: Range = (0, 0)  # Fast AutoAugment's search range
    wide: Range = (0, 0)  # the matched search's
    allowed: Range = (0, 0)  # what a policy file may hold
    neutral: float = 0  # the value that changes nothing
    geometric: bool = False  # takes a random sign

    def at_level(self, level: float) -> float | None:
        """The value that the official form's level, from 0 to 1, stands for."""
        low, high = self.paper
        return low + level * (high - low) if self.unit else None


def _geometric(name: str, unit: str, paper: float, wide: float, allowed: float) -> Op:
    return Op(name, unit, (-paper, paper), (-wide, wide), (-allowed, allowed), geometric=True)


def _enhancement(name: str) -> Op:
    return Op(name, "factor", (0.1, 1.9), (0.01, 1.99), (0, 2), neutral=1)


PAPER_OPS = (
    _geometric("ShearX", "slope", 0.3, 0.99, 1),
    _geometric("ShearY", "slope", 0.3, 0.99, 1),
    _geometric("TranslateX", "share of the width", 0.45, 0.6, 1),
    _geometric("TranslateY", "share of the height", 0.45, 0.6, 1),
    _geometric("Rotate", "degrees", 30, 135, 180),
    Op("AutoContrast"),
    Op("Invert"),
    Op("Equalize"),
    Op("Solarize", "threshold", (0, 256), (0, 256), (0, 256), neutral=256),
    Op("Posterize", "bits kept", (4, 8), (2, 8), (1, 8), neutral=8),
    _enhancement("Contrast"),
    _enhancement("Color"),
    _enhancement("Brightness"),
    _enhancement("Sharpness"),
    Op("Cutout", "share of the width", (0, 0.2), (0, 0.6), (0, 1)),
    Op("SamplePairing", "partner's weight", (0, 0.4), (0, 0.4), (0, 0.5)),
)

# TrivialAugment moves images by a number of pixels whatever their size.
_PIXEL_OPS = (_geometric("TranslateXAbs", "pixels", 10, 32, 1024), _geometric("TranslateYAbs", "pixels", 10, 32, 1024))

OPS = {op.name: op for op in PAPER_OPS + _PIXEL_OPS}

# What the kernels tell apart: every geometric op is one affine warp.
(
    SKIP,
    WARP,
    AUTOCONTRAST,
    EQUALIZE,
    CONTRAST,
    INVERT,
    SOLARIZE,
    POSTERIZE,
    BRIGHTNESS,
    COLOR,
    SHARPNESS,
    CUTOUT,
    SAMPLEPAIRING,
) = range(13)

KERNEL_CODES = {name: WARP if op.geometric else globals()[name.upper()] for name, op in OPS.items()}
