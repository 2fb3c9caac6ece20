"""timm's RandAugment strings, such as rand-m9-mstd0.5-inc1, as plain policies."""

import re
from statistics import NormalDist

import numpy as np

from augpipe import limits
from augpipe.errors import UsageError
from augpipe.policy.randomness import key, shuffled
from augpipe.policy.steps import Step, SubPolicy

_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_UNIFORM_ABOVE = 100  # timm's way to ask for magnitudes uniform from 0 to m
_ENHANCEMENTS = ("Color", "Contrast", "Brightness", "Sharpness")
_PROPORTIONAL = {"Rotate": 30, "ShearX": 0.3, "ShearY": 0.3, "TranslateX": 0.45, "TranslateY": 0.45}
_OPS = ("AutoContrast", "Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd", *_ENHANCEMENTS, *_PROPORTIONAL)
_EXACT_LAYERS = 3


def randaugment(text: str) -> tuple[SubPolicy, ...]:
    """Sub-policies that hold every sequence of up to three ops equally often, and magnitudes at even quantiles."""
    settings = _parse(text)
    layers = int(settings["n"])
    varies = settings["mstd"] or settings["inc"]
    count = len(_OPS) ** (_EXACT_LAYERS if varies else min(layers, _EXACT_LAYERS))
    numbers, magnitudes = np.arange(count), _magnitudes(settings, count)
    columns = []
    for layer in range(layers):
        ops = numbers // len(_OPS) ** layer if layer < _EXACT_LAYERS else shuffled(numbers, count, key(layer, 0))
        choices = zip(ops % len(_OPS), *(shuffled(numbers, count, key(layer, use)) for use in (1, 2)))
        columns.append(
            [
                Step(_OPS[op], settings["p"], _value(_OPS[op], magnitudes[rank] / 10, bool(settings["inc"]), coin % 2))
                for op, rank, coin in choices
            ]
        )
    return tuple(zip(*columns))


def _parse(text: str) -> dict[str, float]:
    given: dict[str, float] = {}
    for part in text.split("-")[1:]:
        match = re.fullmatch(r"([a-z]+)(\d{1,4}(?:\.\d*)?)", part)
        if not match or match[1] not in _DEFAULTS or match[1] in given:
            raise UsageError(
                f"Policy '{text}': cannot read {part!r}. After rand come any of {', '.join(_DEFAULTS)}, "
                "each once and with a number, as in rand-m9-n2."
            )
        given[match[1]] = float(match[2])
    settings = _DEFAULTS | given
    if settings["n"] not in range(1, limits.POLICY_STEPS + 1):
        raise UsageError(f"Policy '{text}': n must be a whole number from 1 to {limits.POLICY_STEPS}.")
    return settings


def _magnitudes(settings: dict[str, float], count: int) -> list[float]:
    quantiles = (np.arange(count) + 0.5) / count
    if settings["mstd"] > _UNIFORM_ABOVE:
        magnitudes = settings["m"] * quantiles
    else:
        magnitudes = settings["m"] + settings["mstd"] * np.array([NormalDist().inv_cdf(q) for q in quantiles])
    return np.clip(magnitudes, 0, settings["mmax"] or 10).tolist()


def _value(op: str, level: float, increasing: bool, upwards: bool) -> float | None:
    """With `increasing`, a higher level is stronger for every op; without, it is a higher value."""
    if op in _PROPORTIONAL:
        return round(level * _PROPORTIONAL[op], 4)
    if op in _ENHANCEMENTS:
        return round(max(0.1, 1 + (0.9 if upwards else -0.9) * level) if increasing else 0.1 + 1.8 * level, 4)
    if op == "SolarizeAdd":
        return min(128, int(level * 110))
    if top := {"Posterize": 4, "Solarize": 256}.get(op):
        return max(0, top - int(level * top)) if increasing else min(int(level * top), 8 if op == "Posterize" else top)
    return None
