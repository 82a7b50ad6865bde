"""Twins of the ops that rearrange or look up elements."""

import math

import numpy as np

from .record import Call, Reference, floats, integers

REFERENCES = [
    Reference(
        "reshape",
        lambda x, shape: x.reshape(shape),
        [Call(floats(3, 4), (2, -1)), Call(floats(1), ()), Call(floats(0, 4), (2, 0))],
        [
            (Call(floats(3, 4), (5, -1)), r"\(3, 4\) cannot take the shape \(5, -1\)"),
            (Call(floats(1), (-1, -1)), "cannot take"),
        ],
    ),
    Reference(
        "flatten",
        lambda x, start_axis=0: x.reshape(*x.shape[:start_axis], math.prod(x.shape[start_axis:])),
        [Call(floats(2, 3, 4)), Call(floats(2, 3, 4), -2), Call(floats())],
        [(Call(floats(3), 1), "start_axis 1 is out of range")],
    ),
    Reference(
        "transpose",
        np.transpose,
        [Call(floats(37, 45)), Call(floats(2, 3, 5, 8), (0, 2, 1, -1)), Call(integers(2, 3, 5))],
        [(Call(floats(2, 3), (0,)), "each axis"), (Call(floats(2, 3), (0, -2)), "repeats")],
    ),
    Reference(
        "tile",
        np.tile,
        [Call(floats(3, 5), (2, 3)), Call(floats(5), (2, 1, 3)), Call(floats(3, 5), 0)],
        [(Call(floats(3), -1), "reps must be at least 0")],
    ),
    Reference(
        "concat",
        np.concatenate,
        [
            Call([floats(3, 5), floats(3, 0), floats(3, 2)], axis=-1),
            Call([floats(3), floats(6), floats(1)]),
        ],
        [(Call([]), "at least one"), (Call([floats(2, 3), floats(2, 4)]), r"tensors\[1\]")],
    ),
    Reference(
        "take_along_axis",
        np.take_along_axis,
        [
            Call(floats(3, 7), integers(3, 11, low=-7, high=7), 1),
            Call(floats(90, 1, 13), integers(4, 2, 1, high=90), 0),
            Call(integers(7), integers(3, high=7), -1),
        ],
        [
            (Call(floats(3, 7), integers(2, 1), 1), "must broadcast"),
            (Call(floats(3), floats(3), 0), "indices must be int32"),
        ],
    ),
    Reference(
        "embedding",
        lambda table, ids: table[ids],
        [
            Call(floats(97, 13), integers(3, 41, high=97)),
            Call(floats(5, 8), integers(2100, high=5, dtype="uint32")),
            Call(floats(5, 8), integers(0)),
        ],
        [(Call(floats(5), integers(2)), "table must be"), (Call(floats(5, 2), floats(2)), "ids")],
    ),
]
