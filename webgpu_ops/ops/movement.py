"""Ops that only rearrange elements. Reshaping shares memory; the rest copy."""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted, copy, materialized
from ..kernels.map import empty_like
from ..kernels.reduce import summed
from ..kernels.transpose import reordered
from ..kernels.views import Shape, View, view
from ..runtime.dims import Dims, dims, plain
from ..runtime.sizes import Size, same
from ..runtime.tensor import Tensor

__all__ = ["concat", "flatten", "reshape", "tile", "transpose"]

# Live tensors that were reshaped, or came of that, by id.
_RESHAPED: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def has_alias(x: Tensor) -> bool:
    """Whether another tensor shares the memory of x, and has a way back of its own."""
    others = (each() for each in _RESHAPED.valuerefs()) if id(x) in _RESHAPED else ()
    return any(y is not None and y is not x and y._storage is x._storage for y in others)


def _sharing(op: str, x: Tensor, shape: Shape) -> Tensor:
    y, original = x._reshaped(shape), x.shape
    _RESHAPED[id(x)], _RESHAPED[id(y)] = x, y
    record(op, [y], [x], lambda dy: [dy._reshaped(original)])
    return y


def reshape(x: Tensor, shape: int | Size | Sequence[int | Size]) -> Tensor:
    """The same memory in another shape. One size may be −1, for whatever is left."""
    check.memory("reshape", x=x)
    sizes = check.shape("reshape", shape, least=-1)
    known = math.prod(size for size in sizes if not same(size, -1))
    if plain(sizes).count(-1) == 1 and not same(known, 0):
        sizes = dims(x.size // known if same(size, -1) else size for size in sizes)
    if -1 in plain(sizes) or not same(math.prod(sizes), x.size):
        always = " at all sizes" * (Dims in (type(sizes), type(x.shape)))
        raise ArgumentError(f"reshape: x of shape {x.shape} cannot take the shape {shape}{always}")
    return _sharing("reshape", x, sizes)


def flatten(x: Tensor, start_axis: int = 0) -> Tensor:
    """The same memory, with the axes from `start_axis` on merged into one."""
    check.memory("flatten", x=x)
    start = check.axis("flatten", start_axis, x.shape or (1,), "start_axis")
    return _sharing("flatten", x, dims((*x.shape[:start], math.prod(x.shape[start:]))))


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order; reversed by default."""
    check.tensors("transpose", x=x)
    order = check.axes("transpose", axes, x.shape, "axes")[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise ArgumentError(f"transpose: axes {axes} must name each axis of shape {x.shape} once")
    y, inverse = reordered(view(x).permuted(order)), np.argsort(order).tolist()
    y._is_slice = True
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
    check.several("concat", "tensors", tensors)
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
