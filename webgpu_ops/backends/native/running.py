"""Batches from their submit to their results. All of this runs on the device's worker thread."""

import time
from typing import Any

import numpy as np

from ..interface import Command, Range, Read, Script, Timed, Write
from . import direct
from .encoding import ARENA_BYTES, STAMP_PAIR_BYTES, Batch, Encoder, Resolve
from .staging import Staging
from .textures import destroy

_SPIN_SECONDS, LONGEST_PAUSE = 2e-4, 1e-3
_PIECE = ARENA_BYTES // 2  # which leaves room for a receipt


class Started:
    """A batch on the device."""

    def __init__(self, device: Any, encoder: Encoder, batch: Batch) -> None:
        self.batch = batch
        self._device = device
        self._since = time.perf_counter()
        finished, uploads = batch.finish()
        direct.submit(device, finished)
        batch.note_started()
        self._receipt = encoder.receipts and encoder.receipts.expect(batch.passes)
        for resource in batch.freed:
            destroy(resource)
        self._chunks = [*uploads, batch.results] if batch.results else uploads
        self._tickets = [
            direct.start_mapping(chunk.buffer, chunk.size, chunk.pool.mode)
            for chunk in self._chunks
        ] or [direct.mark_work(device)]

    def has_ended(self) -> bool:
        return direct.all_served(self._tickets)

    def poll(self, *, spin: bool = True) -> None:
        """If it is still running, pause for a small share of the time that it has taken so far."""
        direct.poll(self._device, wait=False)
        taken = time.perf_counter() - self._since
        if not self.has_ended() and (taken > _SPIN_SECONDS or not spin):
            time.sleep(min(taken / 32, LONGEST_PAUSE))

    def collect(self) -> list[bytearray]:
        """Wait for the bytes of its reads."""
        while not self.has_ended():
            self.poll()
        results = []
        if chunk := self.batch.results:
            rest = direct.mapped_bytes(chunk.buffer, sum(self.batch.reads))
            for size in self.batch.reads:
                results.append(_host_bytes(rest[:size]))
                rest = rest[size:]
            direct.unmap(chunk.buffer)
            if self._receipt and results.pop() != self._receipt:
                raise RuntimeError(
                    "Metal did not finish some submitted work. It stops a dispatch that runs for "
                    "too long or finds no memory; use smaller dispatches or tensors"
                )
        for chunk in self._chunks:
            chunk.pool.give_back(chunk)
        return results


class Reserve:
    """Runs commands one at a time, in pieces that fit memory which was set aside at the start.

    So queued work can always be finished, and a tensor read, however full the device is.
    """

    def __init__(self, device: Any, encoder: Encoder) -> None:
        self._device, self._encoder = device, encoder
        self._staging = Staging(device, ARENA_BYTES)
        self._staging.stock()

    def run(self, commands: list[Command]) -> list[bytearray]:
        stamps, reads = [], []
        for command in commands:
            if isinstance(command, Read):
                reads.append(self._read(command.range))
            elif isinstance(command, Write):
                buffer, offset, data = command
                for start in range(0, len(data), _PIECE):
                    piece: Any = memoryview(data)[start : start + _PIECE]
                    self._run(Write(buffer, offset + start, piece))
            elif isinstance(command, Script):
                for dispatch in command.dispatches:
                    self._run(dispatch)
            elif isinstance(command, Timed):
                self._run(command.dispatch)
                stamps.append(bytearray(STAMP_PAIR_BYTES))
            else:
                self._run(command)
        return stamps + reads

    def stamps(self, timed: int) -> list[bytearray]:
        """In nanoseconds. Metal gives mostly zeros if the submit that takes them resolves them."""
        resolved = Range(self._encoder.stamps.buffer, 0, timed * STAMP_PAIR_BYTES)
        (ticks,) = self._run(Resolve(timed), Read(resolved))
        pairs = np.frombuffer(ticks, "<u8").reshape(-1, 2)
        scaled = (pairs * np.longdouble(direct.timestamp_period(self._device))).astype("<u8")
        return [bytearray(pair.tobytes()) for pair in scaled]

    def close(self) -> None:
        self._staging.clear()

    def _read(self, source: Range) -> bytearray:
        data = _host_bytes(source.size)
        for start in range(0, len(data), _PIECE):
            size = min(_PIECE, source.size - start)
            (piece,) = self._run(Read(Range(source.buffer, source.offset + start, size)))
            if not piece:
                return piece
            data[start : start + size] = piece
        return data

    def _run(self, *commands: Command | Resolve) -> list[bytearray]:
        batch = self._encoder.encode(commands, self._staging)
        return Started(self._device, self._encoder, batch).collect()


def _host_bytes(source: memoryview | int) -> bytearray:
    try:
        return bytearray(source)
    except MemoryError:
        return bytearray()
