"""Batch norm. Statistics are always worked out in float32."""

import math
from functools import cache

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import FLOAT32
from ..errors import ArgumentError
from ..kernels.elementwise.builder import Builder
from ..kernels.elementwise.evaluate import converted, evaluate
from ..kernels.elementwise.formula import Formula
from ..kernels.map import Input, empty_like, map_elements
from ..kernels.reduce import reduce_axes, sums
from ..kernels.views import view
from ..runtime.dispatch.launch import Variable
from ..runtime.tensor import Tensor

__all__ = ["batch_norm"]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """(x − mean) / √(variance + eps) · weight + bias, for each channel along axis 1.

    In `training` the statistics are the batch's, and they move the running ones in place.
    """
    op, x = "batch_norm", input
    running = check.given(running_mean=running_mean, running_var=running_var)
    parameters = check.given(weight=weight, bias=bias)
    check.tensors(op, input=x, **running, **parameters)
    check.has_axes(op, "input", x, 2)
    check.floats(op, input=x)
    for name, each in (running | parameters).items():
        check.floats(op, **{name: each})
        check.shape_is(op, name, each, x.shape[1:2], f"for input of shape {x.shape}")
    training = check.flag(op, "training", training)
    momentum, eps = check.number(op, "momentum", momentum, 0), check.number(op, "eps", eps, 0)
    if len(running) != 2 and (running or not training):
        raise ArgumentError(f"{op}: give running_mean and running_var, or in training neither")
    if any(map(wants_gradient, running.values())):
        raise ArgumentError(f"{op}: running_mean and running_var cannot have requires_grad")
    if training and len({each._storage.buffer for each in running.values()}) < len(running):
        raise ArgumentError(f"{op}: running_mean and running_var must not share memory")
    shape = (*x.shape[:2], math.prod(x.shape[2:]))
    count, channel = shape[0] * shape[2], (1, shape[1], 1)
    if training and count == 1:
        raise ArgumentError(f"{op}: training needs more than 1 value a channel, not {x.shape}")

    def sum_over_batch(step: str, **read: Input) -> dict[str, Tensor]:
        found = {name: empty_like(x, channel, FLOAT32) for name in ("total", "product")}
        reduce_axes(op, "norms/batch_sums", shape, (0, 2), sums(*found), read, found, step=step)
        return found

    source, y = view(x, shape), empty_like(x)
    mean, rstd = (empty_like(x, channel, FLOAT32) for _ in range(2))
    kept = {name: view(each, channel) for name, each in running.items()}
    write, read = {"mean": mean, "rstd": rstd}, dict[str, Input](eps=eps)
    if training:
        first = {name: empty_like(mean) for name in ("mean", "factor")}
        read["count"] = float(max(count, 1))
        map_elements(
            op, "norms/batch", read | sum_over_batch("sizes", x=source), first, step="estimate"
        )
        read |= sum_over_batch("spread", x=source, **first)
        read |= {"estimate": first["mean"], "factor": first["factor"]}
        read["momentum"] = Variable(momentum, "f32")
        map_elements(op, "norms/batch", read, write, kept if count else {}, step="statistics")
    else:
        map_elements(op, "norms/batch", read | kept, write, step="running")
    scale: Input = 1.0 if weight is None else view(weight, channel)
    shift: Input = 0.0 if bias is None else view(bias, channel)
    formula, reads = _normalized()
    inputs: list[Input] = [source, mean, rstd, scale, shift]
    evaluate(op, formula, [inputs[position] for position in reads], [view(y, shape)])
    wants_dx, dtypes = wants_gradient(x), {n: each.dtype for n, each in parameters.items()}

    def backward(dy: Tensor) -> Gradients:
        given = view(dy, shape)
        totals, dx = sum_over_batch("gradient", x=source, mean=mean, factor=rstd, dy=given), None
        if wants_dx:
            dx, read = empty_like(dy), dict[str, Input](dy=given, rstd=rstd, weight=scale)
            if training:
                read |= totals | {"x": source, "mean": mean, "share": 1 / max(count, 1)}
            map_elements(op, "norms/batch", read, {"dx": view(dx, shape)}, step="dx")
        found = {"weight": totals["product"], "bias": totals["total"]}
        found = {
            name: converted(found[name], of)._reshaped(shape[1:2]) for name, of in dtypes.items()
        }
        return [dx, found.get("weight"), found.get("bias")]

    record(op, [y], [x, weight, bias], backward, [x, weight])
    return y


@cache
def _normalized() -> tuple[Formula, list[int]]:
    """A formula, so that `compile` can fuse it with what follows."""
    builder = Builder()
    x, mean, rstd, weight, bias = (builder.input(position, "f32") for position in range(5))
    scaled = builder.apply(
        "mul", [builder.apply("sub", [x, mean]), builder.apply("mul", [rstd, weight])]
    )
    return builder.finish(builder.apply("add", [scaled, bias]), "f32")
