"""The one stream of commands to a device, submitted in batches."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ..backends.interface import Clear, Command, Device, Range, Read, Write, refuse_if_forked
from ..errors import DeviceError, LimitError
from .faults import Faults
from .readback import Readback

T = TypeVar("T")

_BATCH_COMMANDS = 128
_BATCH_BYTES = 32 << 20
# How far the host may run ahead. Each batch can hold _BATCH_BYTES of uploads in host memory.
_BATCHES_AHEAD = 16


class Queue:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.faults = Faults(device)
        self.lock = threading.RLock()
        self.closed = False
        self._process = os.getpid()
        self._commands: list[Command] = []
        self._upload_bytes = 0
        self._in_flight: deque[Future[list[bytearray]]] = deque()

    def check_open(self) -> None:
        if self.closed:
            raise DeviceError("this Context is closed")
        refuse_if_forked(self._process)

    def append(self, command: Command, *, can_fault: bool = False) -> None:
        self.check_open()
        with self.lock:
            self._commands.append(command)
            self.faults.armed |= can_fault
            if type(command) is Write:
                self._upload_bytes += len(command.data)
            if len(self._commands) >= _BATCH_COMMANDS or self._upload_bytes >= _BATCH_BYTES:
                self._in_flight.append(self._submit([]))
                if len(self._in_flight) > _BATCHES_AHEAD:
                    self._in_flight.popleft().result()

    def read(self, source: Range | None, decode: Callable[[bytearray], T]) -> Readback[T]:
        """Submit all that is queued. The future gives `source` decoded, or the fault raised."""
        self.check_open()
        faults = self.faults
        with self.lock:
            # With nothing else to read, reading the flag is what waits for the work.
            with_flag = faults.armed or source is None
            extra: list[Command] = [Read(source)] if source else []
            if with_flag:
                extra += [Read(faults.flag), Clear(faults.flag)]
            submitted = self._submit(extra)
            number = faults.start_read()
            readback: Readback[T] = Readback(faults.mark_seen)

            def settle(done: Future[list[bytearray]]) -> None:
                error = done.exception() or faults.finish_read(
                    number, done.result()[-1] if with_flag else None
                )
                if not readback.set_running_or_notify_cancel():
                    return
                if error:
                    readback.set_exception(error)
                    return
                try:
                    readback.set_result(decode(done.result()[0] if source else bytearray()))
                except (ValueError, MemoryError) as refusal:
                    readback.set_exception(LimitError(f"NumPy cannot hold this tensor: {refusal}"))

            submitted.add_done_callback(settle)
        return readback

    def drain(self) -> None:
        """Wait for all queued work, leaving any fault for the next read."""
        with self.lock:
            self._submit([Read(self.faults.flag)]).result()

    def close(self) -> None:
        if self.closed or os.getpid() != self._process:
            return
        with self.lock:
            self._submit([])
            self.closed = True
            self.device.close()

    def _submit(self, extra: list[Command]) -> Future[list[bytearray]]:
        submitted = self.device.submit(self._commands + extra)
        self._commands, self._upload_bytes = [], 0
        return submitted
