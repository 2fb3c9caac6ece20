"""AutoAugment, RandAugment and TrivialAugment as plain policies, with torchvision's magnitudes."""

from collections.abc import Callable
from functools import partial
from itertools import product

from augpipe.policy.steps import Step, SubPolicy

# The tables of Cubuk et al. 2019: op, probability, level from 0 to 9.
_AUTOAUGMENT = {
    "imagenet": """
        Posterize 0.4 8, Rotate 0.6 9; Solarize 0.6 5, AutoContrast 0.6; Equalize 0.8, Equalize 0.6;
        Posterize 0.6 7, Posterize 0.6 6; Equalize 0.4, Solarize 0.2 4; Equalize 0.4, Rotate 0.8 8;
        Solarize 0.6 3, Equalize 0.6; Posterize 0.8 5, Equalize 1; Rotate 0.2 3, Solarize 0.6 8;
        Equalize 0.6, Posterize 0.4 6; Rotate 0.8 8, Color 0.4 0; Rotate 0.4 9, Equalize 0.6;
        Equalize 0, Equalize 0.8; Invert 0.6, Equalize 1; Color 0.6 4, Contrast 1 8;
        Rotate 0.8 8, Color 1 2; Color 0.8 8, Solarize 0.8 7; Sharpness 0.4 7, Invert 0.6;
        ShearX 0.6 5, Equalize 1; Color 0.4 0, Equalize 0.6; Equalize 0.4, Solarize 0.2 4;
        Solarize 0.6 5, AutoContrast 0.6; Invert 0.6, Equalize 1; Color 0.6 4, Contrast 1 8;
        Equalize 0.8, Equalize 0.6
    """,
    "cifar10": """
        Invert 0.1, Contrast 0.2 6; Rotate 0.7 2, TranslateX 0.3 9; Sharpness 0.8 1, Sharpness 0.9 3;
        ShearY 0.5 8, TranslateY 0.7 9; AutoContrast 0.5, Equalize 0.9; ShearY 0.2 7, Posterize 0.3 7;
        Color 0.4 3, Brightness 0.6 7; Sharpness 0.3 9, Brightness 0.7 9; Equalize 0.6, Equalize 0.5;
        Contrast 0.6 7, Sharpness 0.6 5; Color 0.7 7, TranslateX 0.5 8; Equalize 0.3, AutoContrast 0.4;
        TranslateY 0.4 3, Sharpness 0.2 6; Brightness 0.9 6, Color 0.2 8; Solarize 0.5 2, Invert 0;
        Equalize 0.2, AutoContrast 0.6; Equalize 0.2, Equalize 0.6; Color 0.9 9, Equalize 0.6;
        AutoContrast 0.8, Solarize 0.2 8; Brightness 0.1 3, Color 0.7 0; Solarize 0.4 5, AutoContrast 0.9;
        TranslateY 0.9 9, TranslateY 0.7 9; AutoContrast 0.9, Solarize 0.8 3; Equalize 0.8, Invert 0.1;
        TranslateY 0.7 9, AutoContrast 0.9
    """,
    "svhn": """
        ShearX 0.9 4, Invert 0.2; ShearY 0.9 8, Invert 0.7; Equalize 0.6, Solarize 0.6 6;
        Invert 0.9, Equalize 0.6; Equalize 0.6, Rotate 0.9 3; ShearX 0.9 4, AutoContrast 0.8;
        ShearY 0.9 8, Invert 0.4; ShearY 0.9 5, Solarize 0.2 6; Invert 0.9, AutoContrast 0.8;
        Equalize 0.6, Rotate 0.9 3; ShearX 0.9 4, Solarize 0.3 3; ShearY 0.8 8, Invert 0.7;
        Equalize 0.9, TranslateY 0.6 6; Invert 0.9, Equalize 0.6; Contrast 0.3 3, Rotate 0.8 4;
        Invert 0.8, TranslateY 0 2; ShearY 0.7 6, Solarize 0.4 8; Invert 0.6, Rotate 0.8 4;
        ShearY 0.3 7, TranslateX 0.9 3; ShearX 0.1 6, Invert 0.6; Solarize 0.7 2, TranslateY 0.6 7;
        ShearY 0.8 4, Invert 0.8; ShearX 0.7 9, TranslateY 0.8 3; ShearY 0.8 5, AutoContrast 0.7;
        ShearX 0.7 2, Invert 0.1
    """,
}

_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")

# Each op's value at the lowest and at the highest level.
_STANDARD: dict[str, tuple[float, float] | None] = {
    **dict.fromkeys(("ShearX", "ShearY"), (0, 0.3)),
    **dict.fromkeys(("TranslateX", "TranslateY"), (0, 150 / 331)),
    **dict.fromkeys(_ENHANCEMENTS, (1, 1.9)),
    **dict.fromkeys(("AutoContrast", "Equalize", "Identity")),
    "Rotate": (0, 30),
    "Posterize": (8, 4),
    "Solarize": (255, 0),
}
_WIDE: dict[str, tuple[float, float] | None] = {
    **{op: span for op, span in _STANDARD.items() if not op.startswith("Translate")},
    **dict.fromkeys(("ShearX", "ShearY"), (0, 0.99)),
    **dict.fromkeys(("TranslateXAbs", "TranslateYAbs"), (0, 32)),
    **dict.fromkeys(_ENHANCEMENTS, (1, 1.99)),
    "Rotate": (0, 135),
    "Posterize": (8, 2),
}


def _both_ways(op: str, p: float, level: float, span: tuple[float, float] | None) -> list[SubPolicy]:
    """Two equally likely forms of a step: these policies also give enhancements a random direction."""
    if span is None:
        return [() if op == "Identity" else (Step(op, p),)] * 2
    value = float(round(span[0] + level * (span[1] - span[0]), 0 if op == "Posterize" else 6))
    return [(Step(op, p, value),), (Step(op, p, round(2 - value, 6) if op in _ENHANCEMENTS else value),)]


def _autoaugment(dataset: str) -> tuple[SubPolicy, ...]:
    def forms(op: str, p: str, level: str = "0") -> list[SubPolicy]:
        return _both_ways(op, float(p), int(level) / 9, _STANDARD.get(op))

    rows = ([forms(*step.split()) for step in row.split(",")] for row in _AUTOAUGMENT[dataset].split(";"))
    return tuple(first + second for row in rows for first, second in product(*row))


def _randaugment() -> tuple[SubPolicy, ...]:
    singles = [form for op, span in _STANDARD.items() for form in _both_ways(op, 1.0, 9 / 30, span)]
    return tuple(first + second for first, second in product(singles, repeat=2))


def _trivialaugment() -> tuple[SubPolicy, ...]:
    choices = product(_WIDE.items(), range(31))
    return tuple(form for (op, span), level in choices for form in _both_ways(op, 1.0, level / 30, span))


BUILDERS: dict[str, Callable[[], tuple[SubPolicy, ...]]] = {
    **{f"autoaugment-{dataset}": partial(_autoaugment, dataset) for dataset in _AUTOAUGMENT},
    "randaugment": _randaugment,
    "trivialaugment": _trivialaugment,
    "none": lambda: ((),),
}
