"""Read an index by NumPy's rules, into the elements that it selects. ops/indexing.py uses them."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import checks as check
from ..dtypes import BOOL, INT32, Array
from ..errors import ArgumentError
from ..kernels.map import Input, map_elements
from ..kernels.scatter import true_positions
from ..kernels.tiles import check_countable
from ..kernels.views import Shape, View, view
from ..runtime.tensor import Tensor


class BadIndex(ArgumentError, IndexError):
    pass


class Selection(NamedTuple):
    """Integers and slices pick a view. Arrays then index some of its axes, all together."""

    # For each axis of the tensor, an integer or a range; and None for each new axis.
    steps: list[int | range | None]
    # Each array, with the sizes of the axes that it indexes. Only a mask has more than one.
    arrays: list[tuple[Tensor | Array, Shape]]
    # The view's axes, in three groups: before those that arrays index, those, and after.
    groups: tuple[Sequence[int], Sequence[int], Sequence[int]]

    def within(self, source: View) -> View:
        """The view, with its axes in the order of the groups."""
        axis = 0
        for step in self.steps:
            if isinstance(step, int):
                source = source.picked(axis, step)
                continue
            if step is None:
                source = source.inserted(axis)
            else:
                source = source.sliced(axis, step.start, len(step), step.step)
            axis += 1
        return (
            source.permuted([each for group in self.groups for each in group])
            if self.arrays
            else source
        )

    def around(self, shape: Shape) -> tuple[Shape, Shape]:
        """What a shape from `within` has before and after the axes that arrays index."""
        before, indexed, _ = map(len, self.groups)
        return shape[:before], shape[before + indexed :]

    def rows(self, op: str, like: Tensor) -> Tensor:
        """The arrays as one, which counts through the axes that they index. A mask must wait."""
        context, found = like._context, {}
        sizes = [math.prod(shape) for _, shape in self.arrays]
        check_countable(op, math.prod(sizes))
        for number, (array, _) in enumerate(self.arrays):
            if not isinstance(array, Tensor):
                array = context.tensor(np.flatnonzero(array) if array.dtype == BOOL else array)
            found[f"index {number}"] = true_positions(op, array) if array.dtype == BOOL else array
        try:
            shape = check.broadcast(op, **{name: ids.shape for name, ids in found.items()})
        except ArgumentError as error:
            raise BadIndex(str(error)) from None
        rows = context._empty(shape, INT32)
        for number, (ids, size) in enumerate(zip(found.values(), sizes, strict=True)):
            read: dict[str, Input] = {"x": view(ids), "size": size}
            write, update = ({}, {"row": rows}) if number else ({"row": rows}, {})
            values = {"first": not number, "wrap": ids.dtype == INT32}
            map_elements(op, "movement/index", read, write, update, **values)
        return rows


def select(op: str, x: Tensor, key: Any) -> Selection:
    items = [_item(op, x, each) for each in (key if isinstance(key, tuple) else [key])]
    spare = x.ndim - sum(map(_axes_used, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise BadIndex(f"{op}: there are too many indices for shape {x.shape}")
    sizes = iter(x.shape)
    steps: list[int | range | None] = []
    arrays, indexed, places = [], list[int](), []
    kept = 0  # the view's axes so far
    for number, item in enumerate(items if ellipses else [*items, ...]):
        shape = tuple(next(sizes) for _ in range(spare if item is ... else _axes_used(item)))
        if isinstance(item, int | slice):
            added: Sequence[int | range | None] = [_chosen(op, item, shape[0])]
        else:
            added = [*map(range, shape)] if shape or item is ... else [None]
        if isinstance(item, Tensor | np.ndarray):
            _check_array(op, item, shape)
            arrays.append((item, shape))
            indexed += range(kept, kept + len(added))
        if isinstance(item, int | Tensor | np.ndarray):
            places.append(number)
        steps += added
        kept += 0 if isinstance(item, int) else len(added)
    others = [axis for axis in range(kept) if axis not in indexed]
    # The arrays' axes stay in place if they and the integers are side by side, or else go first.
    place = indexed[0] if arrays and places[-1] - places[0] < len(places) else 0
    return Selection(steps, arrays, (others[:place], indexed, others[place:]))


def _item(op: str, x: Tensor, item: Any) -> Any:
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, Tensor):
        check.tensors(op, x=x, index=item)
    elif isinstance(item, (*check.HOST_ARRAYS, bool, np.bool_)):
        try:
            item = np.asarray(item, None if np.size(item) or hasattr(item, "dtype") else INT32)
        except ValueError as error:
            raise BadIndex(f"{op}: an index cannot be read as an array: {error}") from None
    else:
        try:
            return operator.index(item)
        except TypeError:
            raise BadIndex(
                f"{op}: an index must be an integer, a slice, None, ..., or an array of integers "
                f"or bools, not {check.kind_of(item)}"
            ) from None
    if item.dtype.kind not in "biu":
        raise BadIndex(f"{op}: an index must hold integers or bools, not {item.dtype}")
    return item


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return 1 if isinstance(item, int | slice) or item.dtype != BOOL else int(item.ndim)


def _chosen(op: str, item: int | slice, size: int) -> int | range:
    try:
        return range(size)[item]
    except ArgumentError:  # A Size refuses to be a bound.
        raise
    except (IndexError, TypeError, ValueError):
        raise BadIndex(f"{op}: {item!r} cannot index an axis of size {size}") from None


def _check_array(op: str, array: Tensor | Array, shape: Shape) -> None:
    if array.dtype == BOOL:
        if array.shape != shape:
            raise BadIndex(
                f"{op}: a mask of shape {array.shape} cannot index axes of sizes {shape}"
            )
    elif not isinstance(array, Tensor) and array.size:
        for end in (array.min(), array.max()):
            _chosen(op, int(end), shape[0])
