"""A queue that also keeps track of which bytes of each tensor have been written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ...backends.interface import Buffer, Clear, Command, Device, Free, Outcome, Range, Read, Write
from ...dtypes import Array, DType, stored_as
from ...errors import Error, SanitizerError
from ...wgsl.layout import round_up
from ..queue import Queue
from ..records import leaves, type_name
from ..storage import Part, Storage
from .coverage import Coverage, Item
from .reports import Program, Reports
from .upkeep import Upkeep

T = TypeVar("T")

BYTES_PER_WORD = 64  # of a tensor, for each word of its marks


@dataclass
class Marks:
    """A bit for each two bytes of a tensor, set until something writes them."""

    bits: Range
    size: int
    dtype: DType
    uploaded: int = 0  # bytes from the start that the host has filled

    @property
    def all_written(self) -> bool:
        """Whether the host knows so, without asking the device."""
        return self.uploaded >= self.size


class TrackingQueue(Queue):
    def __init__(self, device: Device, coverage: Coverage | None) -> None:
        self.reports = Reports(device)
        super().__init__(device, self.reports)
        self.upkeep = Upkeep(device)
        self.marks: dict[Buffer, Marks] = {}
        self._coverage = coverage
        # Kernels made from the same lines share their counts, which the next submit reads.
        self._counts: dict[tuple[Item, ...], Range] = {}
        self._unread: dict[tuple[Item, ...], Range] = {}
        if coverage:
            coverage.queues.add(self)

    def extend(self, commands: Sequence[Command], can_fault: bool = False) -> None:
        with self.lock:
            for command in commands:
                super().extend([command], can_fault)
                if type(command) is Write:
                    self.provide(Range(command.buffer, command.offset, len(command.data)))
                elif type(command) is Clear:
                    self.provide(command.range)
                elif type(command) is Free and (marks := self.marks.pop(command.buffer, None)):
                    super().extend([Free(marks.bits.buffer)])

    def forget(self, storage: Storage, dtype: DType) -> None:
        """Mark a new tensor as unwritten, whatever its buffer held. Padding counts as written."""
        with self.lock:
            size = round_up(storage.capacity, BYTES_PER_WORD) // BYTES_PER_WORD * 4
            earlier = self.marks.get(storage.buffer)
            bits = earlier.bits if earlier else Range(self.device.create_buffer(size), 0, size)
            self.marks[storage.buffer] = Marks(bits, storage.size, dtype)
            super().extend([self.upkeep.forget(bits, storage.size // 2)])
            if dtype.names and not (fields := _halves_in_fields(dtype)).all():
                halves = np.tile(fields, storage.size // dtype.itemsize)
                if data := np.packbits(halves, bitorder="little").tobytes():
                    super().extend([Write(bits.buffer, 0, data + bytes(-len(data) % 4))])

    def provide(self, written: Range) -> None:
        """Mark bytes as written, rounded out to whole words of marks."""
        if not written.size or not (marks := self.marks.get(written.buffer)):
            return
        end = written.offset + written.size
        first, last = written.offset // BYTES_PER_WORD, (end - 1) // BYTES_PER_WORD
        super().extend([Clear(Range(marks.bits.buffer, 4 * first, 4 * (last + 1 - first)))])
        if written.offset <= marks.uploaded:
            marks.uploaded = max(marks.uploaded, end)

    def copy_marks(self, source: Part, sink: Part) -> None:
        """Between two buffers, exactly."""
        theirs, ours = self.marks[source.storage.buffer], self.marks[sink.storage.buffer]
        start, at, bits = source.offset // 2, sink.offset // 2, min(source.size, sink.size) // 2
        if bits:
            super().extend([self.upkeep.splice(theirs.bits, start, ours.bits, at, bits)])
            if not theirs.all_written:
                ours.uploaded = min(ours.uploaded, sink.offset)

    def count_lines(self, program: Program, shadow: Range) -> None:
        """Add the lines that its dispatch has just run to the coverage."""
        if not (counts := self._counts.get(items := program.covered)):
            size = 4 * len(items)
            counts = self._counts[items] = Range(self.device.create_buffer(size), 0, size)
            super().extend([Clear(counts)])
        super().extend([self.upkeep.count(shadow, program.checks.lines_start, counts)])
        self._unread[items] = counts

    def _submit(self, last: Sequence[Command], done: Callable[[Outcome], None]) -> None:
        if unread := self._unread:
            last = [*last, *map(Read, unread.values()), *map(Clear, unread.values())]
            done = partial(_take_counts, self._coverage, list(unread), done)
        super()._submit(last, done)
        self._unread = {}

    def guarded(
        self, storage: Storage, shape: tuple[int, ...], decode: Callable[[bytearray], T]
    ) -> Callable[[bytearray], T]:
        """`decode` for the next read of a tensor, refusing one with unwritten elements."""
        marks = self.marks[storage.buffer]
        if marks.all_written:
            return decode
        pending = self.read(marks.bits, lambda data: np.frombuffer(data, np.uint8))

        def checked(data: bytearray) -> T:
            if not (bits := pending._peek()).any():
                return decode(data)
            halves = np.unpackbits(bits, count=marks.size // 2, bitorder="little")
            missing = halves.reshape(-1, stored_as(marks.dtype).itemsize // 2).any(axis=1)
            first = tuple(map(int, np.unravel_index(missing.argmax(), shape)))
            kind, field = f"{marks.dtype} tensor", ""
            if marks.dtype.names:
                record = np.repeat(halves.reshape(missing.size, -1)[missing.argmax()], 2)
                found = (name for name, x in leaves(record.view(marks.dtype)) if any(x.tobytes()))
                kind, field = f"tensor of {type_name(marks.dtype)}", f", in '{next(found, '')}'"
            raise SanitizerError(
                f"uninitialized read by the host: {missing.sum():,} of {missing.size:,} elements "
                f"of a {kind} of shape {shape} were never written; the first is at "
                f"index {first[0] if len(first) == 1 else first}{field}"
            )

        return checked


def _halves_in_fields(record: DType) -> Array:
    """For each two bytes of a record, whether they are more than padding."""
    one = np.zeros(1, record)
    for _, field in leaves(one):
        field.view(f"u{field.itemsize}")[...] -= 1
    return one.view(np.uint16).astype(bool)


def _take_counts(
    coverage: Coverage | None,
    lists: list[tuple[Item, ...]],
    done: Callable[[Outcome], None],
    outcome: Outcome,
) -> None:
    if coverage and not isinstance(outcome, Error):
        for items, data in zip(lists, outcome[-len(lists) :], strict=True):
            coverage.add(dict(zip(items, np.frombuffer(data, "<u4").tolist(), strict=False)))
        outcome = outcome[: -len(lists)]
    done(outcome)
