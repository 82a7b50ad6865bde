"""Twins of the unary and binary ops."""

import math

import numpy as np

from .record import Array, Call, Reference, bools, floats, integers


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


def gelu(x: Array, approximate: str = "tanh") -> Array:
    if approximate == "none":
        return np.asarray(0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))))
    return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


_NOT_A_TENSOR = [(Call("text"), "x must be a Tensor")]
_ANY_SIGN = [Call(floats(7, 11, low=-6, high=6)), Call(floats()), Call(floats(0, 3))]
_WITH_INTEGERS = [*_ANY_SIGN, Call(integers(9, low=-5))]
_POSITIVE = [Call(floats(7, 11, low=0.2, high=6)), Call(floats(40, low=0.999, high=1.001))]
_PAIRS = [Call(floats(5, 7), floats(5, 7)), Call(floats(3, 1, 5), floats(4, 1))]
_MIXED = [*_PAIRS, Call(floats(9), 0.5), Call(integers(6, low=-9), integers(6, low=1))]
_MISMATCH = [(Call(floats(2, 3), floats(4)), r"\(2, 3\) and \w+ \(4,\) do not broadcast")]
_BAD_PAIRS = [*_MISMATCH, (Call(floats(2), "text"), "b must be a Tensor or a number")]

REFERENCES = [
    Reference("neg", np.negative, _WITH_INTEGERS, [(Call(bools(2)), "not bool")]),
    Reference("abs", np.abs, _WITH_INTEGERS, _NOT_A_TENSOR),
    Reference("relu", lambda x: np.maximum(x, 0), _WITH_INTEGERS, _NOT_A_TENSOR),
    Reference("exp", np.exp, _WITH_INTEGERS, _NOT_A_TENSOR),
    Reference("log", np.log, _POSITIVE, _NOT_A_TENSOR),
    Reference("sqrt", np.sqrt, _POSITIVE, _NOT_A_TENSOR),
    Reference("tanh", np.tanh, [*_ANY_SIGN, Call(floats(9, low=-1e-4, high=1e-4))], _NOT_A_TENSOR),
    Reference("sigmoid", sigmoid, _ANY_SIGN, _NOT_A_TENSOR),
    Reference("silu", silu, _ANY_SIGN, _NOT_A_TENSOR),
    Reference(
        "gelu",
        gelu,
        [
            *_ANY_SIGN,
            Call(floats(131, 129, low=-12, high=12)),
            Call(floats(3, 64)),
            Call(floats(301, low=-12, high=12), approximate="none"),
        ],
        [(Call(floats(2), approximate="erf"), "approximate must be one of")],
    ),
    Reference(
        "cast",
        lambda x, dtype: x if dtype == "float32" and x.dtype.kind == "f" else x.astype(dtype),
        [
            Call(floats(7), "int32"),
            Call(floats(7), "float32"),
            Call(integers(7, low=-3), "float32"),
            Call(integers(7, low=-1, high=2), "bool"),
            Call(bools(7), "uint32"),
        ],
        [(Call(floats(2), "float64"), "not supported")],
    ),
    Reference(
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
    ),
    Reference("sub", np.subtract, [*_MIXED, Call(2, floats(9))], _BAD_PAIRS),
    Reference("mul", np.multiply, _MIXED, _BAD_PAIRS),
    Reference(
        "div",
        np.divide,
        [Call(floats(3, 5), floats(5, low=0.5)), Call(2, floats(9, low=0.5)), _MIXED[-1]],
        _BAD_PAIRS,
    ),
    Reference(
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
    ),
    Reference("maximum", np.maximum, _MIXED, _BAD_PAIRS),
    Reference("minimum", np.minimum, _MIXED, _BAD_PAIRS),
    Reference(
        "where",
        np.where,
        [
            Call(bools(3, 1), floats(3, 5), floats(5)),
            Call(bools(7), floats(7), 0),
            Call(bools(7), 1, 2),
        ],
        [(Call(floats(2), floats(2), floats(2)), "condition must be bool")],
    ),
    Reference("swiglu", lambda gate, up: silu(gate) * up, _PAIRS, _MISMATCH),
    Reference("geglu", lambda gate, up: gelu(gate) * up, _PAIRS, _MISMATCH),
]
