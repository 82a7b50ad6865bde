"""The one stream of commands to a device, submitted in batches."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter_ns
from typing import Any, TypeVar

import numpy as np

from ..backends.interface import (
    Clear,
    Command,
    Device,
    Dispatch,
    Outcome,
    Range,
    Read,
    Script,
    SharedBuffers,
    Timed,
    Write,
)
from ..backends.worker import REENTERED, Worker
from ..dtypes import DType
from ..errors import DeviceError, Error, LimitError
from .capture.sized import note_results
from .capture.steps import Step
from .capture.trace import TRACE, TRACING, Trace, refuse_placeholders
from .dispatch.pacing import Costs
from .faults import Faults
from .readback import Readback
from .sizes import IN_USE
from .storage import Storage
from .timeline import Timeline

T = TypeVar("T")

_ONE_COMMAND = 1 / 128
_BATCH_BYTES = 32 << 20
# How far the host may run ahead. Each batch can hold _BATCH_BYTES of uploads.
_BATCHES_AHEAD = 16
_TEXEL_BYTES = 8 << 20


class Queue:
    def __init__(self, device: Device, faults: Faults | None = None) -> None:
        self.device = device
        self.faults = faults or Faults(device)
        self.lock = threading.RLock()
        self.closed = False
        self.context: Callable[[], Any] = lambda: None  # a weak reference to its owner
        self.timeline: Timeline | None = None  # while a profile is open
        self.costs: Costs | None = None  # where users' kernels must be timed to be batched
        self.shared: SharedBuffers | None = None  # once the application holds a buffer too
        self._callbacks = Worker("webgpu-ops-callbacks", runs_device=False)
        self._commands: list[Command] = []
        self._texels: Range | None = None
        self._fullness = 0.0  # of the batch; it is submitted at 1
        self._submitting = False
        self._in_flight: deque[threading.Lock] = deque()
        self._timed_for: Timeline | None = None
        # The cycle collector would stop the workers before a `__del__` in the same cycle reads a
        # tensor. It does not track arrays, so this one keeps them until the queue is really gone.
        self._anchor = np.empty(0)
        weakref.finalize(self._anchor, id, (device, self._callbacks)).atexit = False

    def check_open(self) -> None:
        if self.closed:
            raise DeviceError("this Context is closed")
        if refusal := self._callbacks.refusal():
            raise DeviceError(refusal)

    @contextmanager
    def held(self) -> Iterator[None]:
        """The lock of an open queue. Code that is refused the queue may never get the lock."""
        self.check_open()
        with self.lock:
            self.check_open()
            yield

    def trace(self) -> Trace | None:
        """The trace of this queue that the running code is inside."""
        trace = TRACE.get()
        return trace if trace is not None and trace.takes(self) else None

    def run(self, step: Step) -> None:
        """All work on tensors comes this way, so that a trace can take it."""
        if IN_USE:
            note_results(step)
        if (trace := TRACE.get()) is not None and trace.takes(self):
            self.check_open()
            trace.add(step)
        else:
            if TRACING:
                refuse_placeholders(step.storages)
            step.enqueue(self)

    def forget(self, storage: Storage, dtype: DType) -> None:
        """Only the sanitizer's queue keeps track of what has been written."""

    def append(self, command: Command) -> None:
        self.extend([command])

    def extend(self, commands: Sequence[Command], can_fault: bool = False) -> None:
        """No other thread's command comes between these."""
        self.check_open()
        with self.lock:
            if self._submitting:
                raise DeviceError(REENTERED)
            at_once = self.shared.prepare(commands) if self.shared else None
            if at_once is not None:
                commands = at_once
            if can_fault:
                self.faults.arm()
            if self.timeline or self.costs:
                for command in commands:
                    self._add_measured(command)
            else:
                for command in commands:
                    self._commands.append(command)
                    self._fullness += share_of_batch(command)
                    if self._fullness >= 1:
                        self._flush()
            if at_once:
                self._flush()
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
                    if source and len(outcome[0]) < source.size:
                        raise MemoryError(f"the host has no memory for {source.size:,} bytes")
                    readback.set_result(decode(outcome[0] if source else bytearray()))
                except Error as error:
                    readback.set_exception(error)
                except (ValueError, MemoryError) as refusal:
                    readback.set_exception(LimitError(f"NumPy cannot hold this tensor: {refusal}"))

            reads: list[Command] = [Read(source)] if source else []
            self._submit(reads + [Read(faults.flag), Clear(faults.flag)] * with_flag, settle)
            faults.disarm()
        return readback

    def peek(self, source: Range) -> bytearray:
        """Wait for some bytes, leaving any fault for the next read."""
        outcomes: list[Outcome] = []
        with self.held():
            self._submit_held([Read(source)], outcomes.append).acquire()
        if isinstance(outcome := outcomes[0], Error):
            raise outcome
        return outcome[0]

    def texel_buffer(self) -> Range:
        """Texels pass through it to and from textures. Hold the lock while it has any."""
        with self.held():
            if self._texels is None:
                self._texels = Range(self.device.create_buffer(_TEXEL_BYTES), 0, _TEXEL_BYTES)
            return self._texels

    def drain(self) -> None:
        """Wait for all queued work, leaving any fault for the next read."""
        with self.held():
            self._submit_held([Read(self.faults.flag)]).acquire()

    def close(self) -> None:
        refusal = self._callbacks.refusal()
        if refusal is None:
            with self.lock:
                if self._submitting:
                    refusal = REENTERED
                elif not self.closed:
                    self._submit_held([])
                    self.closed = True
                    self.device.close()
        if refusal is REENTERED:
            self._callbacks.start(self.close)

    def _add_measured(self, command: Command) -> None:
        timeline, costs = self.timeline, self.costs
        if type(command) is Script:
            loads = [costs.load(each) if costs else None for each in command.dispatches]
            load = sum([2 if each is None else each for each in loads])
            if timeline or load >= 2:
                for dispatch in command.dispatches:
                    self._add_measured(dispatch)
            else:
                self._add(command, max(load, command.load))
        elif type(command) is not Dispatch:
            self._add(command, share_of_batch(command))
        elif timeline and not (timeline.timestamps and timeline.spans):
            # The first shows whether timestamps work.
            self.drain()
            self._timed_for = timeline
            self._add(Timed(command) if timeline.timestamps else command, 0)
            self.drain()
        elif (known := costs.load(command) if costs else command.load) is None:
            self._add_alone(command)
        else:
            self._add(Timed(command) if timeline else command, max(known, _ONE_COMMAND))

    def _add(self, command: Command, share: float) -> None:
        if self._fullness and self._fullness + share > 1:
            self._flush()
        if type(command) is Timed:
            self._timed_for = self.timeline
        self._commands.append(command)
        self._fullness += share
        if self._fullness >= 1:
            self._flush()

    def _add_alone(self, dispatch: Dispatch) -> None:
        """Learn its cost from a submit of its own, without waiting for it."""
        costs, starts, wait = self.costs, [], Read(self.faults.flag)
        assert costs is not None
        self._submit([wait], lambda _: starts.append(perf_counter_ns()))
        self._add(Timed(dispatch) if self.timeline else dispatch, 0)
        starts.append(perf_counter_ns())
        self._flush([wait], lambda _: costs.note(dispatch, max(starts), perf_counter_ns()))

    def _flush(self, last: Sequence[Command] = (), then: Callable[[Outcome], object] = id) -> None:
        self._in_flight.append(self._submit_held(last, then))

    def _submit_held(
        self, last: Sequence[Command], then: Callable[[Outcome], object] = id
    ) -> threading.Lock:
        """Returns a lock that is held until the batch has been dealt with."""
        held = threading.Lock()
        held.acquire()

        def done(outcome: Outcome) -> None:
            then(outcome)
            held.release()

        self._submit(last, done)
        return held

    def _submit(self, last: Sequence[Command], done: Callable[[Outcome], None]) -> None:
        self.check_open()
        if self._submitting:
            raise DeviceError(REENTERED)
        queued = len(self._commands)
        if self._timed_for is not None:
            done = partial(_note_times, self._timed_for, self._commands[:], perf_counter_ns(), done)
        try:
            self._submitting = True
            self._commands += last
            self.device.submit(self._commands, done)
        finally:
            self._submitting = False
            del self._commands[queued:]
        self._fullness, self._timed_for = 0.0, None


def share_of_batch(command: Command) -> float:
    """A batch is bounded in commands, in uploaded bytes and in running time."""
    if type(command) is Dispatch:
        return load if (load := command.load) > _ONE_COMMAND else _ONE_COMMAND
    if type(command) is Write:
        return max(len(command.data) / _BATCH_BYTES, _ONE_COMMAND)
    return command.load if type(command) is Script else _ONE_COMMAND


def _note_times(
    timeline: Timeline,
    commands: list[Command],
    begun: int,
    done: Callable[[Outcome], None],
    outcome: Outcome,
) -> None:
    if not isinstance(outcome, Error):
        timed = [each.dispatch for each in commands if type(each) is Timed]
        stamps, outcome = outcome[: len(timed)], outcome[len(timed) :]
        # Without timestamps, a dispatch has its batch to itself.
        dispatches = timed or [each for each in commands if type(each) is Dispatch]
        timeline.note(dispatches, stamps, begun)
    done(outcome)
