"""Pipelines' layouts, and bind groups. Pipelines with equal slots share both."""

import itertools
import re
import struct
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, TypeAlias

import wgpu

from ...wgsl.layout import round_up
from ..interface import OFFSET_ALIGNMENT, Buffer, Range, Sampler, Shader, Slot, View
from . import direct
from .textures import Texture, create_sampler

_Textures: TypeAlias = tuple[View | Sampler, ...]

_CACHED_LAYOUTS, _CACHED_BIND_GROUPS, _CACHED_WITH_TEXTURES = 1024, 8192, 1024
_TEXTURE_KINDS = frozenset({"texture", "storageTexture", "sampler"})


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
        self.sampler = cache(partial(create_sampler, device))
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
        return Pipeline(direct.take(made), shader.slots)

    def lay_out(self, pipeline: Pipeline, uniforms: Sequence[bytes]) -> Layout:
        sizes = tuple(round_up(len(data), OFFSET_ALIGNMENT) for data in uniforms)
        pipeline.layout = layout = self._layout(pipeline.slots, sizes)
        return layout


class Groups(list[tuple[int, direct.Handle, int]]):
    """A dispatch's bind groups: the index, the handle and the count of uniforms of each."""

    __slots__ = ("written",)
    written: list[Buffer]


class Arena:
    """A buffer for uniforms, and the bind groups that take theirs from it."""

    def __init__(self, device: Any, layouts: Layouts, size: int) -> None:
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
        self.size = size
        self.buffer = direct.create_buffer(device, size, usage)
        self._bind = partial(_bind_groups, device, layouts.sampler, self.buffer)
        self.groups = lru_cache(_CACHED_BIND_GROUPS)(self._bind)
        # Textures are not pooled, so these come and go, and would push the others out.
        self._with_textures: dict[tuple[Layout, tuple[Range, ...], _Textures], Groups] = {}

    def groups_with(self, layout: Layout, ranges: tuple[Range, ...], textures: _Textures) -> Groups:
        key, cached = (layout, ranges, textures), self._with_textures
        cached[key] = groups = cached.pop(key, None) or self._bind(*key)
        if len(cached) > _CACHED_WITH_TEXTURES:
            del cached[next(iter(cached))]
        return groups

    def forget(self, freed: Set[Texture]) -> None:
        self._with_textures = {
            key: groups
            for key, groups in self._with_textures.items()
            if freed.isdisjoint([each.buffer for each in key[2] if type(each) is View])
        }

    def clear(self) -> None:
        self.groups.cache_clear()
        self._with_textures.clear()


def _group_layouts(device: Any, slots: tuple[Slot, ...]) -> list[Any]:
    def entries(group: int) -> Iterator[dict[str, Any]]:
        for slot in slots:
            if slot.group == group:
                yield {"binding": slot.number, "visibility": "COMPUTE", **_resource_layout(slot)}

    groups = range(slots[-1].group + 1 if slots else 0)
    return [device.create_bind_group_layout(entries=list(entries(group))) for group in groups]


def _resource_layout(slot: Slot) -> dict[str, Any]:
    if slot.kind in _TEXTURE_KINDS:
        return {_snake_case(slot.kind): {_snake_case(key): value for key, value in slot.layout}}
    return {"buffer": {"type": slot.kind, "has_dynamic_offset": slot.kind == "uniform"}}


def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def _bind_groups(
    device: Any,
    sampler: Callable[[Sampler], direct.Handle],
    arena: direct.Handle,
    layout: Layout,
    ranges: tuple[Range, ...],
    textures: _Textures = (),
) -> Groups:
    storages, blocks, others, groups = iter(ranges), iter(layout.blocks), iter(textures), Groups()
    groups.written = []
    for index, group_layout in enumerate(layout.groups):
        entries: list[tuple[Any, ...]] = []
        uniforms = 0
        for group, number, kind, _ in layout.slots:
            if group != index:
                continue
            if kind == "uniform":
                entries.append((number, arena, *next(blocks)))
                uniforms += 1
            elif kind not in _TEXTURE_KINDS:
                entries.append((number, *(bound := next(storages))))
                if kind == "storage":
                    groups.written.append(bound.buffer)
            elif isinstance(other := next(others), View):
                texture, level, levels = other
                view = direct.view_entry(texture.handle, texture.dimension, level, levels)
                entries.append((number, *view))
            else:
                entries.append((number, *direct.sampler_entry(sampler(other))))
        groups.append((index, direct.create_bind_group(device, group_layout, entries), uniforms))
    return groups
