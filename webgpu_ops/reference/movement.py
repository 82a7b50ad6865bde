"""Twins of the ops that rearrange or look up elements."""

import math

import numpy as np

from .record import Call, Dice, Reference, floats, integers, torch


def _varied_transpose(dice: Dice) -> Call:
    shape = dice.shape()
    return Call(floats(*shape), dice.sample(range(len(shape)), len(shape)))


def _varied_concat(dice: Dice) -> Call:
    shape = dice.shape()
    other, axis = list(shape), dice.axis(shape)
    other[axis] = dice.size()
    return Call([floats(*shape), floats(*other)], axis)


def _varied_take_along_axis(dice: Dice) -> Call:
    shape = dice.shape()
    other, axis = [dice.pick(1, size) for size in shape], dice.axis(shape)
    other[axis] = dice.size()
    return Call(floats(*shape), integers(*other, high=shape[axis]), axis)


def _varied_embedding(dice: Dice) -> Call:
    count = dice.size()
    return Call(floats(count, dice.size()), integers(*dice.shape(), high=count))


REFERENCES = [
    Reference(
        "reshape",
        lambda x, shape: x.reshape(shape),
        [Call(floats(3, 4), (2, -1)), Call(floats(1), ()), Call(floats(0, 4), (2, 0))],
        [
            (Call(floats(3, 4), (5, -1)), r"\(3, 4\) cannot take the shape \(5, -1\)"),
            (Call(floats(1), (-1, -1)), "cannot take"),
        ],
        varied=lambda dice: Call(floats(*dice.shape()), (1, -1)),
        sized=lambda m, n: Call(floats(m, n), (n, m)),
        peer="reshape",
    ),
    Reference(
        "flatten",
        lambda x, start_axis=0: x.reshape(*x.shape[:start_axis], math.prod(x.shape[start_axis:])),
        [Call(floats(2, 3, 4)), Call(floats(2, 3, 4), -2), Call(floats())],
        [(Call(floats(3), 1), "start_axis 1 is out of range")],
        varied=lambda dice: Call(floats(*dice.shape(0, least=0))),
        sized=lambda m, n: Call(floats(m, n)),
        peer="flatten",
    ),
    Reference(
        "transpose",
        np.transpose,
        [Call(floats(37, 45)), Call(floats(2, 3, 5, 8), (0, 2, 1, -1)), Call(integers(2, 3, 5))],
        [(Call(floats(2, 3), (0,)), "each axis"), (Call(floats(2, 3), (0, -2)), "repeats")],
        varied=_varied_transpose,
        sized=lambda m, n: Call(floats(m, n)),
        peer=lambda x, axes=None: x.permute(axes or (*range(x.ndim),)[::-1]),
    ),
    Reference(
        "tile",
        np.tile,
        [Call(floats(3, 5), (2, 3)), Call(floats(5), (2, 1, 3)), Call(floats(3, 5), 0)],
        [(Call(floats(3), -1), "reps must be at least 0")],
        varied=lambda dice: Call(floats(*dice.shape()), dice.shape(most=3)),
        sized=lambda m, n: Call(floats(m, 1), (2, n)),
        peer="tile",
    ),
    Reference(
        "concat",
        np.concatenate,
        [
            Call([floats(3, 5), floats(3, 0), floats(3, 2)], axis=-1),
            Call([floats(3), floats(6), floats(1)]),
        ],
        [(Call([]), "at least one"), (Call([floats(2, 3), floats(2, 4)]), r"tensors\[1\]")],
        varied=_varied_concat,
        sized=lambda m, n: Call([floats(m, n), floats(m, 1)], 1),
        peer="cat",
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
        varied=_varied_take_along_axis,
        sized=lambda m, n: Call(floats(2, m + 1), integers(2, n, high=m + 1), 1),
        peer=lambda x, ids, axis: torch.take_along_dim(x, ids % max(x.shape[axis], 1), axis),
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
        varied=_varied_embedding,
        sized=lambda m, n: Call(floats(3, n), integers(m, high=3)),
        peer=lambda table, ids: table[ids],
    ),
]
