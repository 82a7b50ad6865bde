"""Mappable buffers, through which all bytes pass to and from the device.

wgpu's own `writeBuffer` allocates such a buffer too, but loses the device if that fails.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from wgpu import BufferUsage, MapMode

from . import direct

_LARGEST_POOLED = 8 << 20
_POOLED_OF_A_SIZE = 8
_COPIED_LATER = 256 << 10  # by the worker, without the GIL, while the caller goes on


class Chunk(NamedTuple):
    buffer: direct.Handle
    size: int
    pool: "Pool"


class Pool:
    """Idle buffers for one direction. Those for uploads wait mapped. Any thread may use it."""

    def __init__(self, device: Any, mode: int, smallest: int) -> None:
        self.mode = mode
        self._device = device
        self._smallest = smallest
        self._idle: defaultdict[int, list[direct.Handle]] = defaultdict(list)

    def take(self, size: int) -> Chunk:
        if size <= _LARGEST_POOLED:
            size = max(1 << (size - 1).bit_length(), self._smallest)
            if idle := self._idle[size]:
                return Chunk(idle.pop(), size, self)
        if upload := self.mode == MapMode.WRITE:
            usage = BufferUsage.MAP_WRITE | BufferUsage.COPY_SRC
        else:
            usage = BufferUsage.MAP_READ | BufferUsage.COPY_DST
        return Chunk(direct.create_buffer(self._device, size, usage, mapped=upload), size, self)

    def give_back(self, chunk: Chunk) -> None:
        if chunk.size <= _LARGEST_POOLED and len(self._idle[chunk.size]) < _POOLED_OF_A_SIZE:
            self._idle[chunk.size].append(chunk.buffer)
        else:
            direct.destroy_buffer(chunk.buffer)

    def clear(self) -> None:
        self._idle.clear()


class Staging:
    def __init__(self, device: Any, smallest: int) -> None:
        self.uploads = Pool(device, MapMode.WRITE, smallest)
        self.reads = Pool(device, MapMode.READ, smallest)

    def stock(self) -> None:
        """Make a buffer of the smallest size for each direction."""
        for pool in (self.uploads, self.reads):
            pool.give_back(pool.take(1))

    def clear(self) -> None:
        self.uploads.clear()
        self.reads.clear()


class Uploads:
    """One batch's bytes, packed into as few chunks as they need."""

    def __init__(self, pool: Pool) -> None:
        self.chunks: list[Chunk] = []
        self._pool = pool
        self._room = memoryview(b"")  # the rest of the last chunk
        self._later: list[tuple[memoryview, bytes]] = []

    def put(self, data: bytes | bytearray) -> tuple[direct.Handle, int]:
        """Returns the buffer and the offset at which the bytes lie."""
        size = len(data)
        if size > len(self._room):
            self.chunks.append(chunk := self._pool.take(size))
            self._room = direct.mapped_bytes(chunk.buffer, chunk.size)
        chunk, room = self.chunks[-1], self._room
        if size >= _COPIED_LATER and type(data) is bytes:
            self._later.append((room[:size], data))
        else:
            room[:size] = data
        self._room = room[size:]
        return chunk.buffer, chunk.size - len(room)

    def finish(self) -> list[Chunk]:
        while self._later:
            target, data = self._later.pop()
            np.copyto(np.asarray(target), np.frombuffer(data, np.uint8))
        for chunk in self.chunks:
            direct.unmap(chunk.buffer)
        return self.chunks
