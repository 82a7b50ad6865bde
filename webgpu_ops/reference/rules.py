"""Twins of the array API standard's other elementwise functions. NumPy has them by name."""

from typing import Any

import numpy as np

from .elementwise import binary, unary
from .record import Call, Dice, Drawn, Reference, bools, floats, integers, torch

_TEXT = [(Call("text"), "x must be a Tensor")]
_MISMATCH = [(Call(integers(2, 3), integers(4)), "do not broadcast")]

_TESTS = ["isnan", "isinf", "isfinite", "signbit"]
# Functions of one float, with a range in which each is finite.
_RANGES = {
    **dict.fromkeys(["sin", "cos", "atan", "sinh", "cosh", "asinh", "expm1"], (-6.0, 6.0)),
    **dict.fromkeys(["asin", "acos", "atanh", "log1p", "tan"], (-0.95, 0.95)),
    **dict.fromkeys(["log2", "log10", "reciprocal", "acosh"], (1.1, 6.0)),
    **dict.fromkeys(_TESTS, (-2.0, 2.0)),
}
_KEEP_INTEGERS = ["ceil", "floor", "round", "trunc", "sign", "square", "positive"]
_COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
_PEERS: dict[str, Any] = {
    "equal": "eq",
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    # As the standard has it. PyTorch's sign of NaN is 0.
    "sign": lambda x: torch.where(x.isnan(), x.detach(), x.sign()),
}


def _of_one(name: str, low: float, high: float, *more: Call) -> Reference:
    def call(*shape: int) -> Call:
        return Call(floats(*shape, low=low, high=high))

    return unary(
        name,
        getattr(np, name),
        [call(7, 11), *more],
        _TEXT,
        varied=lambda dice: call(*dice.shape(0, least=0)),
        sized=call,
        peer=_PEERS.get(name, name),
        differentiable=name not in _TESTS,
        own_kernel=False,
    )


def _of_two(name: str, *more: Call, **options: Any) -> Reference:
    samples = [Call(floats(5, 7), floats(7, low=0.5)), *more]
    options |= {"peer": _PEERS.get(name, name), "own_kernel": False}
    return binary(name, getattr(np, name), samples, _MISMATCH, **options)


def _of_bits(name: str, *likes: Drawn) -> Reference:
    def call(*shapes: tuple[int, ...]) -> Call:
        pairs = zip(shapes, likes, strict=False)
        return Call(*(Drawn(shape, x.low, x.high, x.dtype) for shape, x in pairs))

    return Reference(
        name,
        getattr(np, name),
        [call((5, 7), (7,))],
        [(Call(*[floats(2)] * len(likes)), "takes .*, not float")],
        varied=lambda dice: call(*dice.broadcasting(2)),
        sized=lambda m, n: call((m, n), (n,)),
        own_kernel=False,
    )


def _varied_clip(dice: Dice) -> Call:
    x, low, high = (floats(*shape) for shape in dice.broadcasting(3))
    return Call(x, dice.pick(low, -0.5, None), dice.pick(high, 0.5))


_INTEGERS, _SHIFTS = integers(low=-99, high=99), integers(high=32)
_SIGNED_PAIR = Call(integers(5, 7, low=-9), integers(7, low=-9))

REFERENCES = [
    *(_of_one(name, *ends) for name, ends in _RANGES.items()),
    *(_of_one(name, -6, 6, Call(integers(9, low=-5))) for name in _KEEP_INTEGERS),
    *(_of_two(name, _SIGNED_PAIR) for name in [*_COMPARISONS, "floor_divide", "remainder"]),
    *(_of_two(name) for name in ["atan2", "hypot", "logaddexp", "copysign"]),
    # A step is within any tolerance, so test_formula.py checks its size.
    _of_two("nextafter"),
    *(_of_bits(f"logical_{name}", bools(), bools()) for name in ["and", "or", "xor"]),
    *(_of_bits(f"bitwise_{name}", _INTEGERS, _INTEGERS) for name in ["and", "or", "xor"]),
    *(_of_bits(f"bitwise_{way}_shift", _INTEGERS, _SHIFTS) for way in ["left", "right"]),
    _of_bits("logical_not", bools()),
    _of_bits("bitwise_invert", _INTEGERS),
    Reference(
        "clip",
        np.clip,
        [
            Call(floats(5, 7), floats(7, high=0), floats(5, 1, low=-0.5)),
            Call(floats(9), None, 0.5),
            Call(integers(9, low=-9), -3, None),
        ],
        [
            (Call(floats(3), floats(2)), r"min \(2,\) do not broadcast"),
            (Call(floats(3), 0, "text"), "max must be a Tensor or a number"),
        ],
        varied=_varied_clip,
        sized=lambda m, n: Call(floats(m, n), floats(n), floats(m, 1)),
        peer="clamp",
        own_kernel=False,
        arity=3,
    ),
]
