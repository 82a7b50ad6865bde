"""The uncompressed colour formats of core WebGPU, and their texels as NumPy arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...dtypes import Array, DType, host_array, numbers
from ...errors import ArgumentError


class Format(NamedTuple):
    """A packed format has one channel here: a uint32 with all its bits."""

    name: str
    dtype: DType
    channels: int
    scalar: str  # what a shader loads
    storable: bool = False
    packed: bool = False

    @property
    def texel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @property
    def normalized(self) -> bool:
        """Whether a shader sees its integers as fractions of the largest."""
        return self.scalar == "f32" and self.dtype.kind != "f" and not self.packed

    @property
    def filterable(self) -> bool:
        """Without the feature "float32-filterable"."""
        return self.scalar == "f32" and self.dtype != np.float32


_CHANNELS = {"r": 1, "rg": 2, "rgba": 4}
# The first of each type is the default for arrays of that type.
_TYPES = {
    "8unorm": "uint8",
    "8snorm": "int8",
    "8uint": "uint8",
    "8sint": "int8",
    "16uint": "uint16",
    "16sint": "int16",
    "16float": "float16",
    "32uint": "uint32",
    "32sint": "int32",
    "32float": "float32",
}


def _scalar(name: str) -> str:
    return {"uint": "u32", "sint": "i32"}.get(name[-4:], "f32")


_PLAIN = [
    Format(prefix + kind, np.dtype(dtype), channels, _scalar(kind), channels == 4 or "32" in kind)
    for kind, dtype in _TYPES.items()
    for prefix, channels in _CHANNELS.items()
]
_FOR_DISPLAY = [
    Format(name, np.dtype("uint8"), 4, "f32")
    for name in ("rgba8unorm-srgb", "bgra8unorm", "bgra8unorm-srgb")
]
_PACKED = [
    Format(name, np.dtype("uint32"), 1, _scalar(name), packed=True)
    for name in ("rgb10a2unorm", "rgb10a2uint", "rg11b10ufloat", "rgb9e5ufloat")
]
FORMATS = {each.name: each for each in (*_PLAIN, *_FOR_DISPLAY, *_PACKED)}


def format_named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ArgumentError(f"format must be one of {', '.join(FORMATS)}, not {name!r}")
    return FORMATS[name]


def default_format(dtype: DType, channels: int) -> Format:
    """Three channels become four. Wide types narrow as they do for tensors."""
    of = {"b": "uint8", "f": "float32"}.get(dtype.kind, "int32")
    of = dtype.name if dtype.name in _TYPES.values() else of
    return next(x for x in _PLAIN if x.dtype == of and x.channels >= channels)


def with_channels(shape: tuple[int, ...], format: Format) -> tuple[int, ...]:
    return (*shape, format.channels) if format.channels > 1 else shape


def texels(data: ArrayLike, format: Format, shape: tuple[int, ...]) -> Array:
    """`data` as the texels of a level of this shape, with an axis for the channels."""
    array = numbers(data, "array")
    array = array[..., None] if array.shape == shape else array
    opaque = format.channels == 4 and array.shape == (*shape, 3)
    if array.shape != (*shape, format.channels) and not opaque:
        packing = ", with each texel's bits in one uint32" if format.packed else ""
        raise ArgumentError(
            f"array has shape {np.shape(data)}, but {format.name} of shape {shape} "
            f"takes {with_channels(shape, format)}{packing}"
        )
    if format.packed and array.dtype.kind not in "iu":
        raise ArgumentError(f"array is {array.dtype}, but {format.name} takes packed uint32s")
    one = np.iinfo(format.dtype).max if format.normalized else 1
    if format.normalized and array.dtype.kind in "fb":
        least = -1 if format.dtype.kind == "i" else 0
        if (outside := ~((array >= least) & (array <= 1))).any():
            raise ArgumentError(
                f"array holds {array[outside].flat[0]}, but {format.name} takes floats from "
                f"{least} to 1, or {format.dtype}"
            )
        array = np.rint(array.astype(np.float64) * one)
    array = host_array(array, format.dtype, "array")
    if opaque:
        array = np.concatenate([array, np.full((*shape, 1), one, format.dtype)], axis=-1)
    return array
