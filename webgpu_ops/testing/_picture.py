"""Draw the errors of a comparison as a PNG file."""

import math
import struct
import zlib
from pathlib import Path

import numpy as np

from ..dtypes import Array
from ..files import replacing
from ..runtime.textures.formats import Format
from ._patterns import has_channels

_SIDE = 1024  # pixels at most
_SMALL_SIDE = 384  # A smaller texture is enlarged.
_LARGEST_CELL = 32
_GAP = 8
_PALETTE = [
    (128, 128, 128),  # past the end of a vector
    (255, 255, 255),  # equal
    (200, 222, 245),  # within tolerance
    (255, 190, 0),  # up to 10 times the tolerance
    (245, 110, 0),  # up to 100 times
    (200, 0, 0),  # more
    (0, 0, 0),  # a wrong NaN or infinity
]


def draw(path: Path, excess: Array, not_finite: Array) -> None:
    """The last axis runs across, and all others down. A picture's channels share a pixel."""
    cells = _as_grid(_shades(excess, not_finite))
    for axis, size in enumerate(cells.shape):
        # A pixel shows the worst of its elements, so that a lone error survives shrinking.
        cells = np.maximum.reduceat(cells, np.arange(0, size, math.ceil(size / _SIDE)), axis)
        cells = cells.repeat(min(_LARGEST_CELL, _SIDE // cells.shape[axis]), axis)
    _write_png(path, cells)


def draw_textures(
    path: Path, expected: Array, actual: Array, excess: Array, format: Format
) -> None:
    """Side by side: both pictures, and the errors. Layers and slices lie one below another."""
    errors = _shades(excess, ~np.isfinite(actual))
    errors = _rows_of_texels(errors, format).max(-1)
    step = math.ceil(max(errors.shape) / _SIDE)
    for axis, size in enumerate(errors.shape):
        errors = np.maximum.reduceat(errors, np.arange(0, size, step), axis)
    both = np.stack([_rows_of_texels(x, format)[::step, ::step] for x in (expected, actual)])
    scale = max(min(_LARGEST_CELL, _SMALL_SIDE // max(errors.shape)), 1)
    panels = [*_colours(both, format), np.array(_PALETTE, "uint8")[errors]]
    first, second, third = (each.repeat(scale, 0).repeat(scale, 1) for each in panels)
    gap = np.full((len(first), _GAP, 3), _PALETTE[0], "uint8")
    _write_png(path, np.hstack([first, gap, second, gap, third]))


def _shades(excess: Array, not_finite: Array) -> Array:
    shades = np.digitize(excess, [-1, 0, 1, 10, 100], right=True)
    return np.where(not_finite & (excess > 1), len(_PALETTE) - 1, shades).astype("uint8")


def _rows_of_texels(values: Array, format: Format) -> Array:
    values = values if format.channels > 1 else values[..., None]
    return values.reshape(-1, *values.shape[-2:])


def _colours(texels: Array, format: Format) -> Array:
    """Alpha is left out, since a kernel that forgets it would show nothing at all."""
    values = texels[..., 2::-1] if format.name.startswith("bgra") else texels[..., :3]
    finite = values[np.isfinite(values)].astype("float64")
    low = finite.min(initial=0)
    high = finite.max(initial=np.iinfo(format.dtype).max if format.normalized else 1)
    shares = np.nan_to_num((values - low) / (high - low), posinf=1, neginf=0)
    if format.channels < 3:
        shares = shares.repeat(3, -1) if format.channels == 1 else np.insert(shares, 2, 0, -1)
    colours: Array = np.rint(255 * shares).astype("uint8")
    return colours


def _as_grid(cells: Array) -> Array:
    if has_channels(cells):
        cells = cells.max(-1)
    if cells.ndim > 1:
        return cells.reshape(-1, cells.shape[-1])
    # Folded at a power of two, an error that recurs in each workgroup makes stripes.
    width = min(cells.size, max(64, 1 << math.isqrt(cells.size).bit_length()))
    return np.pad(cells.reshape(-1), (0, -cells.size % width)).reshape(-1, width)


def _write_png(path: Path, pixels: Array) -> None:
    """`pixels` are the palette's indices, or have an axis for red, green and blue."""
    height, width, *channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # filter 0 on each
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2 if channels else 3, 0, 0, 0),
        b"PLTE" + np.array(_PALETTE, "uint8").tobytes(),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    ]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    with replacing(path) as temporary:
        temporary.write_bytes(data)
