"""Move texels between the host and a texture, a few megabytes at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar, cast

import numpy as np

from ...backends.interface import (
    ROW_ALIGNMENT,
    Clear,
    CopyTexels,
    Range,
    TextureLayout,
    Write,
)
from ...dtypes import Array
from ...wgsl.layout import round_up
from ..capture.steps import Fill
from ..readback import Readback
from ..storage import Levels, Part, Storage
from .formats import FORMATS

if TYPE_CHECKING:
    from ..queue import Queue

T = TypeVar("T")


def level_size(layout: TextureLayout, level: int) -> tuple[int, int, int]:
    """Its width, its height, and its depth or layers."""
    width, height, depth = (max(each >> level, 1) for each in layout.size)
    return width, height, depth if layout.dimension == "3d" else layout.size[2]


def bytes_in(layout: TextureLayout) -> int:
    texels = sum(math.prod(level_size(layout, level)) for level in range(layout.mip_levels))
    return texels * FORMATS[layout.format].texel_bytes


def row_bytes(storage: Storage, level: int) -> int:
    assert storage.layout is not None
    return level_size(storage.layout, level)[0] * FORMATS[storage.layout.format].texel_bytes


def boxes(storage: Storage, level: int, through: Range, *, to_texture: bool) -> list[CopyTexels]:
    """Copies that cover a level in order, each of whole rows, and within `through`."""
    assert storage.layout is not None
    width, height, depth = level_size(storage.layout, level)
    pitch = round_up(row_bytes(storage, level), ROW_ALIGNMENT)
    rows = min(through.size // pitch, height)
    slices = max(through.size // (pitch * height), 1)
    copies = []
    for z, y in itertools.product(range(0, depth, slices), range(0, height, rows)):
        size = width, min(rows, height - y), min(slices, depth - z)
        used = through._replace(size=pitch * size[1] * size[2])
        copies.append(CopyTexels(storage.buffer, level, (0, y, z), size, used, pitch, to_texture))
    return copies


class TexelFill(Fill):
    """The host sets one level of a texture: to texels with no gaps between rows, or to zeros."""

    part: Levels  # type: ignore[assignment]

    def __new__(cls, part: Levels, data: bytes | None = None) -> Self:
        return super().__new__(cls, cast(Part, part), data)

    def commands(self, through: Range) -> Iterator[tuple[Write | Clear, CopyTexels]]:
        storage, level, _ = self.part
        used = row_bytes(storage, level)
        remaining = np.frombuffer(self.data or b"", np.uint8).reshape(-1, used)
        for copy in boxes(storage, level, through, to_texture=True):
            if self.data is None:
                yield Clear(copy.range), copy
                continue
            rows, remaining = np.split(remaining, [copy.range.size // copy.pitch])
            padded = np.pad(rows, [(0, 0), (0, copy.pitch - used)])
            yield Write(through.buffer, through.offset, padded.tobytes()), copy

    def enqueue(self, queue: "Queue") -> None:
        with queue.held():  # Another thread must not see half of it.
            # All are made first, so that running out of memory changes no texel.
            for pair in list(self.commands(queue.texel_buffer())):
                queue.extend(pair)


class TexelCopy(NamedTuple):
    """The device copies one level to or from a tensor, whose rows are padded for that."""

    levels: Levels
    rows: Part
    to_texture: bool

    @property
    def storages(self) -> list[Storage]:
        return [self.levels.storage, self.rows.storage]

    @property
    def written(self) -> list[Storage]:
        return [self.levels.storage if self.to_texture else self.rows.storage]

    @property
    def command(self) -> CopyTexels:
        (texture, level, _), (storage, offset, size), to_texture = self
        (copy,) = boxes(texture, level, Range(storage.buffer, offset, size), to_texture=to_texture)
        return copy

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> Self:
        return self._replace(
            levels=self.levels._replace(storage=storage_for(self.levels.storage)),
            rows=self.rows._replace(storage=storage_for(self.rows.storage)),
        )

    def enqueue(self, queue: "Queue") -> None:
        queue.append(self.command)


def read_level(
    queue: "Queue", storage: Storage, level: int, decode: Callable[[Array], T]
) -> Readback[T]:
    """`decode` is given the level's bytes, as rows with no gaps."""
    used = row_bytes(storage, level)
    pieces: list[Readback[bytearray]] = []
    with queue.held():
        *earlier, last = boxes(storage, level, queue.texel_buffer(), to_texture=False)

        def joined(data: bytearray) -> T:
            # Reads end in order, so the earlier ones are there.
            every = [*(each._peek() for each in pieces), data]
            pieces.clear()
            rows = [np.frombuffer(each, np.uint8).reshape(-1, last.pitch) for each in every]
            return decode(np.concatenate([each[:, :used] for each in rows]))

        for copy in earlier:
            queue.append(copy)
            pieces.append(queue.read(copy.range, lambda data: data))
        queue.append(last)
        return queue.read(last.range, joined)
