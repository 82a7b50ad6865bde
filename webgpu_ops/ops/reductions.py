"""Sums, products and extremes over axes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import FLOAT32, INT32
from ..errors import ArgumentError, LimitError
from ..kernels.elementwise.evaluate import apply_into, converted
from ..kernels.map import empty_like, map_elements
from ..kernels.reduce import accumulator, collapsed, reduce_axes, summed, summed_integers
from ..kernels.views import Shape, positions, view
from ..runtime.tensor import Tensor
from ._shortcut import shortcut
from .data_types import astype
from .elementwise import where

__all__ = ["argmax", "argmin", "max", "mean", "min", "prod", "sum"]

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
    y = (summed_integers if x.dtype.kind in "iu" else summed)(op, x, axes)
    divisor = math.prod(shape[each] for each in axes) if op == "mean" else 1
    if x.dtype.kind == "f" and (divisor != 1 or x.dtype != FLOAT32):
        y = _divide(empty_like(x, y.shape), y, divisor)
    y = y._reshaped(_result_shape(op, shape, axes, keepdims))

    def backward(dy: Tensor) -> Gradients:
        return [_divide(empty_like(dy, shape), dy._reshaped(collapsed(shape, axes)), divisor)]

    record(op, [y], [x], backward)
    return y


@shortcut
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over one axis, several or all. Bools count as int32."""
    check.tensors("sum", x=x)
    return _total("sum", x, axis, keepdims)


@shortcut
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over one axis, several or all. Integers and bools give float32."""
    check.tensors("mean", x=x)
    return _total("mean", x if x.dtype.kind == "f" else converted(x, FLOAT32), axis, keepdims)


def prod(
    x: Tensor, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The product over one axis, several or all, of x as `dtype`. Bools count as int32."""
    check.tensors("prod", x=x)
    x = x if dtype is None else astype(x, dtype, copy=False)
    axes = check.axes("prod", axis, x.shape)
    y = converted(_product(x, axes), x.dtype if x.dtype.kind == "f" else accumulator(x.dtype))
    y = y._reshaped(_result_shape("prod", x.shape, axes, keepdims))

    def backward(dy: Tensor) -> Gradients:
        # The product of the others. A zero cannot be divided out, so zeros are counted instead.
        zero = x == 0
        factors = where(zero, 1, converted(x, FLOAT32))
        others = where(summed("prod", zero, axes) == zero, _product(factors, axes) / factors, 0)
        return [converted(others * dy._reshaped(collapsed(x.shape, axes)), x.dtype)]

    record("prod", [y], [x], backward, [x])
    return y


def _product(x: Tensor, axes: Shape) -> Tensor:
    total, folds = (
        empty_like(x, collapsed(x.shape, axes), accumulator(x.dtype)),
        (("product", ("total",)),),
    )
    reduce_axes(
        "prod", "reduce/values", x.shape, axes, folds, {"x": x}, {"total": total}, step="sum"
    )
    return total


def _extreme(op: str, x: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    """The first best value and its place. For a minimum, that value is still turned over."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        raise ArgumentError(f"{op}: axes {axes} of shape {x.shape} hold no elements")
    if count >= 2**31:
        raise LimitError(f"{op}: axes {axes} of shape {x.shape} hold more than int32 can count")
    shape = collapsed(x.shape, axes)
    best, place = empty_like(x, shape, accumulator(x.dtype)), empty_like(x, shape, INT32)
    read = {"x": view(x), "position": positions(x.shape, sorted(axes))}
    folds, write = (("max", ("best", "place")),), {"best": best, "place": place}
    template = "reduce/least" if op.endswith("min") else "reduce/values"
    reduce_axes(op, template, x.shape, axes, folds, read, write, step="max")
    return best, place


def _best_value(op: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    check.tensors(op, x=x)
    shape, axes = x.shape, check.axes(op, axis, x.shape)
    best, place = _extreme(op, x, axes)
    if op == "min":
        best = -best if x.dtype.kind == "f" else ~best
    y = converted(best, x.dtype)._reshaped(_result_shape(op, shape, axes, keepdims))

    def backward(dy: Tensor) -> Gradients:
        dx, position = empty_like(dy, shape), positions(shape, sorted(axes))
        read = {"dy": view(dy, place.shape), "place": view(place), "position": position}
        map_elements(op, "reduce/max_backward", read, {"dx": dx})
        return [dx]

    record(op, [y], [x], backward)
    return y


def _best_place(op: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    check.tensors(op, x=x)
    axes = check.axes(op, axis if axis is None else check.axis(op, axis, x.shape), x.shape)
    return _extreme(op, x, axes)[1]._reshaped(_result_shape(op, x.shape, axes, keepdims))


@shortcut
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest value over one axis, several or all. The first of equals takes the gradient."""
    return _best_value("max", x, axis, keepdims)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest value over one axis, several or all. The first of equals takes the gradient."""
    return _best_value("min", x, axis, keepdims)


def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first largest value along an axis, or in the flattened tensor."""
    return _best_place("argmax", x, axis, keepdims)


def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first smallest value along an axis, or in the flattened tensor."""
    return _best_place("argmin", x, axis, keepdims)
