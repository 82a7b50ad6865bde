"""Lay out the shadow buffer for one dispatch of a checked shader, and queue the work around it."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...backends.interface import OFFSET_ALIGNMENT, Clear, Command, Device, Range
from ...dtypes import FLOAT16
from ...errors import Error, LimitError
from ...wgsl.checks import records
from ...wgsl.checks.instrument import Checks, Unreadable
from ...wgsl.checks.places import Watched, cells_in
from ...wgsl.interface import Triple
from ...wgsl.layout import round_up
from ...wgsl.syntax.tokens import SourceError
from ..dispatch.compiled import Compiled
from ..dispatch.grid import part_size
from ..dispatch.launch import Launch
from ..storage import Part
from .queue import BYTES_PER_WORD, Marks, TrackingQueue
from .reports import Program

# A grid runs in parts whose workgroups have at most so many cells in all.
_WORKGROUP_WORDS = 2 << 20
_SMALLEST_SHADOW = 1 << 20
_MOST_WARNINGS = 20  # for one kernel; placing each renders its template again


class _Row(NamedTuple):
    """One storage variable's entry in the table that shaders/runtime/checks.wgsl.j2 reads."""

    marks: int
    cells: int
    cell_count: int
    floats: int


class Sanitizer:
    def __init__(self, device: Device, limits: Mapping[str, int], *, nan: bool) -> None:
        """`limits` are the adapter's: the shadow is no tensor, and need not keep to a browser's."""
        self.queue = TrackingQueue(device)
        self._nan = nan
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
        self._most_words = largest // 4
        self._shadow = Range(None, 0, 0)

    def compile(
        self,
        name: str,
        instrument: Callable[..., Checks],
        build: Callable[[Checks], Compiled],
        locate: Callable[[int | None, str], Error],
    ) -> Compiled:
        """A valid shader that defeats the checks still runs, with a warning."""
        try:
            checks = instrument(nan=self._nan)
            try:
                compiled = build(checks)
            except SourceError as error:
                raise Unreadable(f"the compiler rejects its checks ({error})") from None
        except (Unreadable, RecursionError) as cause:
            checks = instrument(nan=False, given_up=str(cause))
            compiled = build(checks)
        program = self.queue.reports.register(
            partial(Program, name, checks, compiled.workgroup_size, locate)
        )
        for line, cause_text in checks.unchecked[:_MOST_WARNINGS]:
            program.warn(line, cause_text)
        if rest := checks.unchecked[_MOST_WARNINGS:]:
            program.warn(rest[0][0], f"there are {len(rest):,} more such places, from here on")
        return replace(compiled, program=program)

    def dispatch(self, compiled: Compiled, launch: Launch, most: Triple) -> None:
        program = compiled.program
        assert program is not None
        parts, grid, queue, checks = launch.resources, launch.workgroups, self.queue, program.checks
        if checks.workgroup_cells:
            most = part_size(most, _WORKGROUP_WORDS // checks.workgroup_cells, max(most))
        variables = [each for each in checks.watched.values() if each.storage]
        start = records.PRINTS_END if checks.prints else records.PRINTS
        workgroup_words = checks.workgroup_cells * math.prod(most)
        with queue.lock:
            queue.reports.expect(program)
            rows, words = self._lay_out(program, variables, parts, start + workgroup_words)
            table = struct.pack("<I12x", start) + b"".join(struct.pack("<4I", *x) for x in rows)
            shadow = self._shadow_of(4 * words)
            commands: list[Command] = [Clear(shadow)]
            afterwards: list[Command] = []
            for variable, (storage, offset, size), row in zip(variables, parts, rows, strict=True):
                marks = queue.marks[storage.buffer]
                if variable.writable and variable.name in checks.escaped:
                    queue.provide(Range(storage.buffer, offset, size))
                elif not marks.all_written:
                    bits, at, count = _window(marks, offset, size)
                    commands.append(queue.upkeep.copy(bits, at, shadow, row.marks, count))
                    if variable.writable:
                        afterwards.append(queue.upkeep.copy(shadow, row.marks, bits, at, count))
            for index, dispatch in enumerate(compiled.dispatches(launch, most, shadow, table)):
                if index and workgroup_words:
                    commands.append(Clear(Range(shadow.buffer, 4 * start, 4 * workgroup_words)))
                commands.append(dispatch)
            afterwards.append(queue.upkeep.settle(shadow, queue.faults.flag, program.number, grid))
            queue.extend(commands + afterwards, can_fault=True)

    def _lay_out(
        self, program: Program, variables: list[Watched], parts: Sequence[Part], words: int
    ) -> tuple[list[_Row], int]:
        """The rows, and the shadow's size in words. Where room is short, small tensors go first."""
        rows, per_cell = [], program.checks.words_per_cell
        for variable, part in zip(variables, parts, strict=True):
            marks = self.queue.marks[part.storage.buffer]
            cells = cells_in(variable.type, part.size) * variable.can_race
            rows.append(_Row(words, 0, cells, _floats(variable, part, marks)))
            words += _mark_words(part.size)
        if words > self._most_words:
            raise LimitError(
                "these tensors are too large in all for the sanitizer; use fewer bytes"
            )
        for index in sorted(range(len(rows)), key=lambda index: rows[index].cell_count):
            wanted = rows[index].cell_count
            count = min(wanted, (self._most_words - words) // per_cell)
            if count < wanted:
                program.warn(
                    None,
                    f"it has room to look for races in only the first {count:,} of the {wanted:,} "
                    f"scalars or vectors of '{variables[index].name}'",
                )
            rows[index] = rows[index]._replace(cells=words, cell_count=count)
            words += count * per_cell
        return rows, words

    def _shadow_of(self, size: int) -> Range:
        """Queued work may use the smaller buffers, so they stay. Together they are less than it."""
        if size > self._shadow.size:
            capacity = max(1 << (size - 1).bit_length(), _SMALLEST_SHADOW)
            capacity = min(capacity, 4 * self._most_words)
            self._shadow = Range(self.queue.device.create_buffer(capacity), 0, capacity)
        return self._shadow._replace(size=size)


def _mark_words(size: int) -> int:
    return round_up(size, BYTES_PER_WORD) // BYTES_PER_WORD


def _window(marks: Marks, offset: int, size: int) -> tuple[Range, int, int]:
    """A range that can be bound and holds the marks of some bytes, with their place and count."""
    start, inside = divmod(offset // BYTES_PER_WORD * 4, OFFSET_ALIGNMENT)
    count = _mark_words(size)
    return (
        Range(marks.bits.buffer, start * OFFSET_ALIGNMENT, inside + 4 * count),
        inside // 4,
        count,
    )


def _floats(variable: Watched, part: Part, marks: Marks) -> int:
    """The bytes to search for NaN, which leave out padding, plus 1 if they are f16."""
    if variable.scalars in ({"u32"}, {"u64"}) and marks.dtype.kind != "f":
        return 0
    return min(part.size, marks.size - part.offset) + (marks.dtype == FLOAT16)
