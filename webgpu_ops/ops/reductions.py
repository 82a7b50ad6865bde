"""Sums and maxima over axes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import FLOAT32, INT32
from ..errors import ArgumentError, LimitError
from ..kernels.elementwise.evaluate import apply_into, converted
from ..kernels.map import empty_like, map_elements
from ..kernels.reduce import accumulator, collapsed, reduce_axes, summed
from ..kernels.views import Shape, positions, view
from ..runtime.tensor import Tensor

__all__ = ["argmax", "max", "mean", "sum"]

Axes: TypeAlias = int | Sequence[int] | None


def _result_shape(op: str, shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if check.flag(op, "keepdims", keepdims):
        return collapsed(shape, axes)
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _divide(out: Tensor, x: Tensor, divisor: int) -> Tensor:
    apply_into("div", out, x, float(divisor))
    return out


def _total(op: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    shape, axes = x.shape, check.axes(op, axis, x.shape)
    y = summed(op, x, axes)
    divisor = math.prod(shape[each] for each in axes) if op == "mean" else 1
    if x.dtype.kind == "f" and (divisor != 1 or x.dtype != FLOAT32):
        y = _divide(empty_like(x, y.shape), y, divisor)
    y = y._reshaped(_result_shape(op, shape, axes, keepdims))

    def backward(dy: Tensor) -> Gradients:
        return [_divide(empty_like(dy, shape), dy._reshaped(collapsed(shape, axes)), divisor)]

    record(op, [y], [x], backward)
    return y


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over one axis, several or all. Bools count as int32."""
    check.tensors("sum", x=x)
    return _total("sum", x, axis, keepdims)


def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over one axis, several or all. Integers and bools give float32."""
    check.tensors("mean", x=x)
    return _total("mean", x if x.dtype.kind == "f" else converted(x, FLOAT32), axis, keepdims)


def _largest(op: str, x: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        raise ArgumentError(f"{op}: axes {axes} of shape {x.shape} hold no elements")
    if count >= 2**31:
        raise LimitError(f"{op}: axes {axes} of shape {x.shape} hold more than int32 can count")
    shape = collapsed(x.shape, axes)
    best, place = empty_like(x, shape, accumulator(x.dtype)), empty_like(x, shape, INT32)
    read = {"x": view(x), "position": positions(x.shape, sorted(axes))}
    folds, write = (("max", ("best", "place")),), {"best": best, "place": place}
    reduce_axes(op, "reduce/values", x.shape, axes, folds, read, write, step="max")
    return best, place


def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest value over one axis, several or all. The first of equals takes the gradient."""
    check.tensors("max", x=x)
    shape, axes = x.shape, check.axes("max", axis, x.shape)
    best, place = _largest("max", x, axes)
    y = converted(best, x.dtype)._reshaped(_result_shape("max", shape, axes, keepdims))

    def backward(dy: Tensor) -> Gradients:
        dx, position = empty_like(dy, shape), positions(shape, sorted(axes))
        read = {"dy": view(dy, place.shape), "place": view(place), "position": position}
        map_elements("max", "reduce/max_backward", read, {"dx": dx})
        return [dx]

    record("max", [y], [x], backward)
    return y


def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first largest value along an axis, or in the flattened tensor."""
    check.tensors("argmax", x=x)
    axes = check.axes(
        "argmax", axis if axis is None else check.axis("argmax", axis, x.shape), x.shape
    )
    return _largest("argmax", x, axes)[1]._reshaped(
        _result_shape("argmax", x.shape, axes, keepdims)
    )
