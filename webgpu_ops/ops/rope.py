"""Rotary position embedding."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from .. import checks as check
from ..autograd.engine import record
from ..dtypes import Array
from ..errors import ArgumentError
from ..kernels.map import Input, empty_like, map_elements
from ..kernels.views import positions, view
from ..runtime.tensor import Tensor

__all__ = ["rope"]

# A model's layers all ask for the same table. One of more angles than this, 16 MiB, is not kept.
_MOST_KEPT_ANGLES = 1 << 21


def angle_table(frequencies: ArrayLike, offset: int, time: int) -> Array:
    """Cosines and sines, (2, time, 1, half). A device's own sin is too coarse."""
    angles = np.outer(np.arange(time) + float(offset), np.asarray(frequencies))
    return np.array([np.cos(angles), np.sin(angles)], "float32")[:, :, None]


def _table(base: float, offset: int, time: int, half: int) -> Array:
    return angle_table(base ** (-np.arange(half) / half), offset, time)


_kept_table = lru_cache(2)(_table)


def rope(x: Tensor, *, base: float = 10000.0, offset: int = 0) -> Tensor:
    """Rotate x, (batch, heads, time, dim), pairing feature i with i + dim/2.

    The angle at position `offset` + t is that position / base^(2i/dim).
    """
    check.floats("rope", x=x)
    if x.ndim != 4 or x.shape[-1] % 2:
        raise ArgumentError(f"rope: x must be (batch, heads, time, even dim), not {x.shape}")
    base = check.number("rope", "base", base, 0, strict=True)
    offset = check.integer("rope", "offset", offset)
    check.number("rope", "offset", offset)
    time, half = x.shape[2], x.shape[3] // 2
    make = _kept_table if time * half <= _MOST_KEPT_ANGLES else _table
    return rotate(x, x._context.tensor(make(base, offset, time, half)))


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """RoPE by an `angle_table`, which may have any frequencies."""
    table, half = view(angles), x.shape[3] // 2

    def rotated(source: Tensor, direction: float) -> Tensor:
        out, halves = empty_like(source), view(source).split(-1, 2, half)
        read: dict[str, Input] = {"x": halves, "partner": halves.sliced(-2, 1, 2, -1)}
        read |= {"cosine": table.picked(0, 0), "sine": table.picked(0, 1), "direction": direction}
        read["side"] = positions((2, half), [0])
        map_elements("rope", "attention/rope", read, {"y": view(out).split(-1, 2, half)})
        return out

    y = rotated(x, 1.0)
    record("rope", [y], [x], lambda dy: [rotated(dy, -1.0)])
    return y
