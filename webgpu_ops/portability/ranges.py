"""Bounds on a number, and how arithmetic moves them. A vector's bounds cover every component."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple


class Range(NamedTuple):
    low: float
    high: float


ANY = Range(-math.inf, math.inf)
NOT_NEGATIVE = Range(0, math.inf)
_UNIT, _FRACTION, _ANGLE = Range(-1, 1), Range(0, 1), Range(-math.pi, math.pi)


def hull(*ranges: Range) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


def negated(x: Range) -> Range:
    return Range(-x.high, -x.low)


def magnitude(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0), max(-x.low, x.high))


def combined(sign: str, a: Range, b: Range) -> Range:
    if sign in ("+", "-"):
        b = b if sign == "+" else negated(b)
        return Range(a.low + b.low, a.high + b.high)
    if sign == "*":
        corners = [x * y if x and y else 0 for x in a for y in b]
        return Range(min(corners), max(corners))
    if sign == "/" and b.low >= 0 and b.high > 0:
        return combined("*", a, Range(1 / b.high, 1 / b.low if b.low else math.inf))
    if sign == "%":
        size = magnitude(b).high
        return Range(0 if a.low >= 0 else -size, size)
    return ANY


def _least(a: Range, b: Range) -> Range:
    return Range(min(a.low, b.low), min(a.high, b.high))


def _greatest(a: Range, b: Range) -> Range:
    return Range(max(a.low, b.low), max(a.high, b.high))


def _whole(x: Range) -> Range:
    return Range(*(f(y) if math.isfinite(y) else y for f, y in zip(_ROUNDINGS, x, strict=True)))


def _exponential(x: Range) -> Range:
    return Range(0, math.exp(max(x.high, 0)) if x.high < 700 else math.inf)


def _logarithm(x: Range) -> Range:
    """Holds for base e and base 2 alike."""
    low, high = (math.log2(y) if y > 0 else -math.inf for y in x)
    return Range(min(low, 0), max(high, 0))


def _power(base: Range, exponent: Range) -> Range:
    return _exponential(combined("*", _logarithm(magnitude(base)), exponent))


def _mix(a: Range, b: Range, t: Range) -> Range:
    return hull(a, b) if t.low >= 0 and t.high <= 1 else ANY


_ROUNDINGS = (math.floor, math.ceil)
_RULES: dict[str, Callable[..., Range]] = {
    "abs": magnitude,
    "min": _least,
    "max": _greatest,
    "clamp": lambda x, low, high: _least(_greatest(x, low), high),
    "sqrt": lambda x: Range(0, math.sqrt(max(x.high, 0))),
    "pow": _power,
    "mix": _mix,
    "fma": lambda a, b, c: combined("+", combined("*", a, b), c),
    "dot": lambda a, b: hull(*(combined("*", combined("*", a, b), Range(n, n)) for n in (2, 4))),
    **dict.fromkeys(("exp", "exp2"), _exponential),
    **dict.fromkeys(("log", "log2"), _logarithm),
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "i32"), _whole),
    # A texture's bounds are those of its texels.
    **dict.fromkeys(("textureLoad", "textureSampleLevel"), lambda texture, *_: texture),
    "textureGather": lambda component, texture, *_: texture,
}
_FIXED = {
    **dict.fromkeys(("sin", "cos", "tanh", "sign", "normalize"), _UNIT),
    **dict.fromkeys(("saturate", "fract", "step", "smoothstep"), _FRACTION),
    **dict.fromkeys(("asin", "atan", "atan2"), _ANGLE),
    **dict.fromkeys(("length", "distance", "inverseSqrt", "cosh"), NOT_NEGATIVE),
    **dict.fromkeys(("unpack4x8unorm", "unpack2x16unorm"), _FRACTION),
    **dict.fromkeys(("unpack4x8snorm", "unpack2x16snorm"), _UNIT),
    **dict.fromkeys(
        ("textureDimensions", "textureNumLayers", "textureNumLevels", "textureNumSamples"),
        Range(1, math.inf),
    ),
    **dict.fromkeys(("textureSampleCompareLevel", "textureGatherCompare"), _FRACTION),
    "acos": Range(0, math.pi),
}
_TEXELS = {"unorm": _FRACTION, "snorm": _UNIT, "uint": NOT_NEGATIVE, "u32": NOT_NEGATIVE}


def of_texels(kind: str) -> Range:
    """`kind` is a storage texture's format, or a sampled texture's scalar."""
    return next((bounds for ending, bounds in _TEXELS.items() if kind.endswith(ending)), ANY)


def of_call(name: str, arguments: Sequence[Range]) -> Range:
    """The result of a built-in function or a constructor."""
    if not arguments:  # Only a constructor can have none, and it then gives zero.
        return Range(0, 0)
    if name in _RULES:
        return _RULES[name](*arguments)
    if name in ("f32", "f16", "array") or name.startswith(("vec", "mat")):
        return reduce(hull, arguments)
    return _FIXED.get(name, ANY)
