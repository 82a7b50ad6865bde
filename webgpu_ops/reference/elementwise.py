"""Twins of the unary and binary ops."""

import math
from functools import partial
from typing import Any

import numpy as np

from .record import Array, Call, Dice, Reference, bools, floats, integers, positive, torch


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


def gelu(x: Array, approximate: str = "tanh") -> Array:
    if approximate == "none":
        return np.asarray(0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))))
    return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def _gelu_peer(x: Any, approximate: str = "tanh") -> Any:
    return torch.nn.functional.gelu(x, approximate=approximate)


def cast(x: Array, dtype: str) -> Array:
    """Floats stop at the ends of an integer's range, and NaN is 0."""
    if x.dtype.kind == "f" and "int" in dtype:
        x = np.nan_to_num(x.astype("float64")).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x if dtype == "float32" and x.dtype.kind == "f" else x.astype(dtype)


def _cast_peer(x: Any, dtype: str) -> Any:
    if x.is_floating_point() and "int" in dtype:
        return x.double().nan_to_num().clamp(np.iinfo(dtype).min, np.iinfo(dtype).max).long()
    return x + 0 if dtype == "float32" and x.is_floating_point() else x.to(getattr(torch, dtype))


def _any_shape(dice: Dice) -> Call:
    return Call(positive(*dice.shape(0, least=0)))


def _varied_where(dice: Dice) -> Call:
    condition, a, b = dice.broadcasting(3)
    return Call(bools(*condition), floats(*a), floats(*b))


unary = partial(Reference, arity=1, varied=_any_shape, sized=lambda m, n: Call(positive(m, n)))
binary = partial(
    Reference,
    arity=2,
    varied=lambda dice: Call(*(positive(*shape) for shape in dice.broadcasting(2))),
    sized=lambda m, n: Call(positive(m, n), positive(n)),
)

# Far out in a tail PyTorch gives 0 where we do not, or keeps a subnormal that we flush.
_TAIL = 1e-15
_NOT_A_TENSOR = [(Call("text"), "x must be a Tensor")]
_ANY_SIGN = [Call(floats(7, 11, low=-6, high=6)), Call(floats()), Call(floats(0, 3))]
_WITH_INTEGERS = [*_ANY_SIGN, Call(integers(9, low=-5))]
_POSITIVE = [Call(floats(7, 11, low=0.2, high=6)), Call(floats(40, low=0.999, high=1.001))]
_PAIRS = [Call(floats(5, 7), floats(5, 7)), Call(floats(3, 1, 5), floats(4, 1))]
_MIXED = [*_PAIRS, Call(floats(9), 0.5), Call(integers(6, low=-9), integers(6, low=1))]
_MISMATCH = [(Call(floats(2, 3), floats(4)), r"\(2, 3\) and \w+ \(4,\) do not broadcast")]
_BAD_PAIRS = [*_MISMATCH, (Call(floats(2), "text"), "b must be a Tensor or a number")]

REFERENCES = [
    unary("neg", np.negative, _WITH_INTEGERS, [(Call(bools(2)), "not bool")], peer="neg"),
    unary("abs", np.abs, _WITH_INTEGERS, _NOT_A_TENSOR, peer="abs"),
    unary("relu", lambda x: np.maximum(x, 0), _WITH_INTEGERS, _NOT_A_TENSOR, peer="relu"),
    unary("exp", np.exp, _WITH_INTEGERS, _NOT_A_TENSOR, peer="exp"),
    unary("log", np.log, _POSITIVE, _NOT_A_TENSOR, peer="log"),
    unary("sqrt", np.sqrt, _POSITIVE, _NOT_A_TENSOR, peer="sqrt"),
    unary(
        "tanh",
        np.tanh,
        [*_ANY_SIGN, Call(floats(9, low=-1e-4, high=1e-4))],
        _NOT_A_TENSOR,
        peer="tanh",
        floor=_TAIL,
    ),
    unary("sigmoid", sigmoid, _ANY_SIGN, _NOT_A_TENSOR, peer="sigmoid"),
    unary("silu", silu, _ANY_SIGN, _NOT_A_TENSOR, peer="nn.functional.silu"),
    unary(
        "gelu",
        gelu,
        [
            *_ANY_SIGN,
            Call(floats(131, 129, low=-12, high=12)),
            Call(floats(3, 64)),
            Call(floats(301, low=-12, high=12), approximate="none"),
        ],
        [(Call(floats(2), approximate="erf"), "approximate must be one of")],
        peer=_gelu_peer,
        floor=_TAIL,
    ),
    Reference(
        "cast",
        cast,
        [
            Call(floats(7), "int32"),
            Call(floats(7), "float32"),
            Call(integers(7, low=-3), "float32"),
            Call(integers(7, low=-1, high=2), "bool"),
            Call(bools(7), "uint32"),
        ],
        [(Call(floats(2), "float64"), "not supported")],
        varied=lambda dice: Call(*_any_shape(dice).args, dice.pick("int32", "float32")),
        sized=lambda m, n: Call(floats(m, n), "int32"),
        peer=_cast_peer,
    ),
    binary(
        "add",
        np.add,
        [
            *_MIXED,
            Call(floats(37, 64), floats(64)),
            Call(floats(2, 0), floats(2, 1)),
            Call(floats(2, 1, 3, 1, 2, 1), floats(2, 1, 3, 1, 2)),
            Call(floats(), integers(3)),
            Call(bools(5), bools(5)),
            Call(integers(5, dtype="uint32"), 3_000_000_000),
        ],
        [
            *_BAD_PAIRS,
            (Call(integers(2), integers(2, dtype="uint32")), "cast one"),
            (Call(integers(2), 2**40), "does not fit int32"),
        ],
        peer="add",
    ),
    binary("sub", np.subtract, [*_MIXED, Call(2, floats(9))], _BAD_PAIRS, peer="sub"),
    binary("mul", np.multiply, _MIXED, _BAD_PAIRS, peer="mul"),
    binary(
        "div",
        np.divide,
        [Call(floats(3, 5), floats(5, low=0.5)), Call(2, floats(9, low=0.5)), _MIXED[-1]],
        _BAD_PAIRS,
        peer="div",
    ),
    binary(
        "pow",
        np.power,
        [
            Call(floats(3, 5, low=0.3), floats(5)),
            Call(floats(9), 3),
            Call(floats(9, low=-2, high=-0.5), -2),
            Call(floats(9, low=-1.1, high=-0.9), 41),
            Call(2.5, floats(9)),
            Call(integers(9, low=-4), integers(9, high=6)),
        ],
        _BAD_PAIRS,
        tolerance=2e-5,
        peer="pow",
    ),
    binary("maximum", np.maximum, _MIXED, _BAD_PAIRS, peer="maximum"),
    binary("minimum", np.minimum, _MIXED, _BAD_PAIRS, peer="minimum"),
    Reference(
        "where",
        np.where,
        [
            Call(bools(3, 1), floats(3, 5), floats(5)),
            Call(bools(7), floats(7), 0),
            Call(bools(7), 1, 2),
        ],
        [(Call(floats(2), floats(2), floats(2)), "condition must be bool")],
        varied=_varied_where,
        sized=lambda m, n: Call(bools(m, n), floats(m, n), floats(n)),
        peer="where",
    ),
    binary(
        "swiglu",
        lambda gate, up: silu(gate) * up,
        _PAIRS,
        _MISMATCH,
        peer=lambda gate, up: torch.nn.functional.silu(gate) * up,
        floor=_TAIL,
    ),
    binary(
        "geglu",
        lambda gate, up: gelu(gate) * up,
        _PAIRS,
        _MISMATCH,
        peer=lambda gate, up: _gelu_peer(gate) * up,
        floor=_TAIL,
    ),
]
