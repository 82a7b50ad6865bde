"""Twins of the matrix products."""

import numpy as np

from .record import Array, Call, Dice, Reference, floats, integers, positive


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return np.asarray(x @ weight.T + (0 if bias is None else bias))


def _varied_matmul(dice: Dice) -> Call:
    m, k, n = (dice.randint(1, 7) for _ in range(3))
    a, b = dice.broadcasting(2, least=1)
    a, b = dice.pick((k,), (m, k), (*a, m, k)), dice.pick((k,), (k, n), (*b, k, n))
    return Call(positive(*a), positive(*b))


def _linear_call(shape: tuple[int, ...], outputs: int) -> Call:
    return Call(positive(*shape), positive(outputs, shape[-1]), positive(outputs))


REFERENCES = [
    Reference(
        "matmul",
        np.matmul,
        [
            Call(floats(67, 37), floats(37, 131)),
            Call(floats(2, 132, 20), floats(2, 20, 68)),
            Call(floats(2, 1, 5, 7), floats(3, 7, 9)),
            Call(floats(5, 7), floats(2, 7, 9)),
            Call(floats(2, 3, 7), floats(7, 9)),
            Call(floats(7), floats(7)),
            Call(floats(7), floats(2, 7, 9)),
            Call(floats(2, 9, 7), floats(7)),
            Call(floats(2, 0), floats(0, 3)),
            Call(floats(0, 4), floats(4, 3)),
        ],
        [
            (Call(floats(2, 3), floats(4, 5)), r"\(2, 3\) by b of shape \(4, 5\)"),
            (Call(floats(), floats(3)), "cannot multiply"),
            (Call(floats(2, 3, 4), floats(3, 4, 5)), "batch axes"),
            (Call(integers(2, 2), floats(2, 2)), "a must be float32 or float16"),
        ],
        varied=_varied_matmul,
        sized=lambda m, n: Call(positive(2, m, n), positive(2, n, 3)),
        peer="matmul",
    ),
    Reference(
        "linear",
        linear,
        [
            Call(floats(3, 12, 36), floats(72, 36), floats(72)),
            Call(floats(33, 19), floats(65, 19), bias=floats(65)),
            Call(floats(19), floats(5, 19)),
            Call(floats(3, 0), floats(5, 0), floats(5)),
        ],
        [
            (Call(floats(2, 3), floats(3, 4)), r"x \(2, 3\) and weight \(3, 4\)"),
            (Call(floats(2, 3), floats(4, 3), floats(3)), r"bias must have shape \(4,\)"),
        ],
        varied=lambda dice: _linear_call(dice.shape(), dice.size()),
        sized=lambda m, n: _linear_call((m, n), 3),
        peer="nn.functional.linear",
    ),
]
