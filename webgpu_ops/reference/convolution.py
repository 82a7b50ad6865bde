"""Twins of convolution, pooling, batch norm, padding and dropout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .record import Array, Call, Dice, Made, Reference, floats, integers, positive, torch
from .threefry import blocks


def _pair(value: Any) -> Array:
    return np.broadcast_to(value, 2)


def _patches(x: Array, taps: Any, stride: Any, before: Any, dilation: Any, outputs: Any) -> Array:
    """(..., rows, columns, taps down, taps across), masked where a tap is outside the image."""
    down, across = (
        np.arange(count)[:, None] * step + np.arange(size) * spread - first
        for count, step, size, spread, first in zip(
            outputs, stride, taps, dilation, before, strict=True
        )
    )
    down, across = down[:, None, :, None], across[None, :, None, :]
    height, width = x.shape[-2:]
    outside = (down < 0) | (down >= height) | (across < 0) | (across >= width)
    values = x[..., down.clip(0, height - 1), across.clip(0, width - 1)]
    return np.ma.masked_array(values, np.broadcast_to(outside, values.shape))


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    both = reach if padding == "same" else 2 * _pair(0 if padding == "valid" else padding)
    outputs = (x.shape[-2:] + both - reach - 1) // stride + 1
    patches = _patches(x, weight.shape[2:], _pair(stride), both // 2, _pair(dilation), outputs)
    parts = zip(
        np.split(np.ma.filled(patches, 0), groups, -5), np.split(weight, groups), strict=True
    )
    y = np.concatenate([np.einsum("...cyxij,ocij->...oyx", *part) for part in parts], -3)
    return np.asarray(y if bias is None else y + bias[:, None, None])


def conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int = 1,
    padding: int | str = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Array:
    margins = padding if isinstance(padding, str) else (0, padding)
    y = conv2d(x[..., None, :], weight[:, :, None], bias, stride, margins, dilation, groups)
    return y[..., 0, :]


def _pooled(x: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Any:
    size, stride, padding = _pair(size), _pair(stride or size), _pair(padding)
    spare = x.shape[-2:] + 2 * padding - (size - 1) * dilation - 1
    outputs = (-(-spare // stride) if ceil else spare // stride) + 1
    outputs -= (outputs - 1) * stride >= x.shape[-2:] + padding
    return lambda of, moved=0: _patches(of, size, stride, padding - moved, _pair(dilation), outputs)


def max_pool2d(
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    patches = _pooled(x, kernel_size, stride, padding, dilation, ceil_mode)
    y = patches(x).filled(-np.inf).max((-2, -1))
    if not return_indices:
        return y
    places = patches(np.arange(x.shape[-2] * x.shape[-1]).reshape(x.shape[-2:])).data
    best = patches(x).filled(-np.inf) == y[..., None, None]
    return y, np.where(best, places, x.size).min((-2, -1))


def avg_pool2d(
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    patches = _pooled(x, kernel_size, stride, padding, 1, ceil_mode)
    margin = _pair(padding) * count_include_pad
    counts = patches(np.ones(x.shape[-2:] + 2 * margin), margin).filled(0).sum((-2, -1))
    return patches(x).filled(0).sum((-2, -1)) / (divisor_override or counts)


def batch_norm(
    x: Array,
    mean: Array | None,
    variance: Array | None,
    weight: Array | float = 1.0,
    bias: Array | float = 0.0,
    training: bool = False,
    eps: float = 1e-5,
) -> Array:
    last = np.moveaxis(x, 1, -1)
    if training or mean is None or variance is None:
        others = tuple(range(x.ndim - 1))
        mean, variance = np.asarray(last.mean(others)), np.asarray(last.var(others))
    return np.asarray(np.moveaxis((last - mean) / np.sqrt(variance + eps) * weight + bias, -1, 1))


def _torch_batch_norm(x: Any, mean: None, variance: None, *affine: Any, training: bool) -> Any:
    """PyTorch folds the weight into the mean, so that an infinite one makes NaN. This does not."""
    y = torch.nn.functional.batch_norm(x, mean, variance, training=training)
    return (y.movedim(1, -1) * affine[0] + affine[1]).movedim(-1, 1) if affine else y


def _running(*values: float) -> Made:
    return Made(lambda ctx: ctx.tensor(values, "float32"), np.array(values, "float64"))


def pad(x: Array, amounts: tuple[int, ...], mode: str = "constant", value: float = 0) -> Array:
    pairs = np.reshape([*amounts, *[0] * (2 * x.ndim - len(amounts))], (-1, 2))[::-1].astype(int)
    crop = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)
    if mode == "constant":
        return np.pad(x[crop], pairs.clip(0), constant_values=value)
    if mode == "circular":
        return np.pad(x[crop], pairs.clip(0), "wrap")
    return np.pad(x, pairs.clip(0), "reflect" if mode == "reflect" else "edge")[crop]


def dropout(x: Array, p: float, seed: int) -> Array:
    kept = blocks(seed, 0, x.size)[0].reshape(x.shape) / 2**32 >= p
    return np.where(kept, x / (1 - p), 0)


_RANDOM = Made(lambda ctx: ctx.random(7), 7)


def _varied_conv(axes: int) -> Callable[[Dice], Call]:
    def varied(dice: Dice) -> Call:
        def each(low: int, high: int) -> tuple[int, ...]:
            return tuple(dice.randint(low, high) for _ in range(axes))

        groups, depth, taps, dilation = dice.pick(1, 1, 2), dice.pick(1, 4), each(1, 3), each(1, 2)
        sizes = [(n - 1) * d + dice.size() for n, d in zip(taps, dilation, strict=True)]
        x, filters = floats(dice.pick(1, 2), groups * depth, *sizes), groups * dice.pick(1, 4)
        steps = [value if axes == 2 else value[0] for value in (each(1, 3), each(0, 3), dilation)]
        return Call(x, floats(filters, depth, *taps), None, *steps, groups)

    return varied


def _varied_pool(**options: tuple[Any, ...]) -> Callable[[Dice], Call]:
    def varied(dice: Dice) -> Call:
        taps, stride = ((dice.randint(1, 4), dice.randint(1, 4)) for _ in range(2))
        x = floats(*dice.shape(1, 1, 3)[:2], 6 + dice.size(), 6 + dice.size())
        chosen = {name: dice.pick(*values) for name, values in options.items()}
        padding = tuple(dice.randint(0, size // 2) for size in taps)
        return Call(x, taps, stride, padding, ceil_mode=dice.pick(False, True), **chosen)

    return varied


def _varied_pad(dice: Dice) -> Call:
    shape, mode = dice.shape(1, 5), dice.pick("constant", "reflect", "replicate", "circular")
    return Call(floats(*shape), tuple(dice.randint(-2, 3) for _ in 2 * shape[:2]), mode)


def _varied_batch_norm(dice: Dice) -> Call:
    x = floats(4 + dice.size(), channels := dice.size(), *dice.shape(0, 1, 4))
    return Call(x, None, None, floats(channels), floats(channels), training=True)


REFERENCES = [
    Reference(
        "conv2d",
        conv2d,
        [
            Call(floats(2, 3, 7, 6), floats(4, 3, 3, 3), floats(4), padding=1),
            Call(floats(3, 4, 17, 21), floats(6, 2, 3, 2), None, (2, 3), (4, 0), (1, 2), 2),
            Call(floats(4, 5, 6), floats(4, 1, 2, 4), padding="same", groups=4),
            Call(floats(1, 8, 4, 4), floats(8, 8, 1, 1), floats(8)),
        ],
        [
            (Call(floats(3, 3), floats(1, 1, 1, 1)), "input must be"),
            (Call(floats(3, 4, 4), floats(2, 2, 1, 1)), "does not fit the 3 channels"),
            (Call(floats(1, 4, 4), floats(1, 1, 5, 1)), "larger than the padded input"),
            (Call(floats(1, 4, 4), floats(1, 1, 1, 1), None, 2, "same"), "needs a stride of 1"),
            (Call(floats(1, 4, 4), floats(1, 1, 1, 1), floats(2)), "bias must have shape"),
        ],
        varied=_varied_conv(2),
        sized=lambda m, n: Call(floats(m, 2, 2, n), floats(2, 2, 2, 3), floats(2), padding=1),
        peer="nn.functional.conv2d",
        # With padding, whether an infinite weight meets a zero is up to each implementation.
        awkward=Call(floats(2, 3, 5, 4), floats(4, 3, 1, 1), floats(4)),
        refuses_empty="no empty image",
    ),
    Reference(
        "conv1d",
        conv1d,
        [Call(floats(2, 4, 19), floats(6, 2, 3), floats(6), 2, 1, 3, 2)],
        [(Call(floats(2, 9), floats(2, 2, 3, 3)), "weight needs 3 axes")],
        varied=_varied_conv(1),
        sized=lambda m, n: Call(floats(m, 2, n), floats(2, 2, 3), padding=1),
        refuses_empty="no empty image",
        own_kernel=False,
    ),
    Reference(
        "max_pool2d",
        max_pool2d,
        [
            Call(floats(2, 3, 7, 6), 3, 2, 1),
            Call(floats(1, 41, 37), (2, 3), 2, (1, 0), (3, 2), True, return_indices=True),
            Call(floats(2, 35, 36), (33, 34), 1),
        ],
        [
            (Call(floats(1, 4, 4), 2, padding=2), "at most half"),
            (Call(floats(1, 4, 4), (1, 2, 3)), "one integer or 2"),
        ],
        varied=_varied_pool(dilation=(1, 2)),
        sized=lambda m, n: Call(floats(m, 1, 2, n), 3, 2, 1),
        peer="nn.functional.max_pool2d",
        refuses_empty="no empty image",
    ),
    Reference(
        "avg_pool2d",
        avg_pool2d,
        [
            Call(floats(2, 3, 7, 6), 3, 2, 1),
            Call(floats(1, 42, 38), 3, 2, 1, ceil_mode=True, count_include_pad=False),
            Call(floats(2, 35, 36), (33, 34), 1, divisor_override=7),
        ],
        [(Call(floats(1, 4, 4), 5), "larger than"), (Call(integers(1, 4, 4), 2), "float32")],
        varied=_varied_pool(count_include_pad=(False, True)),
        sized=lambda m, n: Call(floats(m, 1, 2, n), 3, 2, 1),
        peer="nn.functional.avg_pool2d",
        refuses_empty="no empty image",
    ),
    Reference(
        "batch_norm",
        batch_norm,
        [
            Call(floats(4, 3, 5, 2), None, None, floats(3), floats(3), training=True),
            Call(floats(4, 2, 9), _running(0.5, -1), _running(2, 0.25), floats(2), floats(2)),
            Call(floats(700, 2), _running(0, 0), _running(1, 1), training=True),
        ],
        [
            (Call(floats(1, 3), None, None, training=True), "more than 1 value"),
            (Call(floats(2, 2), None, None), "give running_mean and running_var"),
            (Call(floats(2, 2), floats(2), positive(2)), "cannot have requires_grad"),
        ],
        varied=_varied_batch_norm,
        sized=lambda m, n: Call(floats(4 * m, 2, n), None, None, training=True),
        peer=_torch_batch_norm,
    ),
    Reference(
        "pad",
        pad,
        [
            Call(floats(3, 5), (2, 1, -1, 3), value=1.5),
            Call(floats(2, 4, 5), (4, 1, 0, 3), "reflect"),
            Call(floats(2, 4, 5), (7, 2, 3, -1), "replicate"),
            Call(integers(2, 5), (5, 2), "circular"),
        ],
        [
            (Call(floats(3), (1,)), "must hold a pair"),
            (Call(floats(3), (3, 0), "reflect"), "cannot take pad"),
            (Call(floats(3), (-2, -2)), "cannot take pad"),
            (Call(integers(3), (1, 1), value=0.5), "does not fit int32"),
        ],
        varied=_varied_pad,
        sized=lambda m, n: Call(floats(m, n), (1, 2, 3, 0)),
        peer="nn.functional.pad",
        own_kernel=False,
    ),
    Reference(
        "dropout",
        dropout,
        [
            Call(floats(7, 33), 0.25, _RANDOM),
            Call(floats(9), 1, _RANDOM),
            Call(floats(), 0, _RANDOM),
        ],
        [(Call(floats(3), 1.5, _RANDOM), "at most 1"), (Call(floats(3), 0.5, 7), "ctx.random")],
        varied=lambda dice: Call(floats(*dice.shape(0)), dice.random(), _RANDOM),
        sized=lambda m, n: Call(floats(m, n), 0.5, _RANDOM),
    ),
]
