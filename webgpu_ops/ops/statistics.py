"""Spreads, counts and differences, each composed of other ops."""

import math

from .. import checks as check
from ..dtypes import BOOL, FLOAT32
from ..runtime.tensor import Tensor
from . import reductions
from .data_types import astype, promoted
from .elementwise import apply
from .movement import concat
from .reductions import Axes

__all__ = ["all", "any", "count_nonzero", "diff", "std", "var"]


def var(x: Tensor, axis: Axes = None, keepdims: bool = False, *, correction: float = 0) -> Tensor:
    """The sum of squared gaps from the mean, over their number less `correction`."""
    return _spread("var", x, axis, keepdims, correction)


def std(x: Tensor, axis: Axes = None, keepdims: bool = False, *, correction: float = 0) -> Tensor:
    """The square root of `var`, with gradient 0 where that is 0."""
    return _spread("std", x, axis, keepdims, correction)


def _spread(op: str, x: Tensor, axis: Axes, keepdims: bool, correction: float) -> Tensor:
    axes, count = _axes(op, x, axis, keepdims)
    freedom = count - check.number(op, "correction", correction)
    wide = astype(x, FLOAT32, copy=False)
    squares = apply("_square", wide - reductions.mean(wide, axes, keepdims=True))
    y = reductions.sum(squares, axes, keepdims) / (freedom if freedom > 0 else math.nan)
    y = apply("_deviation", y, name=op) if op == "std" else y
    return astype(y, x.dtype, copy=False) if x.dtype.kind == "f" else y


def count_nonzero(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not 0, as int32."""
    axes, _ = _axes("count_nonzero", x, axis, keepdims)
    return reductions.sum(astype(x, BOOL, copy=False), axes, keepdims)


def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is not 0."""
    axes, _ = _axes("any", x, axis, keepdims)
    return count_nonzero(x, axes, keepdims) > 0


def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element is 0."""
    axes, count = _axes("all", x, axis, keepdims)
    return count_nonzero(x, axes, keepdims) == count


def _axes(op: str, x: Tensor, axis: Axes, keepdims: bool) -> tuple[tuple[int, ...], int]:
    """The axes, and how many elements they hold."""
    check.tensors(op, x=x)
    check.flag(op, "keepdims", keepdims)
    axes = check.axes(op, axis, x.shape)
    return axes, math.prod(x.shape[each] for each in axes)


def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    *,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it along an axis, `n` times over."""
    check.tensors("diff", x=x, **check.given(prepend=prepend, append=append))
    along, order = check.axis("diff", axis, x.shape), check.integer("diff", "n", n, least=0)
    if len(parts := check.given(prepend=prepend, x=x, append=append)) > 1 or not order:
        x = concat(promoted(*parts.values()), along)
    later, earlier = ((*[slice(None)] * along, each) for each in (slice(1, None), slice(-1)))
    for _ in range(min(order, x.shape[along] + 1)):
        x = apply("!=" if x.dtype == BOOL else "sub", x[later], x[earlier], name="diff")
    return x
