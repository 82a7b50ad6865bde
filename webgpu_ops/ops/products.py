"""The array API standard's products, which take integers and mixed types as well."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from .. import checks as check
from ..autograd.engine import wants_gradient
from ..dtypes import BOOL, FLOAT32
from ..errors import ArgumentError
from ..kernels.elementwise.builder import Builder
from ..kernels.elementwise.evaluate import copy
from ..kernels.elementwise.formula import TYPES, Formula
from ..kernels.map import empty_like
from ..kernels.reduce import Terms, sum_into
from ..kernels.views import view
from ..runtime.tensor import Tensor
from . import reductions
from .data_types import astype, promoted, result_type
from .manipulation import moveaxis
from .matmul import matmul
from .movement import reshape, transpose

__all__ = ["tensordot", "vecdot"]


def any_matmul(a: Any, b: Any) -> Tensor:
    """a @ b."""
    if isinstance(a, check.HOST_ARRAYS) or isinstance(b, check.HOST_ARRAYS):
        a, b = check.uploaded("matmul", (a, b))
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if a._dtype != b._dtype:
            a, b = promoted(a, b)
        if a._dtype.kind in "iu":
            return _integer_matmul(a, b)
    return matmul(a, b)


def matmul_in_place(a: Tensor, b: Any) -> Tensor:
    """`a @= b`. Where the result does not fit, or autograd records it, it is a new tensor."""
    y = any_matmul(a, b)
    if (y.shape, y.dtype.kind) != (a.shape, a.dtype.kind) or wants_gradient(y):
        if trace := a._context._queue.trace():
            trace.note_rebinding(a)
        return y
    copy(a, y)
    return a


def _integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    check.tensors("matmul", a=a, b=b)
    left = view(a).inserted(0) if a.ndim == 1 else view(a)
    right = view(b).inserted(1) if b.ndim == 1 else view(b)
    if 0 in (a.ndim, b.ndim) or left.shape[-1] != right.shape[-2]:
        raise ArgumentError(f"matmul: cannot multiply a of shape {a.shape} by b of shape {b.shape}")
    batch = check.broadcast("matmul", a=left.shape[:-2], b=right.shape[:-2])
    (m, k), n = left.shape[-2:], right.shape[-1]
    y = empty_like(a, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))
    shape = (*batch, m, k, n)
    factors = [right.inserted(-3).broadcast(shape), left.inserted(-1).broadcast(shape)]
    terms = Terms(_times(TYPES[a.dtype]), factors, shape)
    sum_into("matmul", view(y, (*batch, m, 1, n)), terms, [len(shape) - 2])
    return y


@cache
def _times(of: str) -> Formula:
    builder = Builder()
    return builder.finish(builder.apply("mul", [builder.input(n, of) for n in (0, 1)]), of)[0]


def tensordot(a: Tensor, b: Tensor, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Sums of products over pairs of axes. A number pairs the last of a with the first of b."""
    op = "tensordot"
    check.tensors(op, a=a, b=b)
    if not isinstance(axes, tuple | list):
        if (count := check.integer(op, "axes", axes, least=0)) > min(a.ndim, b.ndim):
            raise ArgumentError(f"{op}: a {a.shape} and b {b.shape} do not both have {count} axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"{op}: axes must be a number, or a pair of lists")
    of_a, of_b = (
        check.axes(op, check.integers(op, "axes", each), x.shape, "axes")
        for each, x in zip(axes, (a, b), strict=True)
    )
    inner = [a.shape[axis] for axis in of_a]
    if inner != [b.shape[axis] for axis in of_b]:
        raise ArgumentError(
            f"{op}: axes {of_a} of a {a.shape} and {of_b} of b {b.shape} differ in size"
        )
    rest_a, rest_b = ([n for n in range(x.ndim) if n not in of] for x, of in ((a, of_a), (b, of_b)))
    rows, columns = [a.shape[axis] for axis in rest_a], [b.shape[axis] for axis in rest_b]
    left = reshape(_ordered(a, [*rest_a, *of_a]), (math.prod(rows), math.prod(inner)))
    right = reshape(_ordered(b, [*of_b, *rest_b]), (math.prod(inner), math.prod(columns)))
    return reshape(any_matmul(left, right), rows + columns)


def _ordered(x: Tensor, axes: list[int]) -> Tensor:
    return x if axes == sorted(axes) else transpose(x, axes)


def vecdot(a: Tensor, b: Tensor, axis: int = -1) -> Tensor:
    """Dot products along an axis of each. The other axes broadcast."""
    op = "vecdot"
    check.tensors(op, a=a, b=b)
    of_a, of_b = (check.axis(op, axis, x.shape) - x.ndim for x in (a, b))
    if a.shape[of_a] != b.shape[of_b]:
        raise ArgumentError(f"{op}: a {a.shape} and b {b.shape} differ in size along axis {axis}")
    if (dtype := result_type(a, b)) == BOOL:
        raise ArgumentError(f"{op}: a and b are both bool; cast one of them")
    if of_a != of_b:
        a, b, of_a = moveaxis(a, of_a, -1), moveaxis(b, of_b, -1), -1
    check.broadcast(op, a=a.shape, b=b.shape)
    wide = astype(a, FLOAT32 if dtype.kind == "f" else dtype, copy=False)
    return astype(reductions.sum(wide * b, of_a), dtype, copy=False)
