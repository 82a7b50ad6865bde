"""Layers: ops together with their parameters.

Each takes a `seed` for its first weights, which are drawn as PyTorch draws them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from . import checks as check
from . import ops
from .context import Context
from .dtypes import Array
from .runtime.tensor import Tensor

__all__ = ["LSTM", "Embedding", "LayerNorm", "Linear", "Module", "RMSNorm", "SwiGLU"]

_Seed: TypeAlias = int | np.random.Generator | None


class Module:
    """A base for layers and models, which finds the parameters among its attributes."""

    def parameters(self) -> dict[str, Tensor]:
        """Each leaf tensor with `requires_grad`, by its path through modules, lists and dicts."""
        return dict(_parameters_in(self, "", {}))


def _parameters_in(
    value: object, path: str, seen: dict[int, object]
) -> Iterator[tuple[str, Tensor]]:
    if id(value) in seen:
        return
    seen[id(value)] = value  # held, so that no later object takes its id
    if isinstance(value, Tensor):
        if value.requires_grad and value._origin is None:
            yield path.removeprefix("."), value
    elif isinstance(value, Module):
        # A module within another may name its own parameters.
        names_its_own = path and type(value).parameters is not Module.parameters
        yield from _parameters_in(value.parameters() if names_its_own else vars(value), path, seen)
    elif isinstance(value, Mapping | list | tuple):
        for name, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _parameters_in(member, f"{path}.{name}", seen)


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
        self.eps = eps

    def __call__(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    """RMS norm over a last axis of `size`, with a weight."""

    def __init__(self, ctx: Context, size: int, eps: float = 1e-6) -> None:
        _check_sizes("RMSNorm", ctx, size=size)
        self.weight = _parameter(ctx, np.ones, size)
        self.eps = eps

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
        self.reverse = reverse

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
