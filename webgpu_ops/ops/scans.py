"""Running sums and products."""

from numpy.typing import DTypeLike

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import BOOL, FLOAT32, INT32, DType, resolve
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted, copy
from ..kernels.map import empty_like, map_elements
from ..kernels.scan import scan_into
from ..kernels.views import View, view
from ..runtime.tensor import Tensor
from .elementwise import cast

__all__ = ["cumulative_prod", "cumulative_sum"]


def cumulative_sum(
    x: Tensor,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running sums along an axis. `include_initial` starts them with 0. Bools count as int32."""
    return _cumulative("sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Tensor,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running products along an axis. `include_initial` starts them with 1."""
    return _cumulative("prod", x, axis, dtype, include_initial)


def _cumulative(
    fold: str, x: Tensor, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Tensor:
    op = f"cumulative_{fold}"
    check.tensors(op, x=x)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{op}: axis is needed for x of shape {x.shape}")
    shape = x.shape or (1,)
    along = check.axis(op, 0 if axis is None else axis, shape)
    length, initial = shape[along], int(check.flag(op, "include_initial", include_initial))
    of = resolve(dtype) if dtype is not None else INT32 if x.dtype == BOOL else x.dtype
    if of == BOOL:
        raise ArgumentError(f"{op}: dtype must be a type of numbers, not bool")
    source = x if x.dtype in (of, BOOL) else cast(x, of)
    y = empty_like(x, (*shape[:along], initial + length, *shape[along + 1 :]), of)
    if initial:
        copy(view(y).sliced(along, 0, 1), int(fold == "prod"))
    scan_into(op, view(y).sliced(along, initial, length), view(source, shape), along, fold)
    original, saved = x.shape, [source] if fold == "prod" else []

    def backward(dy: Tensor) -> Gradients:
        own = view(dy).sliced(along, initial, length)
        if saved:
            dx = _product_gradient(op, view(saved[0], shape), own, along)
        else:
            dx = _sums_from_the_end(op, own, along, dy.dtype)
        return [dx._reshaped(original)]

    if of.kind == "f":
        record(op, [y], [source], backward, saved)
    return y


def _sums_from_the_end(op: str, x: View, axis: int, dtype: DType) -> Tensor:
    y, length = empty_like(x.base, x.shape, dtype), x.shape[axis]
    target, source = (each.sliced(axis, length - 1, length, -1) for each in (view(y), x))
    scan_into(op, target, source, axis)
    return y


def _product_gradient(op: str, x: View, dy: View, axis: int) -> Tensor:
    """Each later product over x. The first zero cannot be divided out, so it counts as 1."""

    def step(name: str, **read: Tensor | View) -> Tensor:
        y = empty_like(x.base, x.shape, FLOAT32)
        map_elements(op, "primitives/product_gradient", read, {"y": y}, step=name)
        return y

    def scanned(values: Tensor, fold: str) -> Tensor:
        y = empty_like(values)
        scan_into(op, view(y), view(values), axis, fold)
        return y

    zeros = scanned(step("is_zero", x=x), "sum")
    products = scanned(step("factors", x=x, zeros=zeros), "prod")
    before, after = (
        _sums_from_the_end(
            op, view(step(side, dy=dy, products=products, zeros=zeros)), axis, FLOAT32
        )
        for side in ("before", "after")
    )
    return converted(step("dx", x=x, zeros=zeros, before=before, after=after), x.base.dtype)
