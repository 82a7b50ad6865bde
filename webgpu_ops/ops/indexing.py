"""x[key] and x[key] = value, as in NumPy, and the ops that are indexing by another name."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import BOOL, FLOAT32, host_array, numbers
from ..errors import ArgumentError
from ..kernels.elementwise.builder import variable
from ..kernels.elementwise.evaluate import apply_into, converted, copy, materialized
from ..kernels.elementwise.formula import TYPES
from ..kernels.gather import gather_rows
from ..kernels.map import empty_like
from ..kernels.reduce import sum_to
from ..kernels.scatter import add_rows, assign_rows
from ..kernels.views import Shape, View, coalesce, view
from ..runtime.dims import Dims, dims, same_dims
from ..runtime.dispatch.launch import Variable
from ..runtime.tensor import Tensor
from .creation import arange
from .manipulation import broadcast_to, expand_dims
from .movement import flatten, has_alias, reshape, take_views
from .scans import cumulative_sum
from .selection import BadIndex, Selection, select
from .sorting import searchsorted

__all__ = ["repeat", "take"]

_Value = View | Variable


def get_item(x: Tensor, key: Any, op: str = "slice") -> Tensor:
    if type(x._dims) is Dims and (whole := _whole_shape(x, key)):
        check.elements(op, x=x)
        y = reshape(x.copy(), whole)
        y._is_slice = True
        return y
    check.tensors(op, x=x)
    selection = select(op, x, key)
    if not selection.arrays:
        (y,) = take_views(op, x, lambda whole: [selection.within(whole)])
        y._is_slice = True
        return y
    rows, shape = selection.rows(op, x), x.shape
    selection = selection._replace(arrays=[(rows, ())])  # so that backward holds no mask
    y = _gathered(op, x, selection, rows)

    def backward(dy: Tensor) -> Gradients:
        dx = dy._context.zeros(shape, FLOAT32)
        _on_rows(op, add_rows, dx, selection, rows, view(dy))
        return [converted(dx, dy.dtype)]

    record(op, [y], [x], backward)
    return y


def _whole_shape(x: Tensor, key: Any) -> Shape | None:
    """That of x[key], if the key has only `:`, `...` and None, which suit any sizes."""
    items = list(key) if isinstance(key, tuple) else [key]
    colons = sum(type(item) is slice and item == slice(None) for item in items)
    ellipses = sum(item is ... for item in items)
    added = sum(item is None for item in items)
    if colons + ellipses + added < len(items) or colons > x.ndim or ellipses > 1:
        return None
    own, shape = iter(x.shape), []
    for item in items:
        count = x.ndim - colons if item is ... else 1
        shape += [1 if item is None else next(own) for _ in range(count)]
    return dims([*shape, *own])


def _merged(source: View, *counts: int) -> View | None:
    """The view with each run of that many axes as one axis, if its strides allow."""
    for axis, count in enumerate(counts):
        rank = len(source.shape)
        source = coalesce({"x": source}, axis, axis + count)["x"]
        if len(source.shape) != rank - count + 1:
            return None
    return source


def _merged_or_copied(source: View, *counts: int) -> View:
    if source.size and (merged := _merged(source, *counts)):
        return merged
    sizes = iter(source.shape)
    shape = tuple(math.prod(next(sizes) for _ in range(count)) for count in counts)
    return view(materialized(source), shape)


def _gathered(op: str, x: Tensor, selection: Selection, rows: Tensor) -> Tensor:
    source = selection.within(view(x))
    before, after = selection.around(source.shape)
    y = empty_like(x, (*before, *rows.shape, *after))
    if y.size:
        table = _merged_or_copied(source, *map(len, selection.groups))
        batch, _, width = table.shape
        ids = view(rows, (rows.size,)).inserted(0, batch)
        gather_rows(op, view(y, (batch, rows.size, width)), table, ids)
    return y


def _on_rows(
    op: str,
    launch: Callable[[str, View, View, View], Any],
    x: Tensor,
    selection: Selection,
    rows: Tensor,
    values: View,
) -> Any:
    """Change x by a launcher of kernels/scatter.py. `values` has the shape of x[key]."""
    before, indexed, after = map(len, selection.groups)

    def rows_first(each: View, count: int) -> View:
        rest = range(before + count, before + count + after)
        return each.permuted([*range(before, before + count), *range(before), *rest])

    if not values.size:
        return None
    target = rows_first(selection.within(view(x)), indexed)
    table = _merged_or_copied(target, indexed, before + after)
    given = _merged_or_copied(rows_first(values, rows.ndim), rows.ndim, before + after)
    result = launch(op, table, given, view(rows, (rows.size,)))
    if table.base is not x:
        copy(target, view(table.base, target.shape))
    return result


class _Assignment(NamedTuple):
    """`put` writes a value of this shape, and `gradient` gives that value's from the tensor's."""

    shape: Shape
    put: Callable[[Tensor, _Value], None]
    gradient: Callable[[Tensor], Tensor]


def set_item(x: Tensor, key: Any, value: Any) -> None:
    op = "assignment"
    if type(x._dims) is Dims and _set_at_any_size(op, x, key, value):
        return
    check.tensors(op, x=x)
    selection, source = select(op, x, key), _value(op, x, value)
    differentiable = wants_gradient(x) or (wants_gradient(source) and x.dtype.kind == "f")
    if differentiable:
        _check_differentiable(op, x)
    given = source.shape if isinstance(source, Tensor) else ()
    if not selection.arrays:
        plan = _to_slice(x, selection)
    elif mask := _lone_mask(selection, given):
        plan, given = _to_mask(x, selection, mask[0], given, differentiable)
    else:
        plan = _to_rows(op, x, selection)
    # NumPy drops a value's leading axes of size 1.
    while len(given) > len(plan.shape) and given[0] == 1:
        given = given[1:]
    pairs = zip(given[::-1], plan.shape[::-1], strict=False)
    if len(given) > len(plan.shape) or any(own not in (1, size) for own, size in pairs):
        raise ArgumentError(
            f"{op}: a value of shape {np.shape(source)} does not broadcast to {plan.shape}"  # type: ignore[arg-type]
        )
    if not isinstance(source, Tensor):
        plan.put(x, source)
    else:
        plan.put(x, view(converted(source, x.dtype), given).broadcast(plan.shape))
    if differentiable:
        _record_assignment(op, x, source, given, plan)


def _set_at_any_size(op: str, x: Tensor, key: Any, value: Any) -> bool:
    """Whether it was elementwise, and so is done: all of x, or one value under a mask."""
    masked = isinstance(key, Tensor) and key.dtype == BOOL and same_dims(key.shape, x.shape)
    shape = () if masked and not np.ndim(value) else _whole_shape(x, key)
    if shape is None or wants_gradient(x) or wants_gradient(value):
        return False
    check.elements(op, x=x, **{"index": key} if masked else {})
    source = _value(op, x, value, check.elements)
    if isinstance(source, Tensor):
        if not same_dims(check.broadcast(op, x=shape, value=source.shape), shape):
            raise ArgumentError(
                f"{op}: a value of shape {source.shape} does not broadcast to {shape}"
            )
        source = converted(source, x.dtype)
    if masked:
        apply_into("where", x, key, source, x)
    else:
        copy(x._reshaped(shape), source)
    return True


def _value(
    op: str, x: Tensor, value: Any, accept: Callable[..., None] = check.tensors
) -> Tensor | Variable:
    if isinstance(value, Tensor):
        accept(op, x=x, value=value)
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        check.tensors(op, value=value)
    array = numbers(value, f"{op}: value")
    if x.dtype.kind != "f" and array.dtype.kind != "b":
        array = array != 0 if x.dtype == BOOL else np.trunc(array)
    array = host_array(array, x.dtype, f"{op}: value")
    return x._context.tensor(array) if array.ndim else variable(array.item(), TYPES[x.dtype], op)


def _to_slice(x: Tensor, selection: Selection) -> _Assignment:
    return _Assignment(
        selection.within(view(x)).shape,
        lambda target, value: copy(selection.within(view(target)), value),
        lambda dy: materialized(selection.within(view(dy))),
    )


def _lone_mask(selection: Selection, given: Shape) -> list[Tensor]:
    """The mask, if it is the only array and the value is the same wherever it is true."""
    (mask, _), *others = selection.arrays
    axis = -1 - len(selection.groups[2])
    alike = len(given) < -axis or given[axis] == 1
    return (
        [mask] if isinstance(mask, Tensor) and mask.dtype == BOOL and alike and not others else []
    )


def _to_mask(
    x: Tensor, selection: Selection, mask: Tensor, given: Shape, saved: bool
) -> tuple[_Assignment, Shape]:
    """This needs no count, and so no wait. Also returns the value's shape among the mask's axes."""
    _, indexed, after = map(len, selection.groups)
    shape = selection.within(view(x)).shape
    chosen = view(materialized(view(mask)) if saved else mask, mask.shape + (1,) * after)
    if len(given) > after:
        given = (*given[: -1 - after], *[1] * indexed, *given[len(given) - after :])

    def put(target: Tensor, value: _Value) -> None:
        part = selection.within(view(target))
        apply_into("where", part, chosen, value, part)

    def gradient(dy: Tensor) -> Tensor:
        full = empty_like(dy, shape)
        apply_into("where", full, chosen, selection.within(view(dy)), 0.0)
        return full

    return _Assignment(shape, put, gradient), given


def _to_rows(op: str, x: Tensor, selection: Selection) -> _Assignment:
    rows = selection.rows(op, x)
    before, after = selection.around(selection.within(view(x)).shape)
    shape, winners = (*before, *rows.shape, *after), list[Tensor | None]()

    def put(target: Tensor, value: _Value) -> None:
        if isinstance(value, Variable):
            copy(element := empty_like(target, ()), value)
            value = view(element).broadcast(shape)
        winners.append(_on_rows(op, assign_rows, target, selection, rows, value))

    def gradient(dy: Tensor) -> Tensor:
        full = _gathered(op, dy, selection, rows)
        if (won := winners[0]) is not None:
            apply_into("where", full, view(won, rows.shape + (1,) * len(after)), full, 0.0)
        return full

    return _Assignment(shape, put, gradient)


def _check_differentiable(op: str, x: Tensor) -> None:
    if wants_gradient(x) and x._origin is None:
        raise ArgumentError(f"{op}: a tensor with requires_grad can change only under wo.no_grad()")
    if has_alias(x):
        raise ArgumentError(
            f"{op}: gradients could not follow it into a reshaped tensor that shares this "
            "memory; assign to a copy()"
        )
    is_new = getattr(x._context._queue.trace(), "is_new", None)  # of a compiled function's trace
    if is_new and not is_new(x):
        raise ArgumentError(
            f"{op}: gradients cannot leave a compiled function through a tensor from outside; "
            "assign to a copy(), and return that"
        )


def _record_assignment(
    op: str, x: Tensor, source: Tensor | Variable, given: Shape, plan: _Assignment
) -> None:
    """x becomes the result of an op on its old self and the value."""
    wants_x = wants_gradient(x)
    wanted = (
        (source.shape, source.dtype)
        if isinstance(source, Tensor) and wants_gradient(source)
        else None
    )

    def backward(dy: Tensor) -> Gradients:
        dx = materialized(view(dy)) if wants_x else None
        if dx is not None:
            plan.put(dx, Variable(0.0, "f32"))
        return [dx, wanted and sum_to(plan.gradient(dy), given, wanted[1])._reshaped(wanted[0])]

    record(op, [x], [x, source], backward)


def take(x: Tensor, indices: Tensor | int, axis: int | None = None) -> Tensor:
    """The slices of x at `indices` along an axis, or its elements as if it were flattened."""
    check.tensors("take", x=x)
    if isinstance(indices, Tensor):
        check.indices("take", "indices", indices)
    elif (kind := numbers(indices, "take: indices")).size and kind.dtype.kind not in "iu":
        raise BadIndex(f"take: indices must hold integers, not {kind.dtype}")
    if axis is None:
        x, axis = flatten(x), 0
    return get_item(x, (*[slice(None)] * check.axis("take", axis, x.shape), indices), "take")


def repeat(x: Tensor, repeats: int | Tensor, axis: int | None = None) -> Tensor:
    """Each slice along an axis, or each element, so many times. Several counts make it wait."""
    op = "repeat"
    check.tensors(op, x=x)
    if axis is None:
        x, axis = flatten(x), 0
    along = check.axis(op, axis, x.shape)
    before, size, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    if not isinstance(repeats, (Tensor, *check.HOST_ARRAYS)):
        count = check.integer(op, "repeats", repeats, least=0)
        spread = broadcast_to(expand_dims(x, along + 1), (*before, size, count, *after))
        return reshape(spread, (*before, size * count, *after))
    counts = repeats if isinstance(repeats, Tensor) else x._context.tensor(repeats)
    check.tensors(op, x=x, repeats=counts)
    check.indices(op, "repeats", counts)
    if counts.shape not in ((), (1,), (size,)):
        raise ArgumentError(
            f"{op}: repeats of shape {counts.shape} do not suit an axis of size {size}"
        )
    counts = broadcast_to(counts, size)
    known = counts.numpy()
    check.integer(op, "repeats", known.min(initial=0), least=0)
    places = arange(int(known.sum(dtype=np.int64)), dtype=counts.dtype, device=x._context)
    return take(x, searchsorted(cumulative_sum(counts), places, "right"), along)
