"""The device-side error flag, through which kernels report what only they can see."""

import asyncio
import math
import struct
import threading
import warnings
import zlib
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..backends.interface import Device, Range
from ..errors import ArgumentError, Error, LimitError, caller_level

LOOP_BUDGET = 65535
# Raised, kernel id, kind, value, limit: written by shaders/runtime/entry.wgsl.j2.
_REPORT = struct.Struct("<IIIii")
_CUT_LOOP, _LARGE_GRID = 0, 3
_WRAPPED = 0x7FFF  # only a warning, so it does not raise the flag; see wo_warn_of_wrapping
_MOST_NAMES = 1 << 14


class Ticket(NamedTuple):
    """One read: its place in line, who asked, and whose kernels could have raised the flag."""

    number: int
    readers: tuple[object, object]  # its thread, and its task if it has one
    suspects: frozenset[object]


@dataclass
class _Notice:
    error: Error
    seen_at: float = math.inf  # the last read that had started when it was seen


class Faults:
    """A fault fails every read from then on, until the program has seen the error.

    So a read that is cancelled or never looked at cannot swallow it. Nor can another thread or
    asyncio task: each one whose kernel may be at fault must see it for itself.
    """

    def __init__(self, device: Device, size: int = _REPORT.size) -> None:
        self.flag = Range(device.create_buffer(size), 0, size)
        self._suspects: set[object] = set()
        self._kernel_names: dict[int, str] = {}
        self._reads = 0
        self._warnings: list[str] = []
        # By thread or task, and under `self` for all of them.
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
        self._suspects.add(_actor())

    def disarm(self) -> None:
        self._suspects.clear()

    def ticket(self) -> Ticket:
        self._reads += 1
        return Ticket(
            self._reads, (threading.current_thread(), _actor()), frozenset(self._suspects)
        )

    def check(self, read: Ticket, report: bytearray | None) -> Error | None:
        if report is not None and (error := self._decode(report)):
            self._notices.update({whom: _Notice(error) for whom in (self, *read.suspects)})
        return next((each.error for each in self._for(read) if read.number <= each.seen_at), None)

    def mark_seen(self, read: Ticket, error: BaseException | None) -> None:
        """The program has looked at a read, and has been given this error."""
        while self._warnings:
            warnings.warn(self._warnings.pop(), RuntimeWarning, stacklevel=caller_level())
        for notice in self._for(read):
            if notice.error is error:
                notice.seen_at = min(notice.seen_at, self._reads)

    def _for(self, read: Ticket) -> list[_Notice]:
        return [notice for whom in (self, *read.readers) if (notice := self._notices.get(whom))]

    def _decode(self, report: bytearray) -> Error | None:
        raised, kernel, kind, value, limit = _REPORT.unpack_from(report)
        if not raised:
            if kind == _WRAPPED:
                self._warnings.append(
                    "sum: a total does not fit its 32-bit integer type, and has wrapped around; "
                    "cast the tensor to float32 first"
                )
            return None
        name = self._kernel_names.get(kernel, "a kernel")
        if kind == _CUT_LOOP:
            return LimitError(
                f"{name}: this driver ends loops after about {LOOP_BUDGET:,} iterations for an "
                "invocation, so the kernel's results are wrong. Spread the work over more "
                "invocations or dispatches, or use a newer Mesa."
            )
        if kind == _LARGE_GRID:
            return LimitError(
                f"{name}: workgroups held a count of {value % 2**32:,}, above "
                f"max-compute-workgroups-per-dimension, {limit:,}, so the kernel did not run; "
                "spread the count over two axes"
            )
        return ArgumentError(f"{name}: index {value} is out of range for size {limit}")


def _actor() -> object:
    """The running asyncio task, or else the thread."""
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or threading.current_thread()
