"""The one stream of commands to a device, submitted in batches."""

import os
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..backends.interface import (
    Clear,
    Command,
    Device,
    Dispatch,
    Outcome,
    Range,
    Read,
    Script,
    Timed,
    Write,
    refuse_if_forked,
)
from ..backends.worker import Worker
from ..dtypes import DType
from ..errors import DeviceError, Error, LimitError, SanitizerError
from .capture.steps import Step
from .capture.trace import TRACE, Trace
from .faults import Faults
from .readback import Readback
from .storage import Storage

T = TypeVar("T")

_ONE_COMMAND = 1 / 128
_BATCH_BYTES = 32 << 20
# How far the host may run ahead. Each batch can hold _BATCH_BYTES of uploads in host memory.
_BATCHES_AHEAD = 16


class Span(NamedTuple):
    """One dispatch on a profile's clock."""

    name: str
    workgroups: tuple[int, int, int]
    start: int
    nanoseconds: int


class Queue:
    def __init__(self, device: Device, faults: Faults | None = None) -> None:
        self.device = device
        self.faults = faults or Faults(device)
        self.lock = threading.RLock()
        self.closed = False
        self.context: Callable[[], Any] = lambda: None  # a weak reference to its owner
        self._process = os.getpid()
        self._callbacks = Worker("webgpu-ops-callbacks")
        self._commands: list[Command] = []
        self._fullness = 0.0  # of the batch; it is submitted at 1
        self._in_flight: deque[threading.Lock] = deque()
        # Where dispatches are noted while a profile is open, and whether the device times them.
        self.spans: list[Span] | None = None
        self.timestamps = False
        self._timed_for: list[Span] | None = None

    def check_open(self) -> None:
        if self.closed:
            raise DeviceError("this Context is closed")
        refuse_if_forked(self._process)

    def trace(self) -> Trace | None:
        """The trace of this queue that the running code is inside."""
        trace = TRACE.get()
        return trace if trace is not None and trace.takes(self) else None

    def run(self, step: Step) -> None:
        """All work on tensors comes this way, so that a trace can take it."""
        if (trace := TRACE.get()) is not None and trace.takes(self):
            self.check_open()
            trace.add(step)
        else:
            step.enqueue(self)

    def forget(self, storage: Storage, dtype: DType) -> None:
        """Only the sanitizer's queue keeps track of what has been written."""

    def append(self, command: Command) -> None:
        self.extend([command])

    def extend(self, commands: Sequence[Command], can_fault: bool = False) -> None:
        """No other thread's command comes between these."""
        self.check_open()
        with self.lock:
            if can_fault:
                self.faults.arm()
            for command in commands:
                if self.spans is not None and isinstance(command, Dispatch | Script):
                    self._time(command.dispatches if isinstance(command, Script) else [command])
                else:
                    self._commands.append(command)
                self._fullness += share_of_batch(command)
                if self._fullness >= 1:
                    self._in_flight.append(self._submit_held([]))
            oldest = None
            while len(self._in_flight) > _BATCHES_AHEAD:
                oldest = self._in_flight.popleft()
        if oldest:
            oldest.acquire()

    def read(self, source: Range | None, decode: Callable[[bytearray], T]) -> Readback[T]:
        """Submit all that is queued. The future gives `source` decoded, or the fault raised."""
        self.check_open()
        faults = self.faults
        with self.lock:
            ticket = faults.ticket()
            readback: Readback[T] = Readback(self._callbacks, partial(faults.mark_seen, ticket))
            # With nothing else to read, reading the flag is what waits for the work.
            with_flag = bool(ticket.suspects) or source is None

            def settle(outcome: Outcome) -> None:
                if not isinstance(outcome, Error):
                    outcome = faults.check(ticket, outcome[-1] if with_flag else None) or outcome
                if not readback.set_running_or_notify_cancel():
                    return
                if isinstance(outcome, Error):
                    readback.set_exception(outcome)
                    return
                try:
                    readback.set_result(decode(outcome[0] if source else bytearray()))
                except SanitizerError as error:
                    readback.set_exception(error)
                except (ValueError, MemoryError) as refusal:
                    readback.set_exception(LimitError(f"NumPy cannot hold this tensor: {refusal}"))

            reads: list[Command] = [Read(source)] if source else []
            self._submit(reads + [Read(faults.flag), Clear(faults.flag)] * with_flag, settle)
            faults.disarm()
        return readback

    def drain(self) -> None:
        """Wait for all queued work, leaving any fault for the next read."""
        with self.lock:
            self._submit_held([Read(self.faults.flag)]).acquire()

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self.lock:
            if not self.closed:
                self._submit_held([])
                self.closed = True
                self.device.close()

    def _time(self, dispatches: Sequence[Dispatch]) -> None:
        assert self.spans is not None
        if self.timestamps:
            self._commands += map(Timed, dispatches)
            self._timed_for = self.spans
            return
        for dispatch in dispatches:
            self.drain()
            start = time.perf_counter_ns()
            self._commands.append(dispatch)
            self.drain()
            self.spans.append(_span(dispatch, start, time.perf_counter_ns()))

    def _submit_held(self, last: list[Command]) -> threading.Lock:
        """Returns a lock that is held until the batch has been dealt with."""
        held = threading.Lock()
        held.acquire()
        self._submit(last, lambda _: held.release())
        return held

    def _submit(self, last: list[Command], done: Callable[[Outcome], None]) -> None:
        self.check_open()
        queued = len(self._commands)
        if self._timed_for is not None:
            timed = [each.dispatch for each in self._commands if type(each) is Timed]
            done = partial(_take_spans, self._timed_for, timed, done)
        try:
            self._commands += last
            self.device.submit(self._commands, done)
        finally:
            del self._commands[queued:]
        self._fullness, self._timed_for = 0.0, None


def share_of_batch(command: Command) -> float:
    """A batch is bounded in commands, in uploaded bytes and in running time."""
    if type(command) is Dispatch:
        return max(command.load, _ONE_COMMAND)
    if type(command) is Write:
        return max(len(command.data) / _BATCH_BYTES, _ONE_COMMAND)
    return command.load if type(command) is Script else _ONE_COMMAND


def _span(dispatch: Dispatch, start: int, end: int) -> Span:
    # A GPU's clock may be reset between two stamps.
    return Span(dispatch.shader.name, dispatch.workgroups, start, max(end - start, 0))


def _take_spans(
    spans: list[Span], timed: list[Dispatch], done: Callable[[Outcome], None], outcome: Outcome
) -> None:
    if not isinstance(outcome, Error):
        stamps = (struct.unpack("<QQ", data) for data in outcome)
        spans += [_span(dispatch, *pair) for dispatch, pair in zip(timed, stamps, strict=False)]
        outcome = outcome[len(timed) :]
    done(outcome)
