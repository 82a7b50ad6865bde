"""A kernel's pipeline, and how the runtime's own bindings join the shader's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...backends.interface import Dispatch, Patch, Pipeline, Range, Shader, Slot, View
from ...wgsl.interface import Binding, Triple
from ...wgsl.rewrite import Rewritten
from ..storage import Levels, Part
from . import grid
from .launch import Launch

if TYPE_CHECKING:
    from ..sanitizer.reports import Program


@dataclass(frozen=True)
class Compiled:
    pipeline: Pipeline
    shader: Shader
    workgroup_size: Triple
    # Where the runtime's own bindings go among the shader's storage and uniform ones.
    fault_position: int | None
    grid_position: int | None
    table_position: int | None
    program: "Program | None" = None

    def dispatches(
        self,
        launch: Launch,
        most: Triple,
        flag: Range,
        table: bytes = b"",
        load: float = 0.0,
    ) -> list[Dispatch]:
        """One, or if the shader can run a grid in parts, as many as keep each within `most`.

        `load` is that of one workgroup.
        """
        ranges = [Range(storage.buffer, offset, size) for storage, offset, size in launch.resources]
        workgroups, uniforms = launch.workgroups, launch.patched_uniforms()
        if self.fault_position is not None:
            ranges.insert(self.fault_position, flag)
        if (at := self.table_position) is not None:
            uniforms = (*uniforms[:at], table, *uniforms[at:])
        if (at := self.grid_position) is None:
            load *= math.prod(workgroups)
            found = [
                Dispatch(self.pipeline, tuple(ranges), uniforms, workgroups, self.shader, load)
            ]
        else:
            parts = [
                (part, (*uniforms[:at], place, *uniforms[at:]), load * math.prod(part))
                for part, place in grid.split(workgroups, self.workgroup_size, most)
            ]
            found = [
                Dispatch(self.pipeline, tuple(ranges), data, part, self.shader, share)
                for part, data, share in parts
            ]
        if launch.textures or launch.feeds or launch.indirect:
            return [self._completed(each, launch) for each in found]
        return found

    def position_of_block(self, block: int) -> int:
        """Where one of the shader's own uniform blocks lies among a dispatch's."""
        for added in (self.table_position, self.grid_position):
            block += added is not None and added <= block
        return block

    def _completed(self, dispatch: Dispatch, launch: Launch) -> Dispatch:
        patches = [
            Patch(self.position_of_block(block), offset, _range(source))
            for block, offset, source in launch.feeds
        ]
        if launch.indirect:
            counts = _range(launch.indirect)
            dispatch = dispatch._replace(indirect=counts, workgroups=(0, 0, 0))
            if self.grid_position is not None:
                patches.append(Patch(self.grid_position, grid.TOTAL_OFFSET, counts))
        return dispatch._replace(
            textures=tuple(
                View(each.storage.buffer, each.first, each.length)
                if isinstance(each, Levels)
                else each
                for each in launch.textures
            ),
            patches=tuple(patches),
        )


def _range(part: Part) -> Range:
    return Range(part.storage.buffer, part.offset, part.size)


def lay_out_slots(
    bindings: Sequence[Binding], handles: Sequence[Slot], rewritten: Rewritten
) -> tuple[tuple[Slot, ...], tuple[int | None, int | None, int | None]]:
    """All the slots, and the positions of the fault, grid and table bindings."""
    slots = [_slot(binding) for binding in bindings]
    # In the order in which `dispatches` inserts them.
    fault = _insert(slots, rewritten.fault_binding, uniform=False)
    table = _insert(slots, rewritten.table_binding, uniform=True)
    place = _insert(slots, rewritten.grid_binding, uniform=True)
    return tuple(sorted([*slots, *handles])), (fault, place, table)


def _slot(binding: Binding) -> Slot:
    if binding.uniform:
        return Slot(binding.group, binding.number, "uniform")
    return Slot(
        binding.group, binding.number, "storage" if binding.writable else "read-only-storage"
    )


def _insert(slots: list[Slot], number: int | None, *, uniform: bool) -> int | None:
    """Add a slot to group 0, and return its position among the uniform or the storage slots."""
    if number is None:
        return None
    added = Slot(0, number, "uniform" if uniform else "storage")
    slots[:] = sorted([*slots, added])
    return [slot for slot in slots if (slot.kind == "uniform") == uniform].index(added)
