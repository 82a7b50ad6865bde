"""Textures and samplers as users hold them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...backends.interface import TextureLayout
from ...dtypes import Array, DType
from ...errors import ArgumentError
from ..capture.trace import TRACING, refuse_placeholders
from ..dims import level_dims
from ..readback import Readback
from ..sizes import refuse_sizes
from ..storage import Levels, Storage
from .formats import FORMATS, texels
from .transfer import TexelFill, level_size, read_level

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
        shape = (*self._shape, format.channels) if format.channels > 1 else self._shape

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
        """Replace the contents, after all work that is already queued."""
        making_room = self._context._memory._making_room
        self._upload(making_room(texels, array, FORMATS[self.format], self._shape))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("copy=False is impossible: a texture lives on the device")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise ArgumentError("a Texture cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        levels = f", mip_levels={self.mip_levels}" if self.mip_levels > 1 else ""
        return f"Texture(shape={self.shape}, {self.format}, {self.dimension}{levels})"

    def _upload(self, checked: Array) -> None:
        queue, storage = self._context._queue, self._storage
        making_room = self._context._memory._making_room
        queue.check_open()
        storage.version += 1
        storage.uploads += 1
        if trace := queue.trace():
            refuse_sizes("write: an array's values in a recording", self.shape)
            trace.note_upload(storage)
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


def check_choice(name: str, value: object, *options: str) -> None:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}")
