"""The times of a profile's dispatches."""

import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..backends.interface import Dispatch


class Span(NamedTuple):
    """One dispatch on a profile's clock."""

    name: str
    workgroups: tuple[int, int, int]
    start: int
    nanoseconds: int


class Timeline:
    """It uses the device's timestamps until one is missing, and the wall clock from then on."""

    def __init__(self, *, timestamps: bool) -> None:
        self.spans: list[Span] = []
        self.timestamps = timestamps
        self._shift = 0  # from the device's clock to the wall's
        self._noted = 0

    def note(self, timed: Sequence[Dispatch], stamps: Sequence[bytearray], begun: int) -> None:
        """Call it when a batch ends, with its pairs of timestamps if it has any."""
        begun, self._noted = max(begun, self._noted), time.perf_counter_ns()
        pairs = [struct.unpack("<QQ", data) for data in stamps] or [(0, 0)] * len(timed)
        # A GPU's clock may be reset between two stamps.
        lengths = [max(end - start, 0) if start and end else None for start, end in pairs]
        if missing := lengths.count(None):
            self.timestamps = False
        share = max(self._noted - begun - sum(filter(None, lengths)), 0) // (missing or 1)
        for dispatch, (start, _), length in zip(timed, pairs, lengths, strict=True):
            if not self.spans:
                self._shift = begun - start
            at = start + self._shift if self.timestamps else begun
            length = share if length is None else length
            self.spans.append(Span(dispatch.shader.name, dispatch.workgroups, at, length))
            begun = at + length
