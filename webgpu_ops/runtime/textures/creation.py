"""Check what a new texture is to be, and make it."""

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ...backends.interface import TextureLayout
from ...dtypes import numbers
from ...errors import ArgumentError, LimitError
from ..dims import Sized, dims, plain, refuse_in_compile
from ..sizes import find_size
from ..storage import Levels
from ..tensor import Tensor
from .formats import Format, default_format, format_named
from .texture import AXES, Texture, array_shape, check_choice, checked_texels
from .transfer import TexelFill, bytes_in

if TYPE_CHECKING:
    from ..context import DeviceContext


def uploaded_texture(
    context: "DeviceContext", data: ArrayLike, format: str | None, dimension: str, mip_levels: int
) -> Texture:
    check_choice("dimension", dimension, *AXES)
    axes, on_device = AXES[dimension], isinstance(data, Tensor | Texture)
    array: Any = data if on_device else context._memory._making_room(numbers, data, "array")
    whole = array_shape(array) if on_device else array.shape
    shape, channels = whole[: len(axes)], whole[len(axes) :] or (1,)
    if len(shape) < len(axes) or channels not in [(1,), (2,), (3,), (4,)]:
        raise ArgumentError(
            f"array has shape {whole}, but dimension={dimension!r} takes "
            f"({', '.join(axes)}), and perhaps a last axis of 1 to 4 channels"
        )
    if format is None and isinstance(data, Texture):
        format = data.format
    chosen = default_format(array.dtype, *channels) if format is None else format_named(format)
    layout = _layout(context.limits, shape, chosen, dimension, mip_levels)
    checked = checked_texels(context, array, chosen, shape)
    texture = _allocated(context, layout, zeroed_from=1)
    texture._set(checked)
    return texture


def empty_texture(
    context: "DeviceContext", shape: Any, format: str, dimension: str, mip_levels: int
) -> Texture:
    check_choice("dimension", dimension, *AXES)
    sized = None
    if find_size(shape) is not None:
        refuse_in_compile(shape)
        sized = Sized(dims(shape if isinstance(shape, tuple | list) else [shape]))
        shape = plain(sized.shape)
    layout = _layout(context.limits, shape, format_named(format), dimension, mip_levels)
    return _allocated(context, layout, zeroed_from=0, sized=sized)


def _allocated(
    context: "DeviceContext", layout: TextureLayout, zeroed_from: int, sized: Sized | None = None
) -> Texture:
    queue = context._queue
    queue.check_open()
    storage = context._memory._allocate_texture(layout, bytes_in(layout))
    storage.sized = sized
    if queue.trace():  # A new texture is zeros, but a replay finds it as the last one left it.
        for level in range(zeroed_from, layout.mip_levels):
            queue.run(TexelFill(Levels(storage, level, 1)))
    return Texture(context, Levels(storage, 0, layout.mip_levels))


def _layout(
    limits: Mapping[str, int], shape: Any, format: Format, dimension: str, mip_levels: int
) -> TextureLayout:
    axes = AXES[dimension]
    try:
        sizes = [operator.index(x) for x in (shape if isinstance(shape, tuple | list) else [shape])]
    except TypeError:
        sizes = []
    if len(sizes) != len(axes) or min(sizes) < 1:
        raise ArgumentError(
            f"shape must be ({', '.join(axes)}) for dimension={dimension!r}, in integers of at "
            f"least 1, not {shape!r}"
        )
    for axis, size in zip(axes, sizes, strict=True):
        limit = (
            f"max-texture-{'array-layers' if axis == 'layers' else 'dimension-' + dimension[:2]}"
        )
        if size > limits[limit]:
            raise LimitError(f"shape has {size:,} for its {axis}, but {limit} is {limits[limit]:,}")
    longest = max(size for axis, size in zip(axes, sizes, strict=True) if axis != "layers")
    most = 1 if dimension == "1d" else longest.bit_length()
    if not isinstance(mip_levels, int | np.integer) or not 1 <= mip_levels <= most:
        raise ArgumentError(
            f"mip_levels must be from 1 to {most} for a {dimension} texture of shape "
            f"{tuple(sizes)}, not {mip_levels!r}"
        )
    width, height, depth = [*reversed(sizes), 1, 1][:3]
    extent = width, height, depth
    return TextureLayout(
        format.name, cast(Any, dimension), extent, int(mip_levels), format.storable
    )
