"""Launch kernels that cut rows into tiles: templates that extend shaders/primitives/tiles."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..backends.interface import OFFSET_ALIGNMENT
from ..errors import LimitError
from ..runtime.context import DeviceContext
from .operands import Operands
from .views import View
from .windows import Window, binding_limit, windows


class Tiles(NamedTuple):
    lanes: int  # how many invocations share a tile
    size: int  # a multiple of 4

    def count(self, length: int) -> int:
        return -(-length // self.size)

    def within(self, elements: int) -> "Tiles":
        return Tiles(self.lanes, min(self.size, elements // 4 * 4))


def room(context: DeviceContext, stride: int = 1) -> int:
    """How many 32-bit elements, `stride` apart, one binding holds wherever they start."""
    return (binding_limit(context) - 2 * OFFSET_ALIGNMENT) // (4 * max(abs(stride), 1))


def check_countable(op: str, length: int) -> None:
    if length >= 2**31:
        raise LimitError(f"{op}: {length:,} elements are more than int32 can count")


def tiled_windows(views: dict[str, View], tiles: Tiles, axis: int = -1) -> Iterator[Window]:
    """Windows that cut `axis` only between tiles, which must fit a binding."""
    first = next(iter(views.values()))
    context = first.base._context
    span = min(
        room(context, each.strides[axis]) for each in views.values() if each.tensor is not None
    )
    most = {axis: span // tiles.size * tiles.size} if first.shape[axis] > span else {}
    return windows(context, first.shape, views, most)


def tiles_in(window: Window, per_tile: View, tiles: Tiles, axis: int, each: int = 1) -> View:
    """The window's part of a view whose last axis, `axis`, has `each` entries for each tile."""
    for outer in range(axis):
        per_tile = per_tile.sliced(outer, window.start[outer], window.shape[outer])
    first = window.start[axis] // tiles.size * each
    count = min(tiles.count(window.shape[axis]) * each, per_tile.shape[axis] - first)
    return per_tile.sliced(axis, first, count)


def launch_tiles(
    op: str,
    template: str,
    tiles: Tiles,
    views: Mapping[str, tuple[View, str, str | None]],
    uniforms: Mapping[str, Any],
    **values: Any,
) -> None:
    """Each view comes with its kind and its layout. The first one's rows are cut into tiles."""
    first = next(iter(views.values()))[0]
    *rows, length = first.shape
    context, count = first.base._context, math.prod(rows) * tiles.count(length)
    if values.get("across"):
        length, width = first.shape[1:]
        count, uniforms = rows[0] * tiles.count(length) * -(-width // 4), {"width": width}
    sizes: dict[str, Any] = {
        "count": count,
        "length": length,
        "tile": tiles.size,
        "tiles": tiles.count(length),
    }
    operands = Operands(context, **sizes, **uniforms)
    operands.extents(tuple(rows))
    for name, (each, kind, layout) in views.items():
        operands.view(name, each, kind, layout)
    # Small workgroups let a CPU driver spread few tiles over its cores.
    size = tiles.lanes if tiles.lanes > 1 else 16 if context._traits.cpu else 64
    values |= {"rank": len(rows), "lanes": tiles.lanes, "workgroupSize": size}
    operands.launch(op, template, values, workgroups=-(-count * tiles.lanes // size))
