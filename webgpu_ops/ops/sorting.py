"""Sorting, and what rests on it. Every sort is stable, and NaN is the largest value."""

import math
from typing import NamedTuple

import numpy as np

from .. import checks as check
from ..autograd.engine import Gradients, record, wants_gradient
from ..dtypes import BOOL, FLOAT32, INT32
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import apply_into, converted, copy
from ..kernels.gather import gather_rows
from ..kernels.map import empty_like, map_elements
from ..kernels.scatter import put_rows, ranks_of, true_positions
from ..kernels.search import search_into
from ..kernels.sort import sort_into
from ..kernels.tiles import check_countable
from ..kernels.views import View, view
from ..runtime.tensor import Tensor
from .gather import take_along_axis
from .movement import transpose

__all__ = [
    "argsort",
    "searchsorted",
    "sort",
    "top_k",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def sort(x: Tensor, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The values in order along an axis."""
    check.flag("sort", "stable", stable)
    return _sorted("sort", x, axis, descending)[0]


def argsort(x: Tensor, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The int32 indices that sort x along an axis."""
    check.flag("argsort", "stable", stable)
    return _sorted("argsort", x, axis, descending)[0]


def top_k(x: Tensor, k: int, axis: int = -1) -> TopK:
    """The k largest values along an axis, largest first, and their int32 indices."""
    return TopK(*_sorted("top_k", x, axis, True, check.integer("top_k", "k", k, least=0)))


def _sorted(op: str, x: Tensor, axis: int, descending: bool, k: int | None = None) -> list[Tensor]:
    """The values unless `op` is argsort, and then the indices unless it is sort."""
    check.tensors(op, x=x)
    along, descending = check.axis(op, axis, x.shape), check.flag(op, "descending", descending)
    length, context = x.shape[along], x._context
    if (k := length if k is None else k) > length:
        raise ArgumentError(f"{op}: k is {k}, but axis {along} of shape {x.shape} is shorter")
    axes = [*(each for each in range(x.ndim) if each != along), along]
    in_place = math.prod(x.shape[along + 1 :]) == 1
    x = x.detach() if op == "argsort" else x
    lines = x if in_place else transpose(x, axes)
    rows, shape = math.prod(x.shape[each] for each in axes[:-1]), lines.shape
    result = [*(x.shape[each] for each in axes[:-1]), k]
    if in_place:
        result = [*x.shape[:along], k, *x.shape[along + 1 :]]
    values = context._empty(tuple(result), x.dtype) if op != "argsort" else None
    order = context._empty(tuple(result), INT32) if op != "sort" or wants_gradient(x) else None
    y, places = (None if each is None else view(each, (rows, k)) for each in (values, order))
    sort_into(op, y, places, view(lines, (rows, length)), descending=descending)

    def backward(dy: Tensor) -> Gradients:
        assert places is not None
        check_countable(op, rows * length)
        dx, ids = context.zeros(shape, dy.dtype), empty_like(dy, (rows, k), INT32)
        apply_into("add", ids, places, View(None, (rows, k), (length, 0)))
        put_rows(op, view(dx, (dx.size, 1)), view(dy, (dy.size, 1)), view(ids, (ids.size,)))
        return [dx]

    if values is not None:
        record(op, [values], [lines], backward, [order])
    found = [each for each in (values, None if op == "sort" else order) if each is not None]
    return found if in_place else [transpose(each, np.argsort(axes).tolist()) for each in found]


def searchsorted(
    x1: Tensor, x2: Tensor | float, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    """The int32 index at which each x2 would go into x1, which is ascending in `sorter`'s order."""
    op = "searchsorted"
    check.tensors(op, x1=x1)
    check.choice(op, "side", side, ("left", "right"))
    if isinstance(x2, int | float | np.generic):
        x2 = x1._context.tensor(x2, x1.dtype if x1.dtype.kind == "f" or _fits(x2, x1) else None)
    check.tensors(op, x1=x1, x2=x2, **check.given(sorter=sorter))
    if x1.ndim != 1:
        raise ArgumentError(f"{op}: x1 must have one axis, not shape {x1.shape}")
    if sorter is not None:
        check.indices(op, "sorter", sorter)
        check.shape_is(op, "sorter", sorter, x1.shape, "as x1 has")
        x1 = take_along_axis(x1.detach(), sorter, 0)
    kinds = {x1.dtype.kind, x2.dtype.kind}
    if kinds == {"i", "u"}:
        raise ArgumentError(f"{op}: x1 is {x1.dtype} but x2 is {x2.dtype}; cast one of them")
    if len(kinds) > 1:
        common = FLOAT32 if "f" in kinds else x2.dtype if x1.dtype == BOOL else x1.dtype
        x1, x2 = converted(x1, common), converted(x2, common)
    y, flat = empty_like(x2, dtype=INT32), (x2.size,)
    search_into(op, view(y, flat), view(x1), view(x2, flat), right=side == "right")
    return y


def _fits(number: object, x: Tensor) -> bool:
    if not isinstance(number, int | np.integer) or x.dtype == BOOL:
        return False
    return np.iinfo(x.dtype).min <= int(number) <= np.iinfo(x.dtype).max


def unique_values(x: Tensor) -> Tensor:
    """The distinct values in order, each NaN on its own. This waits for the device."""
    return _Groups("unique_values", x).values()


def unique_counts(x: Tensor) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    groups = _Groups("unique_counts", x)
    return UniqueCounts(groups.values(), groups.counts())


def unique_inverse(x: Tensor) -> UniqueInverse:
    """`unique_values`, and the index among them of each element of x."""
    groups = _Groups("unique_inverse", x, ordered=True)
    return UniqueInverse(groups.values(), groups.inverse())


def unique_all(x: Tensor) -> UniqueAll:
    """`unique_values`, where each first occurs in the flattened x, the inverse, and the counts."""
    groups = _Groups("unique_all", x, ordered=True)
    return UniqueAll(groups.values(), groups.firsts(), groups.inverse(), groups.counts())


class _Groups:
    """The stretches of equal values in the sorted x."""

    def __init__(self, op: str, x: Tensor, *, ordered: bool = False) -> None:
        check.tensors(op, x=x)
        self._op, self._shape, size = op, x.shape, x.size
        self._sorted, self._heads = empty_like(x, (size,)), empty_like(x, (size,), BOOL)
        self._order = empty_like(x, (size * ordered,), INT32)
        order = view(self._order, (1, size)) if ordered else None
        sort_into(op, view(self._sorted, (1, size)), order, view(x, (1, size)))
        if size:
            values, heads = view(self._sorted), view(self._heads)
            copy(heads.picked(0, 0), 1)
            read = {"x": values.sliced(0, 1, size - 1), "previous": values.sliced(0, 0, size - 1)}
            write = {"y": heads.sliced(0, 1, size - 1)}
            map_elements(op, "primitives/elements", read, write, step="differs")
        self._starts = true_positions(op, self._heads)

    def values(self) -> Tensor:
        return self._at_starts(self._sorted)

    def firsts(self) -> Tensor:
        return self._at_starts(self._order)

    def counts(self) -> Tensor:
        counts, groups = empty_like(self._starts), self._starts.size
        if groups:
            starts, last = view(self._starts), groups - 1
            ends = starts.sliced(0, 1, last)
            apply_into("sub", view(counts).sliced(0, 0, last), ends, starts.sliced(0, 0, last))
            apply_into(
                "sub", view(counts).picked(0, last), self._sorted.size, starts.picked(0, last)
            )
        return counts

    def inverse(self) -> Tensor:
        groups = ranks_of(self._op, self._heads, inclusive=True)
        apply_into("sub", groups, groups, 1)
        inverse, column = empty_like(groups, self._shape), (groups.size, 1)
        put_rows(self._op, view(inverse, column), view(groups, column), view(self._order))
        return inverse

    def _at_starts(self, x: Tensor) -> Tensor:
        y = empty_like(x, self._starts.shape)
        gather_rows(self._op, view(y).inserted(1), view(x).inserted(1), view(self._starts))
        return y
