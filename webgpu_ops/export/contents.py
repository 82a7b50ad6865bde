"""Read the memory of a recording, and rehearse its work without a trace of having done so."""

from collections.abc import Mapping, Sequence

from ..backends.interface import Buffer, Range, Write
from ..dtypes import Array
from ..runtime.capture.recorder import Recorder
from ..runtime.queue import Queue
from ..runtime.storage import Levels, Storage
from ..runtime.textures.transfer import TexelFill, read_level
from ..wgsl.layout import round_up
from .named import Resource, level_slices

_PIECE_BYTES = 8 << 20


def contents_of(queue: Queue, storage: Storage) -> bytearray:
    """In whole words. A texture's are its mip levels in order, with no gaps."""
    size = round_up(storage.size, 4)
    if storage.layout is None:
        return queue.read(Range(storage.buffer, 0, size) if size else None, lambda x: x).result()
    levels = range(storage.layout.mip_levels)
    reads = [read_level(queue, storage, level, lambda rows: rows.tobytes()) for level in levels]
    return bytearray().join(each.result() for each in reads).ljust(size, b"\0")


def put_back(queue: Queue, storage: Storage, data: bytes | bytearray) -> None:
    """`data` is as `contents_of` gives it. No recording or gradient learns of the write."""
    view = memoryview(data)
    if storage.layout is None:
        for start in range(0, len(data), _PIECE_BYTES):
            queue.append(Write(storage.buffer, start, bytes(view[start : start + _PIECE_BYTES])))
    else:
        for level, place in enumerate(level_slices(storage.layout)):
            TexelFill(Levels(storage, level, 1), bytes(view[place])).enqueue(queue)


def state_contents(recording: Recorder) -> dict[Buffer, bytearray]:
    """The present bytes of every tensor that the work may read or that a replay would change."""
    trace, queue = recording._trace, recording._context._queue
    storages = {*trace.held.values(), *trace.written}
    return {each.buffer: contents_of(queue, each) for each in storages}


def rehearse(
    recording: Recorder,
    outputs: Sequence[Resource],
    before: Mapping[Buffer, bytearray],
    zeroed: Sequence[Resource] = (),
) -> list[Array]:
    """The outputs of one replay. Every tensor is then given its contents from `before` again."""
    queue = recording._context._queue
    try:
        for each in zeroed:
            put_back(queue, each._storage, bytes(round_up(each._storage.size, 4)))
        recording._run()
        return [each.numpy() for each in outputs]
    finally:
        for storage in recording._trace.written:
            put_back(queue, storage, before[storage.buffer])
