"""Lay out the shadow buffer for one dispatch of a checked shader, and queue the work around it."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from ...backends.interface import OFFSET_ALIGNMENT, Adapter, Clear, Command, Device, Range
from ...dtypes import FLOAT16
from ...errors import LimitError
from ...wgsl.checks.instrument import Checks, Unreadable, instrument, mark_lines
from ...wgsl.checks.places import Watched, cells_in
from ...wgsl.interface import Footprint, Interface, Triple
from ...wgsl.layout import round_up
from ...wgsl.syntax.tokens import SourceError
from ..dispatch.compiled import Compiled
from ..dispatch.grid import part_size
from ..dispatch.launch import Launch
from ..storage import Levels, Part
from ..textures.transfer import level_size
from .coverage import Coverage
from .queue import BYTES_PER_WORD, Marks, TrackingQueue
from .reports import Program

if TYPE_CHECKING:
    from ..dispatch.text import Text

# A grid runs in parts whose workgroups have at most so many cells in all.
_WORKGROUP_WORDS = 2 << 20
_SMALLEST_SHADOW = 1 << 20
_MOST_WARNINGS = 20  # for one kernel; placing each renders its template again


class _Row(NamedTuple):
    """One storage variable's entry in the table that shaders/runtime/findings.wgsl.j2 reads."""

    marks: int  # or a texture's width and height
    cells: int
    cell_count: int
    floats: int  # or a texture's depth or layers


def instrumenter_for(device: Device, adapter: Adapter, sanitize: object) -> "Sanitizer | None":
    """None unless shaders are to be checked or covered. An export's device runs nothing."""
    coverage = None if adapter.backend == "null" else Coverage.active
    return Sanitizer(device, adapter.limits, sanitize, coverage) if sanitize or coverage else None


class Sanitizer:
    """Without `sanitize` it only marks the lines that run, and leaves built-in ops alone."""

    def __init__(
        self, device: Device, limits: Mapping[str, int], sanitize: object, coverage: Coverage | None
    ) -> None:
        """`limits` are the adapter's: the shadow is no tensor, and need not keep to a browser's."""
        self.queue = TrackingQueue(device, coverage)
        self.coverage = coverage
        self._finds, self._nan = bool(sanitize), sanitize == "nan"
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
        self._most_words = largest // 4
        self._shadow = Range(None, 0, 0)

    def instrumented(
        self,
        name: str,
        text: "Text",
        interface: Interface,
        footprint: Footprint,
        overrides: Mapping[str, float],
        build: Callable[[Checks | None], Compiled],
    ) -> Compiled:
        """A valid shader that defeats the checks still runs, with a warning."""
        bits, items = text.covered
        if not (self._finds or items):
            return build(None)
        checking = partial(instrument, interface, footprint, overrides, bits=bits)
        try:
            checks = checking(nan=self._nan) if self._finds else mark_lines(interface, bits)
            try:
                compiled = build(checks)
            except SourceError as error:
                if not self._finds:
                    raise
                raise Unreadable(f"the compiler rejects its checks ({error})") from None
        except (Unreadable, RecursionError) as cause:
            checks = checking(nan=False, given_up=str(cause))
            compiled = build(checks)
        program = self.queue.reports.register(
            partial(Program, name, checks, compiled.workgroup_size, text.error, items)
        )
        for line, cause_text in checks.unchecked[:_MOST_WARNINGS]:
            program.warn(line, cause_text)
        if rest := checks.unchecked[_MOST_WARNINGS:]:
            program.warn(rest[0][0], f"there are {len(rest):,} more such places, from here on")
        return replace(compiled, program=program)

    def dispatch(self, compiled: Compiled, launch: Launch, most: Triple) -> None:
        if (program := compiled.program) is None:
            _, dispatches = launch.kernel._commands(launch)
            self.queue.extend(dispatches, compiled.fault_position is not None)
            return
        parts, grid, queue, checks = launch.resources, launch.workgroups, self.queue, program.checks
        if checks.workgroup_cells:
            most = part_size(most, _WORKGROUP_WORDS // checks.workgroup_cells, max(most))
        variables = [each for each in checks.watched.values() if each.storage]
        start = checks.lines_end
        workgroup_words = checks.workgroup_cells * math.prod(most)
        with queue.lock:
            queue.reports.expect(program)
            rows, words = self._lay_out(program, variables, launch, start + workgroup_words)
            table = struct.pack("<I12x", start) + b"".join(struct.pack("<4I", *x) for x in rows)
            shadow = self._shadow_of(4 * words)
            commands: list[Command] = [Clear(shadow), *self._check_feeds(checks, launch, shadow)]
            afterwards: list[Command] = []
            for variable, (storage, offset, size), row in zip(variables, parts, rows, strict=False):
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
            if program.covered:
                queue.count_lines(program, shadow)

    def _check_feeds(self, checks: Checks, launch: Launch, shadow: Range) -> Iterator[Command]:
        """A tensor that gives a uniform is read whole."""
        for block, offset, (storage, first, size) in launch.feeds:
            if block in checks.uniforms and not self.queue.marks[storage.buffer].all_written:
                inside = first % BYTES_PER_WORD
                bits, at, _ = _window(
                    self.queue.marks[storage.buffer], first - inside, inside + size
                )
                start, site = 32 * at + inside // 2, checks.uniforms[block][0]
                yield self.queue.upkeep.require(bits, start, size // 2, shadow, offset, site)

    def _lay_out(
        self, program: Program, variables: list[Watched], launch: Launch, words: int
    ) -> tuple[list[_Row], int]:
        """The rows, and the shadow's size in words. Where room is short, small tensors go first."""
        rows, per_cell = [], program.checks.words_per_cell
        names = [f"scalars or vectors of '{each.name}'" for each in variables]
        for variable, part in zip(variables, launch.resources, strict=False):
            marks = self.queue.marks[part.storage.buffer]
            cells = cells_in(variable.type, part.size) * variable.can_race
            rows.append(_Row(words, 0, cells, _floats(variable, part, marks)))
            words += _mark_words(part.size)
        for position, handle in program.checks.textures.items():
            storage, level, _ = cast(Levels, launch.textures[position])
            assert storage.layout is not None
            width, height, depth = size = level_size(storage.layout, level)
            rows.append(_Row(width | height << 16, 0, math.prod(size) * handle.writable, depth))
            names.append(f"texels of '{handle.name}'")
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
                    + names[index],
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
