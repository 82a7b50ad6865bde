"""Dropout."""

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import materialized
from ..kernels.map import empty_like
from ..kernels.random import RandomStream, advance, draw
from ..kernels.views import view
from ..runtime.dispatch.launch import Variable
from ..runtime.tensor import Tensor

__all__ = ["dropout"]


def probability(op: str, p: float) -> float:
    if (p := check.number(op, "p", p, 0)) > 1:
        raise ArgumentError(f"{op}: p must be at most 1, not {p}")
    return p


def dropout(x: Tensor, p: float, generator: RandomStream) -> Tensor:
    """Each element becomes 0 with probability p, and the rest are divided by 1 − p."""
    op = "dropout"
    if not isinstance(generator, RandomStream):
        kind = f"{type(generator).__module__}.{type(generator).__name__}".removeprefix("builtins.")
        raise ArgumentError(f"{op}: generator must come from ctx.random, not be a {kind}")
    check.floats(op, x=x)
    check.tensors(op, x=x, generator=generator._state)
    p = probability(op, p)
    count = Variable(min(round(p * 2**32), 2**32 - 1), "u32")
    scale = Variable(1 / (1 - p) if p < 1 else 0.0, "f32")
    # The gradient draws the same mask again, from a copy of the state.
    state = materialized(view(generator._state)) if wants_gradient(x) else generator._state

    def masked(values: Tensor) -> Tensor:
        y = empty_like(values)
        draw(op, op, y, state, {"x": values, "count": count, "scale": scale})
        return y

    def backward(dy: Tensor) -> Gradients:
        return [masked(dy)]

    y = masked(x)
    advance(op, generator._state, y.size)
    record(op, [y], [x], backward)
    return y
