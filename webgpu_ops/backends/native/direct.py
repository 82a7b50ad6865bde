"""The calls made for every dispatch, submit and read, straight to wgpu's C functions.

wgpu-py's own wrappers cost several times as much as the calls, and a read through them passes two
more threads. `lib` leaves errors for `finish` to raise; `libf` raises them at once.
"""

import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

from wgpu.backends.wgpu_native._api import GPUBuffer, GPUShaderModule, libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from ...errors import LimitError
from ..interface import CopyTexels
from . import headroom

Handle: TypeAlias = Any
# A pipeline; each group's index, handle and count of uniforms; their offsets; the workgroups, or
# the buffer and the offset at which they lie, and None.
BoundDispatch: TypeAlias = tuple[Handle, Any, Any, tuple[Any, int, int | None]]

_NULL, _NO_LABEL = ffi.NULL, (ffi.NULL, 0)
_PROCESS = os.getpid()
_set_pipeline = lib.wgpuComputePassEncoderSetPipeline
_set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
_dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
_dispatch_indirect = lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect


def _release(release: Callable[[Handle], None], handle: Handle) -> None:
    if os.getpid() == _PROCESS:  # See forking.py.
        release(handle)


def _owned(handle: Handle, release: Callable[[Handle], None]) -> Handle:
    """Released when it is really gone. The cycle collector would finalise it while a `__del__` in
    the same cycle can still use it."""
    twin = ffi.cast("void *", handle)
    weakref.finalize(handle, _release, release, twin).atexit = False
    return handle


def compile_unchecked(device: Any, source: str, *, bound_loops: bool) -> Any:
    """A module with none of naga's bounds checks."""
    checks = lib.WGPUShaderRuntimeChecks_ForceLoopBounding if bound_loops else 0
    code = ffi.from_buffer(source.encode())
    wgsl = ffi.new("WGPUShaderSourceWGSL *", {"code": (code, len(code))})
    wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.addressof(wgsl.chain)])
    module = libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, checks)
    return GPUShaderModule("", module, device)


def take(made: Any) -> Handle:
    """Take the handle over from wgpu-py's object."""
    handle, made._internal = made._internal, None
    return _owned(handle, type(made)._release_function)


def release_device(device: Any) -> None:
    """wgpu-py's object refers to itself, so the driver's memory would wait for the collector."""
    device._release()


def create_buffer(device: Any, size: int, usage: int, *, mapped: bool = False) -> Handle:
    descriptor = ffi.new("WGPUBufferDescriptor *", (_NULL, _NO_LABEL, usage, size, mapped))
    buffer = libf.wgpuDeviceCreateBuffer(device._internal, descriptor)
    try:
        headroom.require(headroom.AFTER_A_BUFFER)  # wgpu may have taken a large block for it.
    except LimitError:
        lib.wgpuBufferRelease(buffer)
        raise
    return _owned(buffer, lib.wgpuBufferRelease)


def hold_buffer(theirs: Any) -> Handle:
    """A reference of our own to wgpu-py's buffer."""
    lib.wgpuBufferAddRef(theirs._internal)
    return _owned(ffi.cast("WGPUBuffer", theirs._internal), lib.wgpuBufferRelease)


def wrap_buffer(device: Any, buffer: Handle, size: int) -> Any:
    """wgpu-py's object for a buffer, with a reference of its own."""
    lib.wgpuBufferAddRef(buffer)
    usage = lib.wgpuBufferGetUsage(buffer)
    return GPUBuffer("", ffi.cast("WGPUBuffer", buffer), device, size, usage, "unmapped")


buffer_size = lib.wgpuBufferGetSize
destroy_buffer = lib.wgpuBufferDestroy
destroy_texture = lib.wgpuTextureDestroy
unmap = lib.wgpuBufferUnmap


def mapped_bytes(buffer: Handle, size: int) -> memoryview:
    """Valid only until the buffer is unmapped or dropped."""
    return memoryview(ffi.buffer(lib.wgpuBufferGetMappedRange(buffer, 0, size), size))


_release_bind_group = partial(_release, lib.wgpuBindGroupRelease)
_VIEW_DIMENSIONS = {
    "1d": lib.WGPUTextureViewDimension_1D,
    "2d": lib.WGPUTextureViewDimension_2D,
    "2d-array": lib.WGPUTextureViewDimension_2DArray,
    "3d": lib.WGPUTextureViewDimension_3D,
}
_ALL_LAYERS, _ALL_ASPECTS = 0xFFFFFFFF, lib.WGPUTextureAspect_All


def view_entry(texture: Handle, dimension: str, level: int, levels: int) -> tuple[Any, ...]:
    fields = {"dimension": _VIEW_DIMENSIONS[dimension], "aspect": _ALL_ASPECTS}
    fields |= {"baseMipLevel": level, "mipLevelCount": levels, "arrayLayerCount": _ALL_LAYERS}
    view = libf.wgpuTextureCreateView(texture, ffi.new("WGPUTextureViewDescriptor *", fields))
    return _NULL, 0, 0, _NULL, _owned(view, lib.wgpuTextureViewRelease)


def sampler_entry(sampler: Handle) -> tuple[Any, ...]:
    return _NULL, 0, 0, sampler


def create_bind_group(device: Any, layout: Any, entries: Sequence[tuple[Any, ...]]) -> Handle:
    """An entry is a binding's number, then a `Range`'s fields or what a function above gave."""
    array = ffi.new("WGPUBindGroupEntry[]", [(_NULL, *entry) for entry in entries])
    fields = _NULL, _NO_LABEL, layout._internal, len(entries), array
    descriptor = ffi.new("WGPUBindGroupDescriptor *", fields)
    return ffi.gc(libf.wgpuDeviceCreateBindGroup(device._internal, descriptor), _release_bind_group)


_NO_ENTRIES = ffi.new("WGPUBindGroupLayoutDescriptor *")


def check_device(device: Any) -> None:
    """Raises wgpu's error if it is lost. The driver does nothing while such a layout exists."""
    layout = libf.wgpuDeviceCreateBindGroupLayout(device._internal, _NO_ENTRIES)
    lib.wgpuBindGroupLayoutRelease(layout)


@lru_cache(4096)
def dynamic_offsets(offset: int, count: int) -> Any:
    """cffi would convert a list again for each call."""
    return ffi.new("uint32_t[]", [offset] * count)


class Commands:
    """A command encoder."""

    def __init__(self, device: Any) -> None:
        encoder = lib.wgpuDeviceCreateCommandEncoder(device._internal, _NULL)
        self._encoder = ffi.gc(encoder, lib.wgpuCommandEncoderRelease)
        self.passes = 0

    def compute(self, steps: Iterable[BoundDispatch], queries: Any = None, first: int = 0) -> None:
        """One pass; with `queries`, between the timestamps `first` and the next."""
        descriptor = _NULL
        if queries is not None:
            stamps = _NULL, queries._internal, first, first + 1
            writes = ffi.new("WGPUPassTimestampWrites *", stamps)
            descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        begun = lib.wgpuCommandEncoderBeginComputePass(self._encoder, descriptor)
        compute_pass, current = ffi.gc(begun, lib.wgpuComputePassEncoderRelease), None
        for pipeline, groups, offsets, (x, y, z) in steps:
            if pipeline is not current:
                _set_pipeline(compute_pass, current := pipeline)
            for index, group, count in groups:
                _set_bind_group(compute_pass, index, group, count, offsets)
            if z is None:
                _dispatch_indirect(compute_pass, x, y)
            else:
                _dispatch(compute_pass, x, y, z)
        libf.wgpuComputePassEncoderEnd(compute_pass)
        self.passes += 1

    def resolve(self, queries: Any, count: int, target: Handle) -> None:
        lib.wgpuCommandEncoderResolveQuerySet(self._encoder, queries._internal, 0, count, target, 0)

    def clear(self, buffer: Handle, offset: int, size: int) -> None:
        lib.wgpuCommandEncoderClearBuffer(self._encoder, buffer, offset, size)

    def copy(self, source: Handle, start: int, target: Handle, offset: int, size: int) -> None:
        lib.wgpuCommandEncoderCopyBufferToBuffer(self._encoder, source, start, target, offset, size)

    def copy_texels(self, command: CopyTexels) -> None:
        texture, level, origin, size, (buffer, offset, _), pitch, to_texture = command
        box = ffi.new("WGPUTexelCopyTextureInfo *", (texture.handle, level, origin, _ALL_ASPECTS))
        rows = ffi.new("WGPUTexelCopyBufferInfo *", ((offset, pitch, size[1]), buffer))
        extent = ffi.new("WGPUExtent3D *", size)
        if to_texture:
            lib.wgpuCommandEncoderCopyBufferToTexture(self._encoder, rows, box, extent)
        else:
            lib.wgpuCommandEncoderCopyTextureToBuffer(self._encoder, box, rows, extent)

    def finish(self) -> Handle:
        finished = libf.wgpuCommandEncoderFinish(self._encoder, _NULL)
        return ffi.gc(finished, lib.wgpuCommandBufferRelease)


def submit(device: Any, finished: Handle) -> None:
    libf.wgpuQueueSubmit(device.queue._internal, 1, [finished])


def poll(device: Any, *, wait: bool) -> None:
    """Run the callbacks of work that has ended; with `wait`, of all that was submitted."""
    libf.wgpuDevicePoll(device._internal, wait, _NULL)


def timestamp_period(device: Any) -> float:
    """Nanoseconds in a tick."""
    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal))


# Callbacks get a number rather than a pointer, since they may come after their caller has given up.
_tickets = itertools.count(1)
_statuses: dict[Any, int] = {}


def _store_status(status: int, message: Any, ticket: Any, unused: Any) -> None:
    _statuses[ticket] = status


_ON_MAPPED = ffi.callback("WGPUBufferMapCallback", _store_status)
_ON_WORK_DONE = ffi.callback("WGPUQueueWorkDoneCallback", _store_status)
_WHEN_POLLED = lib.WGPUCallbackMode_AllowProcessEvents
_SUCCESS = lib.WGPUMapAsyncStatus_Success


def start_mapping(buffer: Handle, size: int, mode: int) -> Any:
    """Returns a ticket, which is served once the work that uses the buffer has ended."""
    ticket = ffi.cast("void *", next(_tickets))
    libf.wgpuBufferMapAsync(buffer, mode, 0, size, (_NULL, _WHEN_POLLED, _ON_MAPPED, ticket, _NULL))
    return ticket


def mark_work(device: Any) -> Any:
    """Returns a ticket, which is served once the work submitted so far has ended."""
    ticket = ffi.cast("void *", next(_tickets))
    callback = _NULL, _WHEN_POLLED, _ON_WORK_DONE, ticket, _NULL
    lib.wgpuQueueOnSubmittedWorkDone(device.queue._internal, callback)
    return ticket


def all_served(tickets: list[Any]) -> bool:
    """Takes those that are served out of the list."""
    while tickets and tickets[-1] in _statuses:
        if (status := _statuses.pop(tickets.pop())) != _SUCCESS:
            raise RuntimeError(f"a buffer could not be mapped (status {status})")
    return not tickets
