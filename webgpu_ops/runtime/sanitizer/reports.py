"""Turn the records that checked shaders leave into errors and printed lines."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...backends.interface import Device
from ...caches import Cache
from ...errors import Error, SanitizerError
from ...wgsl.checks import records
from ...wgsl.checks.instrument import Checks
from ...wgsl.checks.places import leaves, path_to
from ...wgsl.checks.records import Kind, Site
from ...wgsl.interface import Triple
from ...wgsl.template.render import SHADERS
from ..faults import Faults
from .coverage import Item

# So many programs outlive their kernels and recordings, for findings that have yet to be read.
_RECENT_PROGRAMS = 256
_GRID = "wo_counts"  # as in shaders/runtime/indirect.wgsl.j2
_RULES = {
    Kind.NAN: "nan",
    Kind.UNWRITTEN: "uninitialized",
    **dict.fromkeys((Kind.LOCAL_RACE, Kind.LOCAL_PAIR, Kind.GRID_RACE, Kind.GRID_PAIR), "race"),
    Kind.BOUNDS: "bounds",
    Kind.BARRIER: "barrier",
}
_EXTENTS = {
    "x": "width",
    "y": "height",
    "z": "depth",
    "layer": "number of layers",
    "level": "number of levels",
}


@dataclass(frozen=True, eq=False)
class Program:
    """A kernel as it was instrumented."""

    name: str
    checks: Checks
    workgroup_size: Triple
    # A message about a rendered line, placed at its template line.
    locate: Callable[[int | None, str], Error]
    covered: tuple[Item, ...]  # what each bit of its lines stands for
    number: int

    def warn(self, line: int | None, cause: str) -> None:
        message = self.locate(line, f"the sanitizer does not fully check {self.name}: {cause}")
        warnings.warn(str(message), RuntimeWarning, stacklevel=2)


class Reports(Faults):
    """The error flag, with room for one finding and for printed lines."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, 4 * records.PRINTS_END)
        self._numbers = itertools.count()
        self._programs: WeakValueDictionary[int, Program] = WeakValueDictionary()
        self._recent: Cache[None] = Cache(_RECENT_PROGRAMS)  # Its keys are what it keeps.

    def register(self, make: Callable[[int], Program]) -> Program:
        """`make` takes the number by which the device will name the program."""
        program = make(next(self._numbers))
        self._programs[program.number] = program
        return program

    def expect(self, program: Program) -> None:
        """Note that it is being dispatched."""
        self._recent.entry(program)

    def _decode(self, report: bytearray) -> Error | None:
        words = np.frombuffer(report, "<u4")
        if count := int(words[records.PRINT_COUNT]):
            # This is the backend's thread, where an exception would leave the read unanswered.
            with contextlib.suppress(OSError, ValueError):
                print("\n".join(self._printed(words, count)), flush=True)
        if not words[0] or words[2] != records.FAULT_KIND:
            return super()._decode(report)
        if (found := self._record(words, records.FINDINGS)) is None:
            return SanitizerError(
                "the sanitizer found a fault in a kernel that has since been dropped; to learn "
                f"more, keep the kernel, or wait before {_RECENT_PROGRAMS} others have run"
            )
        if found.site.variable == _GRID:
            return SanitizerError(
                f"{found.program.name}: uninitialized read of 'workgroups': its tensor holds a "
                "count that was never written"
            )
        message = f"{found.describe()}\n    kernel {found.program.name}, {found.who()}"
        text = str(found.program.locate(found.site.line, message))
        if (rule := _RULES.get(found.kind)) and not text.startswith(str(SHADERS)):
            text += f"\nIf this is meant, end the line with `// sanitize: accept {rule}`."
        return SanitizerError(text)

    def _record(self, words: Any, start: int) -> "_Record | None":
        record = words[start : start + records.RECORD].tolist()
        program = self._programs.get(record[records.PROGRAM])
        return _Record(record, program) if program else None

    def _printed(self, words: Any, count: int) -> Iterator[str]:
        starts = range(records.PRINTS, records.PRINTS_END, records.RECORD)[:count]
        lines = [line for start in starts if (line := self._record(words, start))]
        lines.sort(key=lambda line: (line.words[records.BATCH], line.invocation[::-1]))
        for line in lines:
            yield f"{line.program.name} {line.invocation}: {line.shown()}"
        if count > len(lines):
            yield f"... and {count - len(lines):,} more lines; print from fewer invocations"


class _Record:
    def __init__(self, words: list[int], program: Program) -> None:
        self.words, self.program = words, program
        self.kind = Kind(words[0] >> records.KIND_SHIFT)
        self.detail, number = divmod(words[0] % 2**records.KIND_SHIFT, 2**records.DETAIL_SHIFT)
        self.site_number = number
        self.site: Site = program.checks.sites[number]
        self.invocation = tuple(words[records.INVOCATION :][:3])
        self.group = tuple(
            x // n for x, n in zip(self.invocation, program.workgroup_size, strict=True)
        )

    def who(self) -> str:
        return f"invocation {self.invocation}, in workgroup {self.group}"

    def describe(self) -> str:
        site = self.site
        first, second = self.words[records.VALUES :][:2]
        if self.kind == Kind.ASSERT:
            return f"assertion failed: {self.shown()}"
        if self.kind == Kind.BOUNDS:
            index = first - 2**32 * (site.signed[self.detail] and first >= 2**31)
            which = f" (number {self.detail + 1} of its indices)" * (len(site.signed) > 1)
            what = f"index {index}{which}, but the length is {second}"
            if site.axes:
                axis = site.axes[self.detail]
                what = f"{axis} = {index}, but the {_EXTENTS[axis]} is {second}"
            return (
                f"out-of-bounds {'write to' if site.writes else 'read of'} '{site.variable}': "
                f"`{site.text}` has {what}"
            )
        if self.kind == Kind.BARRIER:
            return self._barrier(first, second)
        if self.kind not in (Kind.NAN, Kind.UNWRITTEN):
            return self._race(first, second)
        if of := dict(self.program.checks.uniforms.values()).get(self.site_number):
            return (
                f"uninitialized read of '{site.variable}': {site.variable}"
                f"{path_to(of, first, 'bytes')} comes from a tensor, where it was never written"
            )
        lowest_half = max((second & -second).bit_length() - 1, 0)
        element = self._element(first + 2 * lowest_half, "bytes")
        if self.kind == Kind.NAN:
            return f"NaN written to '{site.variable}', at {element}, by a kernel that read none"
        return (
            f"uninitialized read of '{site.variable}': `{site.text}` reads {element}, "
            "which was never written"
        )

    def shown(self) -> str:
        """The label and the values of a print or an assert."""
        numbers = iter(self.words[records.VALUES :])
        parts = [self.site.text]
        for of in self.site.values:
            names = [leaf.scalar.name for leaf in leaves(of) for _ in leaf.offsets]
            texts = [_number(next(numbers), name) for name in names]
            parts.append(texts[0] if len(texts) == 1 else f"({', '.join(texts)})")
        return " ".join(filter(None, parts))

    def _element(self, at: int, unit: str) -> str:
        if axes := [each for each in self.site.axes if each != "level"]:
            place = at & 0xFFFF, at >> 16, self.words[records.VALUES + 2]
            return (
                f"the texel at {', '.join(f'{x} = {n}' for x, n in zip(axes, place, strict=False))}"
            )
        variable = self.program.checks.watched[self.site.variable]
        return variable.name + path_to(variable.type, at, unit)

    def _barrier(self, own: int, other: int) -> str:
        passes, (others, number) = own >> records.COUNT_SHIFT, divmod(other, 2**records.COUNT_SHIFT)
        who = self._visitor(number << records.VISITOR_SHIFT, local=True)
        return (
            f"barrier divergence: only some invocations of a workgroup reach `{self.site.text}`. "
            f"This one passed {passes} barrier{'s' * (passes != 1)} there, and {who} passed "
            f"{others}. All must reach each barrier equally often, so put none after an early "
            "`return`, or under a condition that differs within the workgroup."
        )

    def _race(self, cell: int, visit: int) -> str:
        site, local = self.site, self.kind in (Kind.LOCAL_RACE, Kind.LOCAL_PAIR)
        verb, both = "writes" if site.writes else "reads", "read/write"
        if self.kind in (Kind.LOCAL_RACE, Kind.GRID_RACE):
            other = f"another invocation {'also uses' if site.writes else 'writes'}"
            both = "write/write or read/write" if site.writes else both
        else:
            wrote = visit & records.IS_WRITE
            other = f"{self._visitor(visit, local)} {'writes' if wrote else 'reads'}"
            both = "write/write" if wrote and site.writes else both
        if site.axes:
            barrier, memory = "textureBarrier", "a texture"
        elif self.program.checks.watched[site.variable].storage:
            barrier, memory = "storageBarrier", "storage"
        else:
            barrier, memory = "workgroupBarrier", ""
        advice = f"Only {barrier}() orders {memory}, and only within a workgroup."
        if local:
            advice = f"No {barrier}() lies between them."
        if site.component:
            advice += " A write to one component of a vector may touch all of them."
        return (
            f"{both} race on '{site.variable}': `{site.text}` {verb} "
            f"{self._element(cell, 'cells')}, which {other}. {advice}"
        )

    def _visitor(self, visit: int, local: bool) -> str:
        size, group = self.program.workgroup_size, self.group
        number = (
            visit % 2**records.PHASE_SHIFT if local else visit
        ) // 2**records.VISITOR_SHIFT - 1
        grid = self.words[records.GRID :][:2]
        if self.detail:
            return f"workgroup {_spread(number, *grid)}"
        if not local:
            group_number, number = divmod(number, math.prod(size))
            group = _spread(group_number, *grid)
        inside = zip(group, size, _spread(number, *size[:2]), strict=True)
        return f"invocation {tuple(at * extent + own for at, extent, own in inside)}"


def _spread(number: int, width: int, height: int) -> Triple:
    return number % width, number // width % height, number // (width * height)


def _number(word: int, scalar: str) -> str:
    if scalar == "bool":
        return "true" if word else "false"
    return str(np.uint32(word).view({"u": np.uint32, "i": np.int32, "f": np.float32}[scalar[0]]))
