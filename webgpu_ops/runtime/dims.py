"""Shapes that hold a `Size`."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import ArgumentError
from .capture.trace import TRACE, TRACING
from .sizes import Size, find_size, same, value_of, values_of


class Dims(tuple[Any, ...]):
    """Outside a recording it equals the tuple of its values, so results can be checked."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return NotImplemented
        if TRACE.get() is None:
            return plain(self) == plain(other)
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


@dataclass
class Sized:
    """What a storage keeps of the shape that it was made for."""

    shape: tuple[Any, ...]
    itemsize: int = 0  # of a tensor
    pattern: bytes = b""  # the element that `full` repeated; at other sizes it starts as that


def dims(sizes: Iterable[Any]) -> tuple[Any, ...]:
    """A shape, which is a plain tuple unless it holds a Size."""
    shape = tuple(sizes)
    if find_size(shape) is None:
        return shape
    values_of(shape)
    for size in shape:
        # In Python, work on nothing is skipped, so a recording would miss it.
        if type(size) is Size and size.value < 1:
            raise ArgumentError(f"in a shape, {size!r} must be at least 1; give it a larger value")
    return Dims(shape)


def plain(shape: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(value_of, shape))


def same_dims(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """At all sizes."""
    return len(a) == len(b) and all(map(same, a, b))


def broadcast_dims(shapes: Iterable[Sequence[Any]]) -> tuple[Any, ...] | None:
    """The shape to which they broadcast at all sizes, if there is one."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = [size for size in sizes if not same(size, 1)] or [1]
        if not all(same(first, other) for other in others):
            return None
        result.append(first)
    return dims(reversed(result))


def level_dims(shape: Sequence[Any], level: int, *, layered: bool) -> tuple[Any, ...]:
    """A texture's shape at one mip level."""
    halved = [size // 2**level for size in shape[layered:]]
    # The second term keeps each at 1 or more.
    return dims([*shape[:layered], *(n + 1 // (n + 1) for n in halved)] if level else shape)


def refuse_in_compile(value: object) -> None:
    """Fusion works on plain numbers."""
    if TRACING and TRACE.get() in TRACING and (size := find_size(value)) is not None:
        size._refuse("wo.compile")
