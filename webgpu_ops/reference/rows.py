"""Twins of the ops that work along an axis: reductions, softmax, norms and rope."""

import numpy as np

from .record import Array, Call, Reference, bools, floats, integers


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(x: Array, axis: int = -1) -> Array:
    return np.asarray(np.exp(log_softmax(x, axis)))


def cross_entropy(
    logits: Array, targets: Array, *, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    counted = targets != ignore_index
    picked = np.take_along_axis(log_softmax(logits), np.where(counted, targets, 0)[..., None], -1)
    losses = np.where(counted, -picked[..., 0], 0)
    if reduction == "none":
        return losses
    return np.asarray(losses.sum() / (counted.sum() if reduction == "mean" else 1))


def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6) -> Array:
    normal = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return np.asarray(normal if weight is None else normal * weight)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Array:
    scaled = rms_norm(x - x.mean(-1, keepdims=True), weight, eps=eps)
    return np.asarray(scaled if bias is None else scaled + bias)


def rope(x: Array, *, base: float = 10000.0, offset: int = 0) -> Array:
    time, dim = x.shape[2:]
    angles = (offset + np.arange(time))[:, None] / base ** (2 * np.arange(dim // 2) / dim)
    turned = (x[..., : dim // 2] + 1j * x[..., dim // 2 :]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


# Sums are of positive values, so that none cancels to a result of no size to compare against.
def _positive(*shape: int, **options: object) -> Call:
    return Call(floats(*shape, low=0.0), **options)


_ONE_AXIS = [
    _positive(5, 37, axis=-1),
    _positive(300, 13, axis=0, keepdims=True),
    _positive(9001),
    _positive(),
    Call(integers(7, 50, low=-9), axis=1),
]
_SEVERAL_AXES = [*_ONE_AXIS, _positive(3, 4, 5, 6, axis=(0, 2)), _positive(3, 4, 5, axis=(2, 0))]
_BAD_AXIS = [(Call(floats(2, 3), axis=2), r"axis 2 is out of range for shape \(2, 3\)")]
_EMPTY = [*_BAD_AXIS, (Call(floats(2, 0), axis=1), "no elements")]
_SOFTMAX = [
    Call(floats(5, 37, low=-6, high=6)),
    Call(floats(2, 300, 6), axis=1),
    Call(floats(2, 9001)),
    Call(floats(0, 3)),
]

REFERENCES = [
    Reference(
        "sum",
        np.sum,
        [*_SEVERAL_AXES, _positive(2, 0, axis=1), _positive(3, axis=()), Call(bools(50))],
        [*_BAD_AXIS, (Call(floats(2, 3), axis=(1, -1)), "repeats")],
    ),
    Reference("mean", np.mean, _SEVERAL_AXES, _BAD_AXIS),
    Reference("max", np.max, _SEVERAL_AXES, _EMPTY),
    Reference("argmax", np.argmax, [*_ONE_AXIS, Call(bools(3, 9001))], _EMPTY),
    Reference("softmax", softmax, _SOFTMAX, _BAD_AXIS),
    Reference("log_softmax", log_softmax, _SOFTMAX, _BAD_AXIS),
    Reference(
        "cross_entropy",
        cross_entropy,
        [
            Call(floats(3, 5, 37), integers(3, 5, high=37)),
            Call(floats(21, 8), integers(21, low=-1, high=4), ignore_index=-1),
            Call(floats(2, 9001), integers(2, high=9001), reduction="sum"),
            Call(floats(21, 8), integers(21, high=4), ignore_index=2, reduction="none"),
            Call(floats(7), integers(high=7)),
        ],
        [
            (Call(floats(3, 5), integers(5)), r"targets must have shape \(3,\)"),
            (Call(floats(3, 5), floats(3)), "targets must be int32"),
            (Call(floats(3, 5), integers(3), reduction="max"), "reduction must be one of"),
        ],
    ),
    Reference(
        "layer_norm",
        layer_norm,
        [
            Call(floats(3, 5, 37), floats(37), floats(37)),
            Call(floats(300, 32), floats(32), floats(32), eps=0.1),
            Call(floats(2, 9001)),
            Call(floats(7), bias=floats(7)),
        ],
        [
            (Call(floats(3, 5), floats(3)), r"weight must have shape \(5,\)"),
            (Call(floats(3), eps=-1), "eps must be at least 0"),
            (Call(floats()), "at least 1 axes"),
        ],
    ),
    Reference(
        "rms_norm",
        rms_norm,
        [Call(floats(3, 5, 37), floats(37)), Call(floats(2, 9001), eps=0.1)],
        [(Call(floats(3, 5), floats(3)), r"weight must have shape \(5,\)")],
    ),
    Reference(
        "rope",
        rope,
        [Call(floats(2, 3, 17, 16)), Call(floats(1, 2, 5, 6), base=500.0, offset=100_000)],
        [(Call(floats(1, 1, 2, 3)), "even dim"), (Call(floats(1, 1, 2, 4), base=0), "base")],
    ),
]
