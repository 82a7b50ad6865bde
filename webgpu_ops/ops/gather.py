"""Look values up by index. An index out of range raises at the next read."""

import math
from typing import Any

from ..autograd import Gradients, Term, record
from ..dtypes import FLOAT32, INT32
from ..errors import ArgumentError
from ..runtime.plans import launcher
from ..runtime.tensor import Tensor
from . import _checks as check
from ._launch import Launch
from ._map import converted, empty_like, materialized
from ._reduce import sum_to
from ._views import Shape, View, view
from ._windows import Window, windows

# Linking compares each pair of positions in a window, so longer runs take several in turn.
_LINKED_POSITIONS = 1024
_POSITION_AXIS, _ROW_AXIS = -3, -2


def _spread(table: View, picked: View, **per_position: View) -> tuple[Shape, dict[str, View]]:
    """The views over one space: batch axes, positions, the table's rows, and width."""
    shape = (*picked.shape[:-1], *table.shape[-2:])
    views = {"table": table.inserted(-3), "picked": picked.inserted(-2)}
    views |= {name: each.inserted(-1).inserted(-1) for name, each in per_position.items()}
    return shape, {name: each.broadcast(shape) for name, each in views.items()}


def _run(op: str, step: str, window: Window, kinds: dict[str, str], all_rows: int) -> None:
    *positions, rows, width = window.shape
    ids = window.views["ids"].base
    pieces = 1 if step == "link" else -(-width // 4)
    count = math.prod(positions) * pieces
    sizes: dict[str, Any] = {
        "first_row": window.start[_ROW_AXIS],
        "rows": rows,
        "all_rows": all_rows,
    }
    launch = Launch(ids._context, count=count, width=width, pieces=pieces, **sizes)
    launch.extents(tuple(positions))
    for name, kind in kinds.items():
        launch.view(name, window.views[name], kind)
    wrap = op == "take_along_axis" and ids.dtype == INT32
    values = {"step": step, "rank": len(positions) + 1, "wrap": wrap, "workgroupSize": 64}
    launch.run(op, "gather", values, threads=count)


@launcher
def gather_rows(op: str, picked: View, table: View, ids: View) -> None:
    """picked[..., p, :] = table[..., ids[..., p], :]."""
    if table.shape[-2] == 0 and 0 not in ids.shape:
        raise ArgumentError(f"{op}: every index is out of range for an axis of size 0")
    kinds = {"ids": "read", "table": "read", "picked": "write"}
    for window in windows(ids.base._context, *_spread(table, picked, ids=ids)):
        _run(op, "gather", window, kinds, table.shape[-2])


@launcher
def scatter_rows(op: str, table: View, picked: View, ids: View) -> None:
    """table[..., ids[..., p], :] += picked[..., p, :], in a fixed order."""
    links = empty_like(ids.base, picked.shape[:-1], INT32)
    shape, views = _spread(table, picked, ids=ids, links=view(links))
    kinds = {"ids": "read", "links": "read", "picked": "read", "table": "update"}
    for window in windows(links._context, shape, views, {_POSITION_AXIS: _LINKED_POSITIONS}):
        _run(op, "link", window, {"ids": "read", "links": "write"}, table.shape[-2])
        _run(op, "scatter", window, kinds, table.shape[-2])


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    """The rows of a (count, width) table at `ids`, which may have any shape."""
    check.tensors("embedding", table=table, ids=ids)
    check.indices("embedding", "ids", ids)
    if table.ndim != 2:
        raise ArgumentError(f"embedding: table must be (count, width), not {table.shape}")
    shape = table.shape
    y = empty_like(table, (*ids.shape, shape[1]))
    flat_ids, rows = view(ids, (ids.size,)), (ids.size, shape[1])
    gather_rows("embedding", view(y, rows), view(table), flat_ids)

    def backward(dy: Tensor) -> Gradients:
        def added_to(earlier: Tensor | None, in_place: bool) -> Tensor:
            if earlier is None:
                total = dy._context.zeros(shape, FLOAT32)
            else:
                reused = in_place and earlier.dtype == FLOAT32
                total = earlier if reused else materialized(view(earlier), FLOAT32)
            scatter_rows("embedding", view(total), view(dy, rows), flat_ids)
            return converted(total, dy.dtype)

        return [Term(added_to)]

    record("embedding", [y], [table], backward, [ids])
    return y


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Elements of x at `indices` along an axis, as in NumPy: the other axes broadcast."""
    op = "take_along_axis"
    check.tensors(op, x=x, indices=indices)
    check.indices(op, "indices", indices)
    original, along = x.shape, check.axis(op, axis, x.shape)
    if indices.ndim != x.ndim or any(
        each != along and 1 not in sizes and sizes[0] != sizes[1]
        for each, sizes in enumerate(zip(original, indices.shape, strict=True))
    ):
        raise ArgumentError(
            f"{op}: x {original} and indices {indices.shape} must broadcast but for axis {along}"
        )
    shape = check.broadcast(op, x=(*original[:along], 1, *original[along + 1 :]), i=indices.shape)
    spread = (*shape[:along], original[along], *shape[along + 1 :])
    order = [*(each for each in range(x.ndim) if each != along), along]

    def as_rows(tensor: Tensor, full: Shape) -> View:
        return view(tensor).broadcast(full).permuted(order).inserted(-1)

    y, ids = empty_like(x, shape), view(indices).broadcast(shape).permuted(order)
    gather_rows(op, as_rows(y, shape), as_rows(x, spread), ids)

    def backward(dy: Tensor) -> Gradients:
        dx = dy._context.zeros(spread, FLOAT32)
        scatter_rows(op, as_rows(dx, spread), as_rows(dy, shape), ids)
        return [sum_to(dx, original, dy.dtype)]

    record(op, [y], [x], backward, [indices])
    return y
