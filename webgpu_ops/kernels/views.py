"""Strided views of tensors. They exist only between an op and its kernels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ..runtime.tensor import Tensor

Shape = tuple[int, ...]


class View(NamedTuple):
    """Strides and offset count elements. With no tensor, a view's value is its own address."""

    tensor: Tensor | None
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def base(self) -> Tensor:
        """The tensor, for a view that is known to have one."""
        assert self.tensor is not None
        return self.tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def shares_memory(self, other: "View") -> bool:
        return self.tensor is not None and self.base._storage.buffer is other.base._storage.buffer

    def matches(self, other: "View") -> bool:
        """Whether each element of the two lies at the same place in its buffer, with one type."""
        pairs = zip(self.shape, self.strides, other.strides, strict=False)
        same = (self.shape, self.offset, self.base.dtype) == (
            other.shape,
            other.offset,
            other.base.dtype,
        )
        return same and all(size == 1 or own == others for size, own, others in pairs)

    def permuted(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return View(self.tensor, shape, strides, self.offset)

    def transposed(self) -> "View":
        """With the last two axes swapped."""
        tensor, (*outer, rows, columns), (*strides, down, across), offset = self
        return View(tensor, (*outer, columns, rows), (*strides, across, down), offset)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        offset = self.offset + start * self.strides[axis]
        return View(self.tensor, tuple(shape), tuple(strides), offset)

    def picked(self, axis: int, index: int) -> "View":
        """The view at `index` along an axis, without that axis."""
        axis %= len(self.shape)
        kept = [other for other in range(len(self.shape)) if other != axis]
        return self.sliced(axis, index, 1).permuted(kept)

    def split(self, axis: int, outer: int, inner: int) -> "View":
        """The first `outer * inner` entries of an axis, as two axes."""
        axis %= len(self.shape)
        stride = self.strides[axis]
        shape = (*self.shape[:axis], outer, inner, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], stride * inner, stride, *self.strides[axis + 1 :])
        return View(self.tensor, shape, strides, self.offset)

    def runs(self, start: int, count: int, size: int) -> "View":
        """`count` runs of `size` along the last axis, counted by a new first axis."""
        split = self.sliced(-1, start, count * size).split(-1, count, size)
        return split.permuted([-2, *range(len(self.shape) - 1), -1])

    def inserted(self, axis: int, count: int = 1) -> "View":
        """With a new axis, along which the view repeats."""
        axis %= len(self.shape) + 1
        shape = (*self.shape[:axis], count, *self.shape[axis:])
        strides = (*self.strides[:axis], 0, *self.strides[axis:])
        return View(self.tensor, shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return View(
            self.tensor, shape, (0,) * (len(shape) - len(self.shape)) + (*own,), self.offset
        )


def view(source: Tensor | View, shape: Shape | None = None) -> View:
    """A view of a whole tensor, reshaped if `shape` is given."""
    if isinstance(source, View):
        return source
    shape = source._shape if shape is None else shape
    return View(source, shape, contiguous_strides(shape), source._offset)


def positions(shape: Shape, axes: Sequence[int]) -> View:
    """Each element's position when counting through `axes` alone."""
    strides = [0] * len(shape)
    for axis, stride in zip(axes, contiguous_strides(tuple(shape[a] for a in axes)), strict=True):
        strides[axis] = stride
    return View(None, shape, tuple(strides))


@lru_cache(4096)
def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def coalesce(views: dict[str, View], start: int, stop: int, least: int = 1) -> dict[str, View]:
    """Merge axes from `start` to `stop` where every view allows, leaving at least `least`."""
    shape = next(iter(views.values())).shape
    runs: list[tuple[int, int]] = []  # each merged axis: its size and its innermost old axis
    for axis in range(start, stop):
        if shape[axis] == 1:
            continue
        if runs and all(
            each.strides[runs[-1][1]] == each.strides[axis] * shape[axis] for each in views.values()
        ):
            runs[-1] = runs[-1][0] * shape[axis], axis
        else:
            runs.append((shape[axis], axis))
    padding = max(least - len(runs), 0)
    sizes = (1,) * padding + tuple(size for size, _ in runs)
    merged = {}
    for name, (tensor, own, strides, offset) in views.items():
        inner = (0,) * padding + tuple(strides[axis] for _, axis in runs)
        merged[name] = View(
            tensor,
            own[:start] + sizes + own[stop:],
            strides[:start] + inner + strides[stop:],
            offset,
        )
    return merged
