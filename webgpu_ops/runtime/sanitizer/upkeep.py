"""The small kernels that move the sanitizer's state. They are not checked themselves."""

import struct

from ...backends.interface import Device, Dispatch, Range, Shader, Slot
from ...wgsl.checks import records
from ...wgsl.template.render import Template

_WORKGROUP_SIZE = 64
_MOST_WORKGROUPS = 1 << 15
_SLOTS = Slot(0, 0, "uniform"), Slot(0, 1, "storage"), Slot(0, 2, "read-only-storage")
_JOB = struct.Struct("<4I")


class Upkeep:
    """shaders/runtime/upkeep.wgsl.j2 says what each step does."""

    def __init__(self, device: Device) -> None:
        self._steps = {}
        for step in "forget", "copy", "splice", "count", "require", "settle":
            slots = _SLOTS[:2] if step == "forget" else _SLOTS
            values = {"step": step, "records": records, "workgroupSize": _WORKGROUP_SIZE}
            source = Template.built_in("runtime/upkeep").render(values)
            shader = Shader(f"sanitizer ({step})", source, "main", slots, ())
            self._steps[step] = device.create_pipeline(shader), shader

    def forget(self, marks: Range, bits: int) -> Dispatch:
        words = marks.size // 4
        return self._dispatch("forget", words, (marks,), words, bits // 32, (1 << bits % 32) - 1)

    def copy(self, source: Range, start: int, sink: Range, at: int, words: int) -> Dispatch:
        return self._dispatch("copy", words, (sink, source), words, start, at)

    def splice(self, source: Range, start: int, sink: Range, at: int, bits: int) -> Dispatch:
        words = (at + bits + 31) // 32 - at // 32
        return self._dispatch("splice", words, (sink, source), words, start, at, bits)

    def count(self, shadow: Range, start: int, counts: Range) -> Dispatch:
        words = counts.size // 4
        return self._dispatch("count", words, (counts, shadow), words, start)

    def require(
        self, marks: Range, start: int, halves: int, shadow: Range, at: int, site: int
    ) -> Dispatch:
        code = records.Kind.UNWRITTEN << records.KIND_SHIFT | site
        return self._dispatch("require", halves, (shadow, marks), halves, start, at, code)

    def settle(self, shadow: Range, flag: Range, program: int, grid: tuple[int, ...]) -> Dispatch:
        return self._dispatch("settle", 1, (flag, shadow), program, *grid[:2])

    def _dispatch(self, step: str, threads: int, ranges: tuple[Range, ...], *job: int) -> Dispatch:
        pipeline, shader = self._steps[step]
        workgroups = min(-(-threads // _WORKGROUP_SIZE), _MOST_WORKGROUPS)
        return Dispatch(
            pipeline, ranges, (_JOB.pack(*(*job, 0, 0)[:4]),), (workgroups, 1, 1), shader
        )
