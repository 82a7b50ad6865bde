"""Turn `threads` or `workgroups` into dispatches that fit the device."""

import itertools
import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ...errors import ArgumentError, LimitError
from ...wgsl.interface import Triple
from ..sizes import Size
from ..tensor import Tensor

Extent: TypeAlias = int | Size | Sequence[int | Size]

_MOST_PARTS = 1 << 17
_GRID_UNIFORM = struct.Struct("<3I4x3I4x")  # wo_Grid in shaders/runtime/entry.wgsl.j2
TOTAL_OFFSET = 16


def triple(extent: Any, name: str, least: int = 0) -> Triple:
    if type(extent) is int and extent >= least:
        return extent, 1, 1
    if isinstance(extent, Tensor):
        raise ArgumentError(f"{name} cannot be a tensor; only workgroups can, of three uint32s")
    try:
        sizes = extent if isinstance(extent, tuple | list) else [extent]
        sizes = [operator.index(size) for size in sizes]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise ArgumentError(
            f"{name} must be one to three integers of at least {least}, not {extent!r}"
        )
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z


def covering(threads: Triple, size: Triple) -> Triple:
    """The fewest workgroups of `size` that hold `threads`."""
    return -(-threads[0] // size[0]), -(-threads[1] // size[1]), -(-threads[2] // size[2])


def part_size(grid: Triple, room: int, limit: int) -> Triple:
    """The largest part of `grid` with at most `room` workgroups, and `limit` along each axis."""
    if grid[0] * grid[1] * grid[2] <= min(room, limit):
        return grid
    room = max(room, 1)
    x = min(grid[0], limit, room)
    y = min(grid[1], limit, room // x)
    return x, y, min(grid[2], limit, room // (x * y))


def split(grid: Triple, size: Triple, most: Triple) -> Iterator[tuple[Triple, bytes]]:
    """The parts of a large grid, each with the uniform that tells the shader where it lies."""
    starts = [range(0, count, step) for count, step in zip(grid, most, strict=True)]
    too_wide = any(count * extent > 2**32 for count, extent in zip(grid, size, strict=True))
    if (
        too_wide
        or max(grid) == 2**32
        or len(starts[0]) * len(starts[1]) * len(starts[2]) > _MOST_PARTS
    ):
        raise LimitError(
            f"a grid of {grid} workgroups of {size} is too large: ids must fit 32 bits, "
            f"and the grid {_MOST_PARTS:,} dispatches"
        )
    for x, y, z in itertools.product(*starts):
        part = min(most[0], grid[0] - x), min(most[1], grid[1] - y), min(most[2], grid[2] - z)
        yield part, _GRID_UNIFORM.pack(x, y, z, *grid)
