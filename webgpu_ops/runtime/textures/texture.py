"""Textures and samplers as users hold them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...backends.interface import ROW_ALIGNMENT, TextureLayout
from ...dtypes import UINT32, Array, DType
from ...errors import ArgumentError
from ...wgsl.layout import round_up
from ..capture.trace import TRACING, refuse_placeholders
from ..dims import level_dims
from ..readback import Readback
from ..sizes import refuse_sizes
from ..storage import Levels, Storage
from ..tensor import Tensor
from .formats import FORMATS, Format, texels, with_channels
from .transfer import TexelCopy, TexelFill, level_size, read_level, row_bytes

if TYPE_CHECKING:
    from ..context import DeviceContext

AXES = {
    "1d": ("width",),
    "2d": ("height", "width"),
    "2d-array": ("layers", "height", "width"),
    "3d": ("depth", "height", "width"),
}
_FILTERS = ("linear", "nearest")
_ADDRESSES = ("clamp-to-edge", "repeat", "mirror-repeat")


class Texture:
    """Made by `Context.texture` and `empty_texture`. Freed when it and its levels are dropped.

    Its shape and its contents are those of its first mip level.
    """

    __slots__ = ("__weakref__", "_context", "_layout", "_levels", "_shape", "_storage")
    # A compiled function treats it as a tensor that takes no part in gradients.
    _requires_grad, _origin = False, None

    def __init__(self, context: "DeviceContext", levels: Levels) -> None:
        assert levels.storage.layout is not None
        self._context = context
        self._levels = levels
        self._storage = levels.storage
        self._layout: TextureLayout = levels.storage.layout
        rank = len(AXES[self._layout.dimension])
        self._shape: tuple[int, ...] = level_size(self._layout, levels.first)[:rank][::-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """In texels, with the width last, and without the channels."""
        if sized := self._storage.sized:
            return level_dims(sized.shape, self._levels.first, layered=self.dimension == "2d-array")
        return self._shape

    @property
    def format(self) -> str:
        return self._layout.format

    @property
    def dtype(self) -> DType:
        """That of the array which it reads back as."""
        return FORMATS[self.format].dtype

    @property
    def dimension(self) -> str:
        return self._layout.dimension

    @property
    def mip_levels(self) -> int:
        return self._levels.length

    def level(self, n: int) -> "Texture":
        """One mip level, in this texture's own memory."""
        if not isinstance(n, int | np.integer) or not 0 <= n < self.mip_levels:
            raise ArgumentError(
                f"level: n must be an integer from 0 to {self.mip_levels - 1}, not {n!r}"
            )
        return Texture(self._context, Levels(self._storage, self._levels.first + int(n), 1))

    def read(self) -> Readback[Array]:
        """A future for the contents as they are now. Call its `result()`, or await it."""
        queue, memory, format = self._context._queue, self._context._memory, FORMATS[self.format]
        shape = array_shape(self)

        def decode(rows: Array) -> Array:
            return rows.view(format.dtype).reshape(shape)

        queue.check_open()
        if trace := queue.trace():
            trace.check_read()
        if TRACING:
            refuse_placeholders([self._storage])
        memory._release_surplus()
        return memory._making_room(read_level, queue, self._storage, self._levels.first, decode)

    def numpy(self) -> Array:
        """Wait for queued work and copy the texels to the host. Several channels add an axis."""
        return self.read().result()

    def write(self, array: ArrayLike) -> None:
        """Replace the contents, after all work that is already queued.

        A texture or a tensor of the same context is copied on the device, if nothing is to convert.
        """
        self._set(checked_texels(self._context, array, FORMATS[self.format], self._shape))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("copy=False is impossible: a texture lives on the device")
        return self._context._memory._making_room(np.asarray, self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise ArgumentError("a Texture cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        levels = f", mip_levels={self.mip_levels}" if self.mip_levels > 1 else ""
        return f"Texture(shape={self.shape}, {self.format}, {self.dimension}{levels})"

    def _set(self, checked: "Array | Tensor | Texture") -> None:
        self._context._queue.check_open()
        self._storage.note_write(self._levels.first)
        if isinstance(checked, Tensor | Texture):
            self._copy(checked)
        else:
            self._upload(checked)

    def _copy(self, source: "Tensor | Texture") -> None:
        context, dtype = self._context, source.dtype if isinstance(source, Tensor) else UINT32
        if context._queue.trace():
            refuse_sizes(
                "write: a copy into a texture in a recording", (*self.shape, *source.shape)
            )
        rows, used = self._padded_rows(dtype)
        if isinstance(source, Tensor):
            rows[:, :used] = source._reshaped((len(rows), used))
        else:
            context._queue.run(TexelCopy(source._levels, rows._part(), to_texture=False))
        context._queue.run(TexelCopy(self._levels, rows._part(), to_texture=True))

    def _to_write_to(self, target: Tensor) -> "Tensor | Texture":
        """Its texels as a tensor, if the device can copy them to `target`."""
        context, shape = self._context, array_shape(self)
        if (context, self.dtype, shape) != (target._context, target.dtype, target._shape):
            return self
        if context._queue.trace():
            refuse_sizes("write: a copy of a texture in a recording", (*self.shape, *target.shape))
        rows, used = self._padded_rows(target.dtype)
        context._queue.run(TexelCopy(self._levels, rows._part(), to_texture=False))
        return rows[:, :used]._reshaped(shape)

    def _padded_rows(self, dtype: DType) -> tuple[Tensor, int]:
        """Room for a copy of its first level, and the elements of each row that are texels."""
        used, count = row_bytes(self._storage, self._levels.first), math.prod(self._shape[:-1])
        shape = count, round_up(used, ROW_ALIGNMENT) // dtype.itemsize
        return self._context._scratch(shape, dtype), used // dtype.itemsize

    def _upload(self, checked: Array) -> None:
        queue, storage = self._context._queue, self._storage
        making_room = self._context._memory._making_room
        if trace := queue.trace():
            refuse_sizes("write: an array's values in a recording", self.shape)
            trace.note_upload(storage, self._levels.first)
        making_room(
            queue.run, TexelFill(self._levels._replace(length=1), making_room(checked.tobytes))
        )

    def _in(self, storage: Storage) -> "Texture":
        """Its like in another texture of the same layout."""
        return Texture(self._context, self._levels._replace(storage=storage))


@dataclass(frozen=True)
class Sampler:
    """Made by `Context.sampler`. It is only these settings, so any context takes it."""

    filter: str
    address: str

    def __post_init__(self) -> None:
        check_choice("filter", self.filter, *_FILTERS)
        check_choice("address", self.address, *_ADDRESSES)


def checked_texels(
    context: "DeviceContext", data: Any, format: Format, shape: tuple[int, ...]
) -> Array | Tensor | Texture:
    """`data` itself if the device can copy it to such a level, and otherwise an array."""
    near = isinstance(data, Tensor | Texture) and data._context is context
    if near and data.dtype == format.dtype and array_shape(data) == with_channels(shape, format):
        return cast(Tensor | Texture, data)
    return context._memory._making_room(texels, data, format, shape)


def array_shape(x: Tensor | Texture) -> tuple[int, ...]:
    return with_channels(x._shape, FORMATS[x.format]) if isinstance(x, Texture) else x._shape


def check_choice(name: str, value: object, *options: str) -> None:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}")
