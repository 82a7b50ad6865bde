"""Uniforms whose bytes are laid out already: in a tensor, or in a NumPy record."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dtypes import FLOAT16, UINT32, DType
from ...errors import ArgumentError
from ...wgsl.layout import Scalar, Type, round_up
from ...wgsl.matching import check_value
from ...wgsl.packing import pack
from ..capture.steps import Fill, Provide
from ..sizes import Size
from ..storage import Part
from ..tensor import Tensor
from .launch import Feed, Launch, Uniform, Variable
from .sized import uniform_variable

if TYPE_CHECKING:
    from ..context import DeviceContext


def is_laid_out(value: Any) -> bool:
    is_numpy = isinstance(value, np.ndarray | np.void)
    return isinstance(value, Tensor) or (is_numpy and value.dtype.names is not None)


def place(
    context: "DeviceContext",
    block: int,
    variables: list[tuple[Uniform, Variable]],
    feeds: list[Feed],
    target: bytearray,
    offset: int,
    of: Type,
    value: Any,
    name: str,
) -> bool:
    """Takes a part of a block, unless it is a value to pack. A tensor is added to `feeds`."""
    if type(value) is Size and isinstance(of, Scalar):
        pack(target, offset, of, value.value, name)
        variables.append((Uniform(name, block, offset), uniform_variable(value, of.name, name)))
        return True
    if not is_laid_out(value):
        return False
    if not isinstance(value, Tensor):
        check_value(name, of, value.shape, value.dtype)
        target[offset : offset + of.size] = value.tobytes()
        return True
    if value._context is not context:
        raise ArgumentError(f"'{name}' belongs to another Context")
    check_value(name, of, value._shape, value._dtype)
    feeds.append(Feed(block, offset, value._part()._replace(size=of.size)))
    return True


def with_feeds_staged(context: "DeviceContext", launch: Launch) -> Launch:
    """A device copies whole words, and does so again for each part of a large grid.

    So lone f16s, and tensors that the kernel changes, first go into a copy of their block.
    """
    written = {storage.buffer for storage in launch.written}
    images: dict[int, Part] = {}
    feeds = []
    for block, offset, source in launch.feeds:
        halves = (offset | source.offset | source.size) % 4
        if halves or source.storage.buffer in written:
            if block not in images:
                data = launch.uniforms[block]
                images[block] = context._empty((len(data) // 4,), UINT32)._part()
                context._queue.run(Fill(images[block], data))
            if context._sanitizer and not halves:  # A struct's padding may never be written.
                context._queue.run(Provide(source))
            dtype, image = FLOAT16 if halves else UINT32, images[block].storage
            target = _elements(context, Part(image, offset, source.size), dtype)
            target._assign(_elements(context, source, dtype))
            source = Part(image, offset // 4 * 4, round_up(offset % 4 + source.size, 4))
        feeds.append(Feed(block, offset // 4 * 4, source))
    return replace(launch, feeds=feeds)


def _elements(context: "DeviceContext", part: Part, dtype: DType) -> Tensor:
    shape, offset = (part.size // dtype.itemsize,), part.offset // dtype.itemsize
    return Tensor(context, part.storage, shape, dtype, offset)
