"""Layers: ops together with their parameters.

Each takes a `seed` for its first weights, which are drawn as PyTorch draws them.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from . import checks as check
from . import ops
from .context import Context
from .dtypes import Array
from .errors import ArgumentError
from .ops.batch_norm import batch_norm
from .ops.convolution import Sizes, per_axis
from .ops.dropout import dropout, probability
from .random import Generator
from .runtime.capture.trace import attribute
from .runtime.tensor import Tensor

__all__ = [
    "LSTM",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "Pad",
    "RMSNorm",
    "SwiGLU",
]

_Seed: TypeAlias = int | np.random.Generator | None


class Module:
    """A base for layers and models, which finds the parameters among its attributes.

    One that defines `forward` is callable.
    """

    training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        owner = next(each for each in cls.__mro__ if "__call__" in vars(each))
        if "forward" in vars(cls) and owner is not Module and owner.__module__ == __name__:
            warnings.warn(
                f"calling a {cls.__name__} runs {owner.__name__}.__call__, not its forward; "
                "override __call__ instead",
                stacklevel=2,
            )

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if not hasattr(self, "forward"):
            raise TypeError(f"'{type(self).__name__}' object is not callable: define forward")
        return self.forward(*arguments, **named)

    def parameters(self) -> dict[str, Tensor]:
        """Each leaf tensor with `requires_grad`, by its path through modules, lists and dicts."""
        found = _members(self, "", {}, as_named=True)
        return {
            path: x
            for path, x in found
            if isinstance(x, Tensor) and x.requires_grad and x._origin is None
        }

    def buffers(self) -> dict[str, Tensor]:
        """Batch norms' running statistics, by path. Save them beside the parameters."""
        return {
            f"{path}.{name}".removeprefix("."): getattr(layer, name)
            for path, layer in _members(self, "", {})
            if isinstance(layer, _BatchNorm)
            for name in ("running_mean", "running_var")
        }

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module within. Dropout and batch norm look at it."""
        mode = check.flag("train", "mode", mode)
        for _, member in list(_members(self, "", {})):
            if isinstance(member, Module):
                member.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return Module.train(self, False)


def _members(
    value: object, path: str, seen: dict[int, object], *, as_named: bool = False
) -> Iterator[tuple[str, object]]:
    """With `as_named`, a module within another may name its own parameters."""
    if id(value) in seen:
        return
    seen[id(value)] = value  # held, so that no later object takes its id
    yield path.removeprefix("."), value
    if isinstance(value, Module):
        own = as_named and path and type(value).parameters is not Module.parameters
        yield from _members(
            value.parameters() if own else vars(value), path, seen, as_named=as_named
        )
    elif isinstance(value, Mapping | list | tuple):
        for name, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _members(member, f"{path}.{name}", seen, as_named=as_named)


def _check_sizes(layer: str, ctx: Context, **sizes: int) -> None:
    check.context(layer, ctx)
    for name, size in sizes.items():
        check.integer(layer, name, size, least=1)


def _parameter(ctx: Context, values: Callable[[tuple[int, ...]], Array], *shape: int) -> Tensor:
    tensor = ctx.empty(shape)  # First, so that the device refuses a size before NumPy tries it.
    tensor.write(values(tensor.shape))
    tensor.requires_grad = True
    return tensor


def _uniform(ctx: Context, random: np.random.Generator, fan_in: int, *shape: int) -> Tensor:
    return _parameter(ctx, lambda of: (2 * random.random(of, "float32") - 1) / fan_in**0.5, *shape)


class Linear(Module):
    """x · weightᵀ + bias."""

    def __init__(
        self,
        ctx: Context,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        seed: _Seed = None,
    ) -> None:
        _check_sizes("Linear", ctx, in_features=in_features, out_features=out_features)
        random = check.generator("Linear", seed)
        self.weight = _uniform(ctx, random, in_features, out_features, in_features)
        has_bias = bias is not None and check.flag("Linear", "bias", bias)
        self.bias = _uniform(ctx, random, in_features, out_features) if has_bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class LayerNorm(Module):
    """Layer norm over a last axis of `size`, with a weight and a bias."""

    def __init__(self, ctx: Context, size: int, eps: float = 1e-5) -> None:
        _check_sizes("LayerNorm", ctx, size=size)
        self.weight = _parameter(ctx, np.ones, size)
        self.bias = _parameter(ctx, np.zeros, size)
        self.eps = check.number("LayerNorm", "eps", eps, 0)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    """RMS norm over a last axis of `size`, with a weight."""

    def __init__(self, ctx: Context, size: int, eps: float = 1e-6) -> None:
        _check_sizes("RMSNorm", ctx, size=size)
        self.weight = _parameter(ctx, np.ones, size)
        self.eps = check.number("RMSNorm", "eps", eps, 0)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.weight, eps=self.eps)


class Embedding(Module):
    """A table of `count` rows, looked up by id."""

    def __init__(self, ctx: Context, count: int, width: int, *, seed: _Seed = None) -> None:
        _check_sizes("Embedding", ctx, count=count, width=width)
        normal = check.generator("Embedding", seed).standard_normal
        self.weight = _parameter(ctx, lambda shape: normal(shape, "float32"), count, width)

    def __call__(self, ids: Tensor) -> Tensor:
        return ops.embedding(self.weight, ids)


class SwiGLU(Module):
    """The feed-forward block down(silu(gate(x)) · up(x)). `d_ff` defaults to 4 · `d_model`."""

    def __init__(
        self, ctx: Context, d_model: int, d_ff: int | None = None, *, seed: _Seed = None
    ) -> None:
        _check_sizes("SwiGLU", ctx, d_model=d_model)
        d_ff = 4 * d_model if d_ff is None else check.integer("SwiGLU", "d_ff", d_ff, least=1)
        random = check.generator("SwiGLU", seed)
        self.gate = Linear(ctx, d_model, d_ff, seed=random)
        self.up = Linear(ctx, d_model, d_ff, seed=random)
        self.down = Linear(ctx, d_ff, d_model, seed=random)

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(ops.swiglu(self.gate(x), self.up(x)))


class LSTM(Module):
    """`ops.lstm` after a linear layer, on rows of (rows, `input_size`) packed end to end."""

    def __init__(
        self,
        ctx: Context,
        input_size: int,
        hidden_size: int,
        *,
        peepholes: bool = False,
        reverse: bool = False,
        seed: _Seed = None,
    ) -> None:
        _check_sizes("LSTM", ctx, input_size=input_size, hidden_size=hidden_size)
        random, hidden = check.generator("LSTM", seed), hidden_size
        self.input_weight = _uniform(ctx, random, hidden, 4 * hidden, input_size)
        self.bias = _uniform(ctx, random, hidden, 4 * hidden)
        self.weight = _uniform(ctx, random, hidden, hidden, 4 * hidden)
        has_peepholes = peepholes is not None and check.flag("LSTM", "peepholes", peepholes)
        self.peepholes = _uniform(ctx, random, hidden, 3, hidden) if has_peepholes else None
        self.reverse = reverse is not None and check.flag("LSTM", "reverse", reverse)

    def __call__(
        self, x: Tensor, starts: Sequence[int], initial: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Every step's (output, cell)."""
        gates = ops.linear(x, self.input_weight, self.bias)
        return ops.lstm(
            gates,
            self.weight,
            starts,
            peepholes=self.peepholes,
            initial=initial,
            reverse=self.reverse,
        )


class _Conv(Module):
    _axes: int

    def __init__(
        self,
        ctx: Context,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | Literal["valid", "same"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        seed: _Seed = None,
    ) -> None:
        layer, axes = type(self).__name__, self._axes
        _check_sizes(layer, ctx, in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{layer}: {groups} groups must divide in_channels and out_channels"
            )
        shape = (in_channels // groups, *per_axis(layer, "kernel_size", kernel_size, axes, 1))
        self.stride = per_axis(layer, "stride", stride, axes, 1)
        self.dilation = per_axis(layer, "dilation", dilation, axes, 1)
        if isinstance(padding, str):
            check.choice(layer, "padding", padding, ("valid", "same"))
        else:
            padding = per_axis(layer, "padding", padding, axes, 0)
        self.padding, self.groups = padding, groups
        random, fan_in = check.generator(layer, seed), math.prod(shape)
        self.weight = _uniform(ctx, random, fan_in, out_channels, *shape)
        has_bias = check.flag(layer, "bias", bias)
        self.bias = _uniform(ctx, random, fan_in, out_channels) if has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        op = ops.conv1d if self._axes == 1 else ops.conv2d
        return op(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """`ops.conv1d`, with a weight and a bias."""

    _axes = 1


class Conv2d(_Conv):
    """`ops.conv2d`, with a weight and a bias."""

    _axes = 2


class MaxPool2d(Module):
    """`ops.max_pool2d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self._settings = kernel_size, stride, padding, dilation, ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return ops.max_pool2d(x, *self._settings)


class AvgPool2d(Module):
    """`ops.avg_pool2d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._settings = (
            kernel_size,
            stride,
            padding,
            ceil_mode,
            count_include_pad,
            divisor_override,
        )

    def forward(self, x: Tensor) -> Tensor:
        return ops.avg_pool2d(x, *self._settings)


class Pad(Module):
    """`ops.pad`."""

    def __init__(
        self,
        pad: Sequence[int],
        mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
        value: float | None = None,
    ) -> None:
        self._settings = pad, mode, value

    def forward(self, x: Tensor) -> Tensor:
        return ops.pad(x, *self._settings)


class _BatchNorm(Module):
    def __init__(
        self, ctx: Context, num_features: int, eps: float = 1e-5, momentum: float = 0.1
    ) -> None:
        layer = type(self).__name__
        _check_sizes(layer, ctx, num_features=num_features)
        self.eps = check.number(layer, "eps", eps, 0)
        self.momentum = check.number(layer, "momentum", momentum, 0)
        self.weight = _parameter(ctx, np.ones, num_features)
        self.bias = _parameter(ctx, np.zeros, num_features)
        self.running_mean, self.running_var = ctx.zeros(num_features), ctx.full(num_features, 1)

    def forward(self, x: Tensor) -> Tensor:
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return batch_norm(x, *tensors, attribute(self, "training"), self.momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """`ops.batch_norm` of (batch, channels) or (batch, channels, length)."""


class BatchNorm2d(_BatchNorm):
    """`ops.batch_norm` of (batch, channels, height, width)."""


class Dropout(Module):
    """`ops.dropout` while `training`, with a generator of its own."""

    def __init__(self, ctx: Context, p: float = 0.5, *, seed: _Seed = None) -> None:
        check.context("Dropout", ctx)
        self.p = probability("Dropout", p)
        self.generator = Generator(ctx, seed)

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.generator) if attribute(self, "training") else x
