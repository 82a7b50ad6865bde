"""The device-side error flag, through which kernels report what only they can see."""

import math
import struct
import threading
import zlib
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..backends.interface import Device, Range
from ..errors import ArgumentError, Error, LimitError

LOOP_BUDGET = 65535
# Raised, kernel id, kind, value, limit: written by shaders/runtime/entry.wgsl.j2.
_REPORT = struct.Struct("<IIIii")
_CUT_LOOP = 0
_MOST_NAMES = 1 << 14


class Ticket(NamedTuple):
    """One read: its place in line, who asked, and whose kernels could have raised the flag."""

    number: int
    reader: threading.Thread
    suspects: frozenset[threading.Thread]


@dataclass
class _Notice:
    error: Error
    seen_at: float = math.inf  # the last read that had started when it was seen


class Faults:
    """A fault fails every read from then on, until the program has seen the error.

    So a read that is cancelled or never looked at cannot swallow it. Nor can another thread: each
    one whose kernel may be at fault must see it for itself.
    """

    def __init__(self, device: Device, size: int = _REPORT.size) -> None:
        self.flag = Range(device.create_buffer(size), 0, size)
        self._suspects: set[threading.Thread] = set()
        self._kernel_names: dict[int, str] = {}
        self._reads = 0
        # By thread, and under `self` for all threads.
        self._notices: WeakKeyDictionary[object, _Notice] = WeakKeyDictionary()

    def kernel_id(self, name: str) -> int:
        """The same in every run, so that drivers can cache the shader."""
        identifier = zlib.crc32(name.encode(errors="replace"))
        self._kernel_names[identifier] = name
        if len(self._kernel_names) > _MOST_NAMES:
            del self._kernel_names[next(iter(self._kernel_names))]
        return identifier

    def arm(self) -> None:
        """Note that this thread is queueing a kernel that can raise the flag."""
        self._suspects.add(threading.current_thread())

    def disarm(self) -> None:
        self._suspects.clear()

    def ticket(self) -> Ticket:
        self._reads += 1
        return Ticket(self._reads, threading.current_thread(), frozenset(self._suspects))

    def check(self, read: Ticket, report: bytearray | None) -> Error | None:
        if report is not None and (error := self._decode(report)):
            self._notices.update({whom: _Notice(error) for whom in (self, *read.suspects)})
        return next((each.error for each in self._for(read) if read.number <= each.seen_at), None)

    def mark_seen(self, read: Ticket, error: BaseException) -> None:
        for notice in self._for(read):
            if notice.error is error:
                notice.seen_at = min(notice.seen_at, self._reads)

    def _for(self, read: Ticket) -> list[_Notice]:
        return [notice for whom in (self, read.reader) if (notice := self._notices.get(whom))]

    def _decode(self, report: bytearray) -> Error | None:
        raised, kernel, kind, value, limit = _REPORT.unpack_from(report)
        if not raised:
            return None
        name = self._kernel_names.get(kernel, "a kernel")
        if kind == _CUT_LOOP:
            return LimitError(
                f"{name}: this driver ends loops after about {LOOP_BUDGET:,} iterations for an "
                "invocation, so the kernel's results are wrong. Spread the work over more "
                "invocations or dispatches, or use a newer Mesa."
            )
        return ArgumentError(f"{name}: index {value} is out of range for size {limit}")
