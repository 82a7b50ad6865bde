"""The device-side error flag, through which kernels report what only they can see."""

import struct
import zlib

from ..backends.interface import Device, Range
from ..errors import ArgumentError, Error, LimitError

LOOP_BUDGET = 65535
# Raised, kernel id, kind, value, limit: written by shaders/runtime/entry.wgsl.j2.
_REPORT = struct.Struct("<IIIii")
_CUT_LOOP = 0


class Faults:
    """A fault fails every read from then on, until the program has seen the error.

    So a read that is cancelled or never looked at cannot swallow it.
    """

    def __init__(self, device: Device) -> None:
        self.flag = Range(device.create_buffer(_REPORT.size), 0, _REPORT.size)
        self.armed = False  # whether a kernel that can raise the flag ran since it was last read
        self._kernel_names: dict[int, str] = {}
        self._reads = 0
        self._error: Error | None = None
        self._seen_at: int | None = None

    def kernel_id(self, name: str) -> int:
        """The same in every run, so that drivers can cache the shader."""
        identifier = zlib.crc32(name.encode(errors="replace"))
        self._kernel_names[identifier] = name
        return identifier

    def start_read(self) -> int:
        self.armed = False
        self._reads += 1
        return self._reads

    def finish_read(self, read: int, report: bytearray | None) -> Error | None:
        if self._seen_at is not None and read > self._seen_at:
            self._error = self._seen_at = None
        if report is not None and (error := self._decode(report)):
            self._error, self._seen_at = error, None
        return self._error

    def mark_seen(self, error: BaseException) -> None:
        if error is self._error and self._seen_at is None:
            self._seen_at = self._reads

    def _decode(self, report: bytearray) -> Error | None:
        raised, kernel, kind, value, limit = _REPORT.unpack(report)
        if not raised:
            return None
        name = self._kernel_names[kernel]
        if kind == _CUT_LOOP:
            return LimitError(
                f"{name}: this driver ends loops after {LOOP_BUDGET:,} iterations in all for one "
                "invocation, so the kernel's results are wrong. Spread the work over more "
                "invocations or dispatches, or use a newer Mesa."
            )
        return ArgumentError(f"{name}: index {value} is out of range for size {limit}")
