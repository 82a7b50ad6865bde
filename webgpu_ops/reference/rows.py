"""Twins of the ops that work along an axis: reductions, softmax, norms and rope."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .record import Array, Call, Dice, Reference, bools, floats, integers, positive, torch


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
    squares = (x * x).sum(-1, keepdims=True)
    squares = np.where(squares > np.finfo("float32").max, np.nan, squares)
    normal = x / np.sqrt(squares / max(x.shape[-1], 1) + eps)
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


def over_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A peer with NumPy's `axis`, from one that takes a tuple of at least one axis."""

    def peer(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
        return function(x, tuple(each % x.ndim for each in axes), keepdims) if axes else x + 0

    return peer


def first_largest(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """torch.amax would share the gradient among equals."""
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    best = x.permute(*rest, *sorted(axes)).flatten(len(rest)).max(-1).values
    return best.reshape(x.amax(axes, keepdims).shape)


def _cross_entropy_peer(logits: Any, targets: Any, **options: Any) -> Any:
    rows = logits.reshape(-1, logits.shape[-1])
    losses = torch.nn.functional.cross_entropy(rows, targets.flatten(), **options)
    return losses.reshape(targets.shape) if losses.ndim else losses


def _unless_squares_overflow(x: Any, *, centred: bool) -> Any:
    """A norm gives NaN for a row whose sum of squares is beyond float32."""
    apart = (x - x.mean(-1, keepdim=True) if centred else x).detach().float()
    return x * torch.where(apart.square().sum(-1, keepdim=True).isinf(), np.nan, 1)


def _layer_norm_peer(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Any:
    x = _unless_squares_overflow(x, centred=True)
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def _rms_norm_peer(x: Any, weight: Any = None, *, eps: float = 1e-6) -> Any:
    x = _unless_squares_overflow(x, centred=False)
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def _rope_peer(x: Any, *, base: float = 10000.0, offset: int = 0) -> Any:
    time, half = x.shape[2], x.shape[3] // 2
    angles = np.outer(offset + np.arange(time), base ** (-np.arange(half) / half))
    cos, sin, (a, b) = x.new_tensor(np.cos(angles)), x.new_tensor(np.sin(angles)), x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def any_axes(dice: Dice) -> Call:
    shape = dice.shape()
    axis = dice.pick(None, dice.axes(shape), dice.axes(shape))
    return Call(positive(*shape), axis=axis, keepdims=dice.pick(False, True))


def one_axis(dice: Dice) -> Call:
    shape = dice.shape()
    return Call(floats(*shape), axis=dice.axis(shape))


def _varied_cross_entropy(dice: Dice) -> Call:
    *rows, classes = dice.shape()
    how = dice.pick("mean", "sum", "none")
    return Call(floats(*rows, classes), integers(*rows, high=classes), reduction=how)


def _varied_norm(dice: Dice) -> Call:
    width = dice.size() + 3
    return Call(floats(*dice.shape(), width), floats(width))


reduction = partial(Reference, varied=any_axes, sized=lambda m, n: Call(positive(m, n), axis=1))
_over_rows = partial(Reference, varied=one_axis, sized=lambda m, n: Call(floats(m, n)))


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
_WITH_ZEROS = np.array([[0, 0, 1.5], [2, 0, -1], [3, 4, 0.5]])
_BAD_AXIS = [(Call(floats(2, 3), axis=2), r"axis 2 is out of range for shape \(2, 3\)")]
_EMPTY = [*_BAD_AXIS, (Call(floats(2, 0), axis=1), "no elements")]
_SOFTMAX = [
    Call(floats(5, 37, low=-6, high=6)),
    Call(floats(2, 300, 6), axis=1),
    Call(floats(2, 9001)),
    Call(floats(0, 3)),
]

REFERENCES = [
    reduction(
        "sum",
        np.sum,
        [*_SEVERAL_AXES, _positive(2, 0, axis=1), _positive(3, axis=()), Call(bools(50))],
        [*_BAD_AXIS, (Call(floats(2, 3), axis=(1, -1)), "repeats")],
        peer=over_axes(lambda *args: torch.sum(*args)),
    ),
    reduction(
        "mean", np.mean, _SEVERAL_AXES, _BAD_AXIS, peer=over_axes(lambda *args: torch.mean(*args))
    ),
    reduction(
        "max",
        np.max,
        _SEVERAL_AXES,
        _EMPTY,
        peer=over_axes(first_largest),
        refuses_empty="no elements",
    ),
    reduction(
        "argmax",
        np.argmax,
        [*_ONE_AXIS, Call(bools(3, 9001))],
        _EMPTY,
        varied=one_axis,
        peer="argmax",
        refuses_empty="no elements",
    ),
    reduction(
        "min",
        np.min,
        [*_SEVERAL_AXES[::2], Call(bools(50))],
        _EMPTY,
        peer=over_axes(lambda x, *rest: -first_largest(-x, *rest)),
        refuses_empty="no elements",
    ),
    reduction(
        "argmin",
        np.argmin,
        _ONE_AXIS[::2],
        _EMPTY,
        varied=one_axis,
        peer="argmin",
        refuses_empty="no elements",
        own_kernel=False,
    ),
    reduction(
        "prod",
        np.prod,
        [
            Call(floats(37, 5), axis=1),
            Call(_WITH_ZEROS, axis=0),
            Call(integers(9, 3, low=-9), axis=1),
        ],
        _BAD_AXIS,
        varied=lambda dice: Call(positive(*dice.shape(most=4)), axis=dice.pick(None, 0, -1)),
        sized=lambda m, n: Call(floats(m, n, low=1 - 1 / (n + 1), high=1 + 1 / (n + 1)), axis=1),
        peer=lambda x, axis: x.prod(axis),
    ),
    _over_rows("softmax", softmax, _SOFTMAX, _BAD_AXIS, peer=lambda x, axis=-1: x.softmax(axis)),
    _over_rows(
        "log_softmax", log_softmax, _SOFTMAX, _BAD_AXIS, peer=lambda x, axis=-1: x.log_softmax(axis)
    ),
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
        varied=_varied_cross_entropy,
        sized=lambda m, n: Call(floats(m, n), integers(m, high=n), reduction="none"),
        peer=_cross_entropy_peer,
        refuses_empty="no classes",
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
        varied=_varied_norm,
        sized=lambda m, n: Call(floats(m, n), floats(n), floats(n), eps=0.1),
        peer=_layer_norm_peer,
    ),
    Reference(
        "rms_norm",
        rms_norm,
        [Call(floats(3, 5, 37), floats(37)), Call(floats(2, 9001), eps=0.1)],
        [(Call(floats(3, 5), floats(3)), r"weight must have shape \(5,\)")],
        varied=_varied_norm,
        sized=lambda m, n: Call(floats(m, n), floats(n), eps=0.1),
        peer=_rms_norm_peer,
    ),
    Reference(
        "rope",
        rope,
        [Call(floats(2, 3, 17, 16)), Call(floats(1, 2, 5, 6), base=500.0, offset=100_000)],
        [(Call(floats(1, 1, 2, 3)), "even dim"), (Call(floats(1, 1, 2, 4), base=0), "base")],
        varied=lambda dice: Call(floats(1, 2, dice.size(), 2 * dice.size()), offset=dice.size()),
        sized=lambda m, n: Call(floats(1, 2, m, 2 * n)),
        peer=_rope_peer,
    ),
]
