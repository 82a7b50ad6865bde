"""Draw the errors of a comparison as a PNG file."""

import math
import struct
import zlib
from pathlib import Path

import numpy as np

from ..dtypes import Array
from ..files import replacing
from ._patterns import has_channels

_SIDE = 1024  # pixels at most
_LARGEST_CELL = 32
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
    shades = np.digitize(excess, [-1, 0, 1, 10, 100], right=True)
    cells = _as_grid(np.where(not_finite & (excess > 1), len(_PALETTE) - 1, shades).astype("uint8"))
    for axis, size in enumerate(cells.shape):
        # A pixel shows the worst of its elements, so that a lone error survives shrinking.
        cells = np.maximum.reduceat(cells, np.arange(0, size, math.ceil(size / _SIDE)), axis)
        cells = cells.repeat(min(_LARGEST_CELL, _SIDE // cells.shape[axis]), axis)
    with replacing(path) as temporary:
        temporary.write_bytes(_png(cells))


def _as_grid(cells: Array) -> Array:
    if has_channels(cells):
        cells = cells.max(-1)
    if cells.ndim > 1:
        return cells.reshape(-1, cells.shape[-1])
    # Folded at a power of two, an error that recurs in each workgroup makes stripes.
    width = min(cells.size, max(64, 1 << math.isqrt(cells.size).bit_length()))
    return np.pad(cells.reshape(-1), (0, -cells.size % width)).reshape(-1, width)


def _png(pixels: Array) -> bytes:
    height, width = pixels.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),  # 8-bit palette indices
        b"PLTE" + np.array(_PALETTE, "uint8").tobytes(),
        b"IDAT" + zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),  # filter 0 on each row
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
