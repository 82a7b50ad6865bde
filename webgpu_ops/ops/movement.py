"""Ops that only rearrange elements. Reshaping shares memory; the rest copy."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted, copy, materialized
from ..kernels.map import empty_like
from ..kernels.reduce import summed
from ..kernels.transpose import reordered
from ..kernels.views import Shape, View, view
from ..runtime.tensor import Tensor

__all__ = ["concat", "flatten", "reshape", "tile", "transpose"]


def _sharing(op: str, x: Tensor, shape: Shape) -> Tensor:
    y, original = x._reshaped(shape), x.shape
    record(op, [y], [x], lambda dy: [dy._reshaped(original)])
    return y


def reshape(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """The same memory in another shape. One size may be −1, for whatever is left."""
    check.tensors("reshape", x=x)
    sizes = check.integers("reshape", "shape", shape, least=-1)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if -1 in sizes or math.prod(sizes) != x.size:
        raise ArgumentError(f"reshape: x of shape {x.shape} cannot take the shape {shape}")
    return _sharing("reshape", x, sizes)


def flatten(x: Tensor, start_axis: int = 0) -> Tensor:
    """The same memory, with the axes from `start_axis` on merged into one."""
    check.tensors("flatten", x=x)
    start = check.axis("flatten", start_axis, x.shape or (1,), "start_axis")
    return _sharing("flatten", x, (*x.shape[:start], math.prod(x.shape[start:])))


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order; reversed by default."""
    check.tensors("transpose", x=x)
    order = check.axes("transpose", axes, x.shape, "axes")[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise ArgumentError(f"transpose: axes {axes} must name each axis of shape {x.shape} once")
    y, inverse = reordered(view(x).permuted(order)), np.argsort(order).tolist()
    record("transpose", [y], [x], lambda dy: [reordered(view(dy).permuted(inverse))])
    return y


def tile(x: Tensor, reps: int | Sequence[int]) -> Tensor:
    """x repeated `reps` times along each axis, as in NumPy."""
    check.tensors("tile", x=x)
    counts, original = check.integers("tile", "reps", reps, least=0), x.shape
    rank = max(x.ndim, len(counts))
    counts, sizes = ((1,) * (rank - len(each)) + each for each in (counts, original))
    paired = tuple(itertools.chain(*zip(counts, sizes, strict=True)))
    source = view(x, tuple(itertools.chain(*((1, size) for size in sizes)))).broadcast(paired)
    y = materialized(source)._reshaped(tuple(c * n for c, n in zip(counts, sizes, strict=True)))

    def backward(dy: Tensor) -> Gradients:
        total = summed("tile", view(dy, paired), range(0, len(paired), 2))
        return [converted(total, dy.dtype)._reshaped(original)]

    record("tile", [y], [x], backward)
    return y


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one type, joined along an axis."""
    if not isinstance(tensors, tuple | list) or not tensors:
        raise ArgumentError("concat: tensors must be a list of at least one Tensor")
    check.tensors("concat", **{f"tensors[{index}]": x for index, x in enumerate(tensors)})
    first = tensors[0]
    along = check.axis("concat", axis, first.shape)
    before, after = first.shape[:along], first.shape[along + 1 :]
    for index, x in enumerate(tensors):
        others = x.ndim, x.shape[:along], x.shape[along + 1 :]
        if x.dtype != first.dtype or others != (first.ndim, before, after):
            raise ArgumentError(
                f"concat: tensors[{index}], {x.dtype} of shape {x.shape}, cannot join "
                f"{first.dtype} of shape {first.shape} along axis {along}"
            )
    sizes = [x.shape[along] for x in tensors]
    spans = list(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
    y = empty_like(first, (*before, sum(sizes), *after))
    for x, span in zip(tensors, spans, strict=True):
        copy(view(y).sliced(along, *span), x)
    wanted = [x.requires_grad for x in tensors]

    def backward(dy: Tensor) -> Gradients:
        return [
            materialized(view(dy).sliced(along, *span)) if wants else None
            for span, wants in zip(spans, wanted, strict=True)
        ]

    record("concat", [y], tensors, backward)
    return y


def take_views(
    op: str, x: Tensor, pick: Callable[[View], list[View]], *, covers_all: bool = False
) -> list[Tensor]:
    """Copy out views of x that do not overlap."""
    outputs, shape, dtype = [materialized(part) for part in pick(view(x))], x.shape, x.dtype
    context = x._context

    def backward(*gradients: Tensor | None) -> Gradients:
        filled = covers_all and all(gradient is not None for gradient in gradients)
        dx = context._empty(shape, dtype) if filled else context.zeros(shape, dtype)
        for part, gradient in zip(pick(view(dx)), gradients, strict=True):
            if gradient is not None:
                copy(part, gradient)
        return [dx]

    record(op, outputs, [x], backward)
    return outputs


def basic_slice(x: Tensor, key: Any) -> Tensor:
    """x[key], for integers, slices, None and an ellipsis."""
    check.tensors("slice", x=x)
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        basic = item is None or item is ... or isinstance(item, slice | int | np.integer)
        if not basic or isinstance(item, bool):
            raise ArgumentError(
                f"slice: an index must be an integer, a slice, None or ..., not "
                f"{type(item).__name__}; take_along_axis and embedding index by tensors"
            )
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or items.count(...) > 1:
        raise ArgumentError(f"slice: {key!r} has too many indices for shape {x.shape}")
    if ... in items:
        at = items.index(...)
        items[at : at + 1] = [slice(None)] * spare
    return take_views("slice", x, lambda whole: [_indexed(whole, items)])[0]


def _indexed(source: View, items: list[Any]) -> View:
    axis = 0
    for item in items:
        if item is None:
            source, axis = source.inserted(axis), axis + 1
            continue
        size = source.shape[axis]
        try:
            chosen = range(size)[item]
        except (IndexError, TypeError, ValueError):
            raise ArgumentError(f"slice: {item!r} cannot index an axis of size {size}") from None
        if isinstance(chosen, int):
            source = source.picked(axis, chosen)
        else:
            source, axis = source.sliced(axis, chosen.start, len(chosen), chosen.step), axis + 1
    return source
