"""The calls made for every dispatch, submit and read, straight to wgpu's C functions.

wgpu-py's own wrappers cost several times as much as the calls, and a read through them passes two
more threads. `lib` leaves errors for `finish` to raise; `libf` raises them at once.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from wgpu.backends.wgpu_native._api import GPUShaderModule, libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

_set_pipeline = lib.wgpuComputePassEncoderSetPipeline
_set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
_dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups


class BoundDispatch(NamedTuple):
    """One dispatch, with each bind group and its dynamic offsets."""

    pipeline: Any
    groups: list[tuple[Any, list[int]]]
    workgroups: tuple[int, int, int]


class Commands:
    """A command encoder. Neighbouring dispatches share a compute pass."""

    def __init__(self, device: Any) -> None:
        encoder = libf.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
        self._encoder = ffi.gc(encoder, lib.wgpuCommandEncoderRelease)
        self._pass: Any = None

    def dispatch(self, steps: Iterable[BoundDispatch]) -> None:
        if self._pass is None:
            self._begin_pass(ffi.NULL)
        compute_pass = self._pass
        for pipeline, groups, workgroups in steps:
            _set_pipeline(compute_pass, pipeline._internal)
            for index, (group, offsets) in enumerate(groups):
                _set_bind_group(compute_pass, index, group._internal, len(offsets), offsets)
            _dispatch(compute_pass, *workgroups)

    def dispatch_timed(self, step: BoundDispatch, queries: Any, first: int) -> None:
        self._end_pass()
        writes = ffi.new("WGPUPassTimestampWrites *", {"querySet": queries._internal})
        writes.beginningOfPassWriteIndex, writes.endOfPassWriteIndex = first, first + 1
        self._begin_pass(ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
        self.dispatch([step])
        self._end_pass()

    def resolve(self, queries: Any, target: Any) -> None:
        self._end_pass()
        libf.wgpuCommandEncoderResolveQuerySet(
            self._encoder, queries._internal, 0, queries.count, target._internal, 0
        )

    def clear(self, buffer: Any, offset: int, size: int) -> None:
        self._end_pass()
        lib.wgpuCommandEncoderClearBuffer(self._encoder, buffer._internal, offset, size)

    def copy(self, buffer: Any, offset: int, size: int, target: Any) -> None:
        self._end_pass()
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            self._encoder, buffer._internal, offset, target._internal, 0, size
        )

    def finish(self) -> Any:
        self._end_pass()
        finished = libf.wgpuCommandEncoderFinish(self._encoder, ffi.NULL)
        return ffi.gc(finished, lib.wgpuCommandBufferRelease)

    def _begin_pass(self, descriptor: Any) -> None:
        begun = lib.wgpuCommandEncoderBeginComputePass(self._encoder, descriptor)
        self._pass = ffi.gc(begun, lib.wgpuComputePassEncoderRelease)

    def _end_pass(self) -> None:
        if self._pass is not None:
            libf.wgpuComputePassEncoderEnd(self._pass)
            self._pass = None


def compile_unchecked(device: Any, source: str) -> Any:
    """A module with none of naga's bounds checks or loop bounding."""
    code = ffi.from_buffer(source.encode())
    wgsl = ffi.new("WGPUShaderSourceWGSL *", {"code": (code, len(code))})
    wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.addressof(wgsl.chain)])
    module = libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, 0)
    return GPUShaderModule("", module, device)


def write(device: Any, buffer: Any, offset: int, data: bytes | bytearray) -> None:
    libf.wgpuQueueWriteBuffer(
        device.queue._internal, buffer._internal, offset, ffi.from_buffer(data), len(data)
    )


def submit(device: Any, finished: list[Any]) -> None:
    libf.wgpuQueueSubmit(device.queue._internal, len(finished), finished)


def wait(device: Any) -> None:
    libf.wgpuDevicePoll(device._internal, True, ffi.NULL)


def timestamp_period(device: Any) -> float:
    """Nanoseconds in a tick."""
    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal))


def _store_status(status: int, message: Any, target: Any, unused: Any) -> None:
    ffi.cast("int *", target)[0] = status


_ON_MAPPED = ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)", _store_status)


def read(device: Any, staging: Any, size: int) -> bytearray:
    """Wait for the work that fills `staging`, and copy its first bytes."""
    buffer, status = staging._internal, ffi.new("int *")
    callback = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _ON_MAPPED}
    libf.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, size, callback | {"userdata1": status})
    while not status[0]:
        wait(device)
    if status[0] != lib.WGPUMapAsyncStatus_Success:
        raise RuntimeError(f"a buffer could not be mapped (status {status[0]})")
    data = bytearray(ffi.buffer(libf.wgpuBufferGetMappedRange(buffer, 0, size), size))
    lib.wgpuBufferUnmap(buffer)
    return data
