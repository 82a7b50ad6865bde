"""How quantised weights lie in a buffer. shaders/lib/formats.wgsl.j2 reads them.

The values are exactly those of GGUF's blocks, but GGUF's are 18 to 210 bytes long and so fit no
aligned load. Here each 512 weights, in row order, make a group: a header of scales, then one or
two planes with some bits of each weight's integer level, first weight in the lowest bits.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..dtypes import FLOAT16, FLOAT32, Array, DType

GROUP = 512  # the fewest that make every header, and so every plane, a multiple of 32 bytes
# A header of bytes for each block, and its levels.
Split: TypeAlias = tuple[Array, Array]


class Format(NamedTuple):
    name: str
    planes: tuple[int, ...]  # each one's bits for a weight, from the least significant
    header: int = 0  # in bytes, for a group
    block: int = 1  # a row's length is a multiple of this

    @property
    def group_bytes(self) -> int:
        return self.header + GROUP * sum(self.planes) // 8

    @property
    def dtype(self) -> DType:
        """Marks the tensors behind views of this format. No user sees one."""
        return np.dtype([(self.name, f"V{self.group_bytes}")])


Q8_0 = Format("q8_0", (8,), 32, 32)
Q4_0 = Format("q4_0", (4,), 32, 32)
Q5_0 = Format("q5_0", (4, 1), 32, 32)
Q4_K = Format("q4_k", (4,), 32, 256)
Q6_K = Format("q6_k", (4, 2), 64, 256)

QUANTIZED = {each.dtype: each for each in (Q8_0, Q4_0, Q5_0, Q4_K, Q6_K)}
FORMATS = {FLOAT32: Format("f32", (32,)), FLOAT16: Format("f16", (16,)), **QUANTIZED}


def packed(format: Format, headers: Array, levels: Array) -> Array:
    """The words of whole groups, the last one filled with zeros."""
    groups = -(-levels.size // GROUP)
    headers, levels = (
        np.pad(each.reshape(-1).view(np.uint8), (0, groups * size - each.size)).reshape(-1, size)
        for each, size in ((headers, format.header), (levels, GROUP))
    )
    parts = [headers]
    for bits in format.planes:
        plane = np.zeros((groups, GROUP * bits // 8), np.uint8)
        for place in range(8 // bits):
            plane |= (levels[:, place :: 8 // bits] & (1 << bits) - 1) << place * bits
        parts.append(plane)
        levels = levels >> bits
    return np.concatenate(parts, axis=1).view(np.uint32).reshape(-1)


def quantized(format: Format, values: Array) -> Split:
    """Float32 values as Q8_0 or Q4_0, rounded as llama.cpp rounds them."""
    blocks = values.reshape(-1, format.block)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    scales = np.abs(largest) / 127 if format is Q8_0 else largest / -8
    with np.errstate(all="ignore"):
        halves = _finite(scales.astype(FLOAT16))
        scaled = blocks * np.where(halves == 0, 0, 1 / scales)
    if format is Q8_0:
        whole = np.trunc(scaled)
        levels = whole + np.trunc(2 * (scaled - whole))  # halves go away from zero
    else:
        levels = np.minimum(np.trunc(scaled + 8.5), 15) - 8
    return halves.view(np.uint8), levels.astype(np.int8)


def from_gguf(format: Format, data: Array) -> Split:
    """`data` has a row of bytes for each of GGUF's blocks."""
    return _SPLITTERS[format](data)


def _finite(scales: Array) -> Array:
    if not np.isfinite(scales).all():
        raise OverflowError("a block's scale is not a finite float16")
    return scales


def _scales(data: Array) -> Array:
    return _finite(np.ascontiguousarray(data).view(FLOAT16)).view(np.uint8)


def _fields(data: Array, bits: int, run: int) -> Array:
    """GGUF's order: each `run` of bytes holds that many weights in its lowest bits, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = data.reshape(len(data), -1, 1, run) >> shifts & (1 << bits) - 1
    return np.asarray(fields).reshape(len(data), -1)


def _q4_k(data: Array) -> Split:
    """A block's header: two float16 factors; a nibble for each run of 32 weights, with the low bits
    of its scale; the same for its minimum; and a nibble with the two high bits of each."""
    scale, minimum, rest = data[:, 4:8], data[:, 8:12], data[:, 12:16]
    scale = np.hstack([scale & 63, rest & 15 | scale >> 6 << 4])
    minimum = np.hstack([minimum & 63, rest >> 4 | minimum >> 6 << 4])
    nibbles = np.hstack([scale & 15, minimum & 15, scale >> 4 | minimum >> 4 << 2])
    header = np.hstack([_scales(data[:, :4]), nibbles[:, ::2] | nibbles[:, 1::2] << 4])
    return header, _fields(data[:, 16:], 4, 32)


def _q6_k(data: Array) -> Split:
    """A block's header: a signed byte for each run of 16 weights, then their factor as float32."""
    factor = _scales(data[:, 208:]).view(FLOAT16).astype(FLOAT32).view(np.uint8)
    header = np.pad(np.hstack([data[:, 192:208], factor]), ((0, 0), (0, 12)))
    return header, (_fields(data[:, :128], 4, 64) | _fields(data[:, 128:192], 2, 32) << 4) - 32


# Levels are in two's complement, but for Q4_K's, which have no sign.
_SPLITTERS: dict[Format, Callable[[Array], Split]] = {
    Q8_0: lambda data: (_scales(data[:, :2]), data[:, 2:]),
    Q4_0: lambda data: (_scales(data[:, :2]), _fields(data[:, 2:], 4, 16) - 8),
    Q5_0: lambda data: (
        _scales(data[:, :2]),
        (_fields(data[:, 6:], 4, 16) | _fields(data[:, 2:6], 1, 1) << 4) - 16,
    ),
    Q4_K: _q4_k,
    Q6_K: _q6_k,
}
