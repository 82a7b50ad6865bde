"""Cut work into windows that each fit one dispatch. This is how ops pass device limits."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..backends.interface import OFFSET_ALIGNMENT
from ..dtypes import stored_as
from ..errors import LimitError
from ..runtime.context import DeviceContext
from ..runtime.storage import Part
from ..wgsl.layout import round_up
from .formats import GROUP, QUANTIZED
from .views import Shape, View

# Kernels index with i32. Elements can be as small as two bytes, or half a byte if quantised.
_LARGEST_BINDING, _LARGEST_QUANTIZED = 1 << 31, 1 << 30


class Window(NamedTuple):
    start: Shape
    shape: Shape
    views: dict[str, View]


def binding_limit(context: DeviceContext) -> int:
    return min(context._limits["max-storage-buffer-binding-size"], _LARGEST_BINDING)


def windows(
    context: DeviceContext,
    shape: Shape,
    views: dict[str, View],
    most: Mapping[int, int] | None = None,
) -> Iterator[Window]:
    """Cover `shape`, which every view's own shape starts with. `most` caps the size of some axes.

    Of two windows that differ along one axis, the one that starts earlier comes first.
    """
    limit = binding_limit(context)
    pending = [] if 0 in shape else [Window((0,) * len(shape), shape, views)]
    while pending:
        window = pending.pop()
        cut = _cut(window, limit, most or {})
        if cut is None:
            yield window
        else:
            axis, size = cut
            pending += [
                _piece(window, axis, size, window.shape[axis]),
                _piece(window, axis, 0, size),
            ]


def bound_part(view: View, limit: int) -> tuple[Part, int]:
    """The bytes to bind for a view, and its offset from their first whole item in elements."""
    storage = view.base._storage
    # Buffers are padded, so a last vec4 may reach past the tensor's end.
    if (whole := round_up(storage.size, 16)) <= _limit_for(view, limit):
        return Part(storage, 0, whole), view.offset
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    lowest = view.offset + sum(reach for reach in reaches if reach < 0)
    highest = view.offset + sum(reach for reach in reaches if reach > 0)
    itemsize = stored_as(view.base.dtype).itemsize
    each = GROUP if view.base.dtype in QUANTIZED else 1  # elements in an item
    start = lowest // each * itemsize // OFFSET_ALIGNMENT * OFFSET_ALIGNMENT
    end = round_up((highest // each + 1) * itemsize, 16)
    return Part(storage, start, end - start), view.offset - -(-start // itemsize) * each


def fits(view: View, limit: int) -> bool:
    """Whether one binding can hold the view."""
    return view.tensor is None or bound_part(view, limit)[0].size <= _limit_for(view, limit)


def _limit_for(view: View, limit: int) -> int:
    return min(limit, _LARGEST_QUANTIZED) if view.base.dtype in QUANTIZED else limit


def _cut(window: Window, limit: int, most: Mapping[int, int]) -> tuple[int, int] | None:
    """The axis to cut and the size of the first piece, unless the window fits."""
    for axis, size in most.items():
        if window.shape[axis] > size:
            return axis, size
    for name, view in window.views.items():
        if fits(view, limit):
            continue
        reaches = [(size - 1) * abs(view.strides[axis]) for axis, size in enumerate(window.shape)]
        if not any(reaches):
            raise LimitError(f"one piece of '{name}' is above the binding limit of {limit:,} bytes")
        axis = reaches.index(max(reaches))
        half = window.shape[axis] // 2
        # Cuts at round numbers keep tiles full and vec4s aligned.
        return axis, next(half // unit * unit for unit in (128, 4, 1) if half >= unit)
    return None


def _piece(window: Window, axis: int, begin: int, end: int) -> Window:
    start, shape = list(window.start), list(window.shape)
    start[axis], shape[axis] = start[axis] + begin, end - begin
    views = {name: view.sliced(axis, begin, end - begin) for name, view in window.views.items()}
    return Window(tuple(start), tuple(shape), views)
