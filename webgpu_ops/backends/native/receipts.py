"""Proof that submitted work ran. On Metal wgpu takes a failed command buffer for a finished one.

Each pass is a command buffer there, and so is each run of copies between passes. Such a run ends by
copying a counter, and a pass by storing the copy plus one. So the counter equals the number of
passes only if nothing was lost.
"""

from collections.abc import Iterable
from typing import Any

from wgpu import BufferUsage

from ..interface import Range, Shader, Slot
from . import direct
from .bindings import Arena, Layouts

_SOURCE = """
@group(0) @binding(0) var<storage, read> copied: u32;
@group(0) @binding(1) var<storage, read_write> counter: u32;
@compute @workgroup_size(1) fn main() { counter = copied + 1u; }"""
_SLOTS = Slot(0, 0, "read-only-storage"), Slot(0, 1, "storage")


class Receipts:
    def __init__(self, device: Any, layouts: Layouts, arena: Arena) -> None:
        usage = BufferUsage.STORAGE | BufferUsage.COPY_SRC | BufferUsage.COPY_DST
        self.copied, self.counter = ranges = tuple(
            Range(direct.create_buffer(device, 4, usage), 0, 4) for _ in _SLOTS
        )
        shader = Shader("receipt", _SOURCE, "main", _SLOTS, ())
        pipeline = layouts.create_pipeline(shader, device.create_shader_module(code=_SOURCE))
        groups = arena.groups(layouts.lay_out(pipeline, ()), ranges)
        self.bump = pipeline.handle, groups, direct.dynamic_offsets(0, 0), (1, 1, 1)
        self._passes = 0

    def expect(self, passes: int) -> bytes:
        """The counter's bytes after this many more passes."""
        self._passes = (self._passes + passes) % (1 << 32)
        return self._passes.to_bytes(4, "little")


class CountedCommands(direct.Commands):
    def __init__(self, device: Any, receipts: Receipts) -> None:
        super().__init__(device)
        self._receipts = receipts

    def compute(
        self, steps: Iterable[direct.BoundDispatch], queries: Any = None, first: int = 0
    ) -> None:
        receipts = self._receipts
        self.copy(receipts.counter.buffer, 0, receipts.copied.buffer, 0, 4)
        super().compute([*steps, receipts.bump], queries, first)
