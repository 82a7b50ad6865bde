"""Between PNG files and the arrays of textures and tensors."""

import io
import sys
from pathlib import Path

import numpy as np

from ..dtypes import Array, DType
from ..errors import ArgumentError
from ..extras import require
from ..runtime.records import type_name
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS, Format
from ..runtime.textures.texture import Texture

_BIT_DEPTH = 24  # its place in a file


def is_png(file: str | Path) -> bool:
    return Path(file).suffix.lower() == ".png"


def read_png(path: Path) -> Array:
    """(height, width, 4) of uint8 or uint16, however the file stores its colours."""
    pillow = require("PIL.Image", "pictures")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    try:
        pillow.open(io.BytesIO(data), formats=["PNG"]).verify()  # Decoding tests no checksum.
        image = pillow.open(io.BytesIO(data), formats=["PNG"])
        pixels = np.asarray(image if data[_BIT_DEPTH] == 16 else image.convert("RGBA"))
    except pillow.UnidentifiedImageError:
        raise ArgumentError(f"{path} is not a PNG file") from None
    except Exception as error:  # Pillow raises many kinds.
        raise ArgumentError(f"{path} cannot be read as a whole PNG file: {error}") from None
    if data[_BIT_DEPTH] != 16:
        return pixels
    if pixels.ndim > 2:
        raise ArgumentError(
            f"{path} has several channels of 16 bits, which Pillow would cut to 8; "
            "save it with 8 bits, or as .npy"
        )
    alpha = np.where(pixels == image.info.get("transparency"), 0, 65535)
    return np.dstack([pixels, pixels, pixels, alpha]).astype(np.uint16)


def converted(pixels: Array, channels: int, dtype: DType, *, fractions: bool) -> Array:
    """The first `channels`. With `fractions` they run from 0 to 1; else they keep their numbers."""
    full = np.iinfo(pixels.dtype).max
    grey = (pixels[..., :3] == pixels[..., :1]).all()
    if channels == 1 and not (grey and (pixels[..., 3] == full).all()):
        raise ArgumentError(
            "the picture has colour or transparency, but the binding has one channel"
        )
    if channels == 2 and not grey and pixels[..., 2].any():
        raise ArgumentError("the picture has blue, but the binding has only two channels")
    kept = pixels[..., 0] if channels == 1 else pixels[..., :channels]
    return (kept / np.float32(full)).astype(dtype) if fractions else kept


def as_texels(pixels: Array, format: Format) -> Array:
    if format.packed:
        raise ArgumentError(f"a PNG file cannot fill {format.name}; give a .npy file of uint32")
    texels = converted(
        pixels, format.channels, np.dtype("float32"), fractions=format.scalar == "f32"
    )
    return texels[..., [2, 1, 0, 3]] if format.name.startswith("bgra") else texels


def check_fits(value: Tensor | Texture) -> None:
    """Whether it can be saved, as far as can be told before the kernel runs."""
    require("PIL.Image", "pictures")
    shape = value.shape
    if isinstance(value, Texture):
        if FORMATS[value.format].packed or len(shape) > 2:
            raise ArgumentError(f"a PNG file cannot hold a {value!r}; save it as .npy")
    elif (
        value.dtype.names or len(shape) not in (2, 3) or 0 in shape or max(shape[2:], default=1) > 4
    ):
        raise ArgumentError(
            "a PNG file takes numbers of shape (height, width), perhaps with 1 to 4 channels, "
            f"not {type_name(value.dtype)} of shape {shape}"
        )


def encoded(name: str, values: Array, format: Format | None) -> bytes:
    """The file for a texture of this format, or for a tensor."""
    pillow = require("PIL.Image", "pictures")
    if format is None and values.ndim == 2 and values.dtype == np.uint32:
        values = np.ascontiguousarray(values[..., None]).view(np.uint8)
    elif format and format.name.startswith("bgra"):
        values = values[..., [2, 1, 0, 3]]
    elif format and format.normalized:
        values = values / np.iinfo(format.dtype).max
    if values.dtype.kind in "fb":
        values = _bytes_of_fractions(name, values)
    values = values[..., 0] if values.shape[2:] == (1,) else values
    low, high, most = values.min(), values.max(), 65535 if values.ndim == 2 else 255
    if low < 0 or high > most:
        raise ArgumentError(
            f"it holds {low if low < 0 else high}, but PNG takes 0 to {most}; save it as .npy"
        )
    if values.shape[2:] == (2,):  # Pillow would take red and green for grey and alpha.
        values = np.insert(values, 2, 0, axis=-1)
    wide = most > 255 and (high > 255 or values.itemsize == 2)
    pillow.fromarray(values.astype(np.uint16 if wide else np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


def _bytes_of_fractions(name: str, values: Array) -> Array:
    if nans := np.count_nonzero(np.isnan(values)):
        raise ArgumentError(
            f"{nans:,} values are NaN, which a PNG file cannot hold; save it as .npy"
        )
    scaled = np.rint(255 * values.astype(np.float64))
    if outside := np.count_nonzero((scaled < 0) | (scaled > 255)):
        print(f"webgpu-ops: {outside:,} values of {name} were clipped to 0 or 1", file=sys.stderr)
    return np.asarray(scaled.clip(0, 255), np.uint8)
