"""Pipelines' layouts, and bind groups. Pipelines with equal slots share both."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import wgpu

from ...wgsl.layout import round_up
from ..interface import OFFSET_ALIGNMENT, Range, Shader, Slot
from . import direct

_CACHED_LAYOUTS, _CACHED_BIND_GROUPS = 1024, 8192


class Layout:
    """A dispatch's uniform blocks lie in a row, so that one dynamic offset serves them all."""

    __slots__ = ("blocks", "count", "groups", "pack", "size", "slots")

    def __init__(self, groups: list[Any], slots: Sequence[Slot], sizes: Sequence[int]) -> None:
        self.groups, self.slots = groups, slots
        self.blocks = list(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
        self.count, self.size = len(sizes), sum(sizes)
        self.pack = struct.Struct("".join(f"{size}s" for size in sizes)).pack  # pads with zeros


@dataclass(eq=False, slots=True)
class Pipeline:
    handle: direct.Handle
    slots: tuple[Slot, ...]
    layout: Layout | None = None  # until a dispatch shows the sizes of its uniforms


class Layouts:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._groups = groups = lru_cache(_CACHED_LAYOUTS)(partial(_group_layouts, device))
        self._layout = lru_cache(_CACHED_LAYOUTS)(
            lambda slots, sizes: Layout(groups(slots), slots, sizes)
        )

    def create_pipeline(self, shader: Shader, module: Any) -> Pipeline:
        # An automatic layout would drop the bindings that the shader does not use.
        layout = self._device.create_pipeline_layout(bind_group_layouts=self._groups(shader.slots))
        stage = {"entry_point": shader.entry_point, "constants": dict(shader.constants)}
        made = self._device.create_compute_pipeline(
            layout=layout, compute={"module": module, **stage}
        )
        return Pipeline(direct.take_pipeline(made), shader.slots)

    def lay_out(self, pipeline: Pipeline, uniforms: Sequence[bytes]) -> Layout:
        sizes = tuple(round_up(len(data), OFFSET_ALIGNMENT) for data in uniforms)
        pipeline.layout = layout = self._layout(pipeline.slots, sizes)
        return layout


class Arena:
    """A buffer for uniforms, and the bind groups that take theirs from it."""

    def __init__(self, device: Any, size: int) -> None:
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
        self.size = size
        self.buffer = direct.create_buffer(device, size, usage)
        self.groups = lru_cache(_CACHED_BIND_GROUPS)(partial(_bind_groups, device, self.buffer))


def _group_layouts(device: Any, slots: tuple[Slot, ...]) -> list[Any]:
    def entries(group: int) -> Iterator[dict[str, Any]]:
        for slot in slots:
            if slot.group == group:
                buffer = {"type": slot.kind, "has_dynamic_offset": slot.kind == "uniform"}
                yield {"binding": slot.number, "visibility": "COMPUTE", "buffer": buffer}

    groups = range(slots[-1].group + 1 if slots else 0)
    return [device.create_bind_group_layout(entries=list(entries(group))) for group in groups]


def _bind_groups(
    device: Any, arena: direct.Handle, layout: Layout, ranges: tuple[Range, ...]
) -> list[tuple[int, direct.Handle, int]]:
    storages, blocks, groups = iter(ranges), iter(layout.blocks), []
    for index, group_layout in enumerate(layout.groups):
        entries, uniforms = [], 0
        for group, number, kind, _ in layout.slots:
            if group != index:
                continue
            if kind == "uniform":
                entries.append((number, arena, *next(blocks)))
                uniforms += 1
            else:
                entries.append((number, *next(storages)))
        groups.append((index, direct.create_bind_group(device, group_layout, entries), uniforms))
    return groups
