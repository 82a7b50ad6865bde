"""A grid that the device reads from a tensor."""

import struct
from dataclasses import replace
from typing import TYPE_CHECKING

from ...backends.interface import OFFSET_ALIGNMENT, Range
from ...dtypes import UINT32
from ...errors import ArgumentError
from ...wgsl.template.render import Template
from ..capture.launchers import launcher
from ..storage import Part
from ..tensor import Tensor
from .launch import Launch

if TYPE_CHECKING:
    from ..context import DeviceContext
    from ..queue import Queue

_BYTES = 12


def check_counts(counts: Tensor, context: "DeviceContext") -> None:
    if counts._context is not context:
        raise ArgumentError("workgroups belongs to another Context")
    dtype = counts._dtype
    scalars = {field[0].base for field in dtype.fields.values()} if dtype.fields else {dtype}
    if scalars != {UINT32} or counts._part().size != _BYTES:
        raise ArgumentError(
            f"workgroups takes a tensor of three uint32s, not {dtype} of shape {counts.shape}"
        )


def guarded(counts: Tensor, kernel: str) -> Part:
    """A copy of the counts. WebGPU skips a grid past its limit in silence, so this reports one.

    Being a copy, it also lets the kernel bind the tensor itself.
    """
    context, (storage, offset, _) = counts._context, counts._part()
    grid = context._empty((3,), UINT32)
    _guard(Tensor(context, storage, (3,), UINT32, offset // 4), grid, kernel)
    return grid._part()


def with_grid_read(launch: Launch, queue: "Queue") -> Launch | None:
    """For the sanitizer, which sizes its state by the grid. None if that is empty."""
    assert launch.indirect is not None
    storage, offset, size = launch.indirect
    x, y, z = struct.unpack("<3I", queue.peek(Range(storage.buffer, offset, size)))
    return replace(launch, workgroups=(x, y, z), indirect=None) if x * y * z else None


@launcher
def _guard(counts: Tensor, grid: Tensor, name: str) -> None:
    from .kernel import Kernel  # which calls this

    context, (storage, offset, _) = counts._context, counts._part()
    if not (entry := context._op_kernels.entry((name, "runtime/indirect"))):
        template = Template.built_in("runtime/indirect")
        entry.append(Kernel(context, template, {}, name=name, built_in=True))
    inside = offset % OFFSET_ALIGNMENT
    arguments = {
        "wo_counts": Part(storage, offset - inside, inside + _BYTES),
        "grid": grid._part(),
        "first": inside // 4,
        "limit": context._limits["max-compute-workgroups-per-dimension"],
    }
    entry[0]._call((), arguments, workgroups=1)
