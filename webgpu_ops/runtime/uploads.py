"""Send a tensor's bytes to the device in pieces, so that a large one is never copied whole."""

from typing import Any

from ..dtypes import Array
from ..wgsl.layout import round_up
from .capture.steps import Fill
from .queue import Queue
from .storage import Part, Storage

_PIECE = 8 << 20


def upload(queue: Queue, storage: Storage, data: Array) -> None:
    """All or nothing: a `MemoryError` can come only before the first piece is queued."""
    last = max(data.size - 1, 0) // _PIECE * _PIECE
    copies: dict[int, bytes] = {}
    if trace := queue.trace():  # It keeps every piece.
        copies = {start: _copy(data, start) for start in range(0, last, _PIECE)}
    copies[last] = _copy(data, last)  # It may need padding.
    if trace:
        trace.note_upload(storage, 0)
    storage.note_write(0)
    with queue.held():  # Another thread must not see half of it.
        for start in range(0, data.size, _PIECE):
            try:
                piece: Any = copies.get(start) or _copy(data, start)
            except MemoryError:
                piece = data[start : start + _PIECE].data
            queue.run(Fill(Part(storage, start, len(piece)), piece))
            if type(piece) is memoryview:  # The caller may change its array once this returns.
                queue.drain()


def _copy(data: Array, start: int) -> bytes:
    piece = data[start : start + _PIECE].tobytes()
    return piece.ljust(round_up(len(piece), 4), b"\0")
