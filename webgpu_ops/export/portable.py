"""Plan a recording's work again, for any browser.

Built-in ops choose their kernels by device, and one that counts on this driver's subgroup size
would be silently wrong on another. So each call runs again on the null backend.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from ..backends import null
from ..backends.interface import (
    BROWSER_FEATURES,
    BROWSER_LIMITS,
    Buffer,
    Clear,
    Dispatch,
    Range,
    Write,
)
from ..dtypes import Array
from ..errors import ArgumentError
from ..runtime.capture.launchers import Call, call_on
from ..runtime.capture.recorder import Recorder
from ..runtime.capture.steps import Step
from ..runtime.context import DeviceContext
from ..runtime.dispatch.kernel import EXTENSION_FEATURES, Kernel
from ..runtime.dispatch.launch import Launch
from ..runtime.storage import Storage
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up


@dataclass
class Portable:
    """Buffers are those of the recording's context, or the null backend's. Pipelines are None."""

    commands: list[Dispatch | Write | Clear]
    sizes: dict[Buffer, int]
    # The buffers whose present contents the work may read. The others can start as anything.
    state: list[Buffer]
    # Zeros at the start; runtime/faults.py has its layout, and these names for its kernel ids.
    flag: Buffer
    kernel_names: dict[int, str]
    features: set[str]
    # Those above WebGPU's defaults.
    limits: dict[str, int]


class _Planner:
    def __init__(self, source: DeviceContext) -> None:
        self.features: set[str] = set()
        self.limits: dict[str, int] = {}
        self.context = DeviceContext(null.ADAPTER, limits="browser", features=())
        # A tensor cannot be cut up, so the page asks for the size that it needs.
        self.context._limits["max-buffer-size"] = source.limits["max-buffer-size"]
        self._kernels: dict[Kernel, Kernel] = {}

    def run(self, step: Step) -> None:
        if isinstance(step, Call):
            call_on(self.context, step)
        elif isinstance(step, Launch):
            self._launch(step)
        else:
            step.enqueue(self.context._queue)

    def need(self, limit: str, value: int) -> None:
        if value > self.limits.get(limit, BROWSER_LIMITS[limit]):
            self.limits[limit] = value

    def _launch(self, launch: Launch) -> None:
        """A user's kernel stays as it is, and the page asks for what it needs."""
        original = launch.kernel
        extensions = original._interface.module.extensions
        features = {EXTENSION_FEATURES.get(name, name) for name in extensions}
        if not original._interface.words.isdisjoint(("u64", "i64")):
            features.add("shader-int64")
        # A built-in kernel that no launcher chose may count on this device's subgroup size.
        if lacking := features - ({"shader-f16"} if original._built_in else BROWSER_FEATURES):
            raise ArgumentError(f"export: {original._name} needs {min(lacking)}, which is native")
        self.features |= features
        if original not in self._kernels:
            self._kernels[original] = original._on(self.context)
        kernel = self._kernels[original]
        footprint = kernel._footprint(launch.overrides)
        self.need("max-compute-workgroup-storage-size", footprint.workgroup_bytes)
        self.need("max-compute-invocations-per-workgroup", math.prod(footprint.workgroup_size))
        for axis, size in zip("xyz", footprint.workgroup_size, strict=True):
            self.need(f"max-compute-workgroup-size-{axis}", size)
        replace(launch, kernel=kernel).enqueue(self.context._queue)


def plan_for_browsers(recording: Recorder) -> Portable:
    trace, planner = recording._trace, _Planner(recording._context)
    queue = planner.context._queue
    for step in trace.steps:
        planner.run(step)
    queue.close()
    commands = cast("null.NullDevice", queue.device).commands

    capacities = {buffer: each.capacity for buffer, each in (trace.held | trace.lenders).items()}
    sizes = {queue.faults.flag.buffer: queue.faults.flag.size}
    for command in commands:
        if isinstance(command, Dispatch):
            buffers = [each.buffer for each in command.ranges]
            planner.need("max-storage-buffers-per-shader-stage", len(buffers))
            for each in command.ranges:
                planner.need("max-storage-buffer-binding-size", each.size)
        else:
            buffers = [command.buffer if isinstance(command, Write) else command.range.buffer]
        sizes |= {each: capacities.get(each) or each.size for each in buffers}
    planner.need("max-buffer-size", max(sizes.values()))
    return Portable(
        commands,
        sizes,
        [buffer for buffer in trace.held if buffer in sizes],
        queue.faults.flag.buffer,
        queue.faults._kernel_names,
        planner.features,
        planner.limits,
    )


def state_contents(recording: Recorder) -> dict[Buffer, bytearray]:
    """The present bytes of every tensor that the work may read or that a replay would change."""
    trace, queue = recording._trace, recording._context._queue

    def contents(storage: Storage) -> bytearray:
        whole = Range(storage.buffer, 0, round_up(storage.size, 4))
        return queue.read(whole if whole.size else None, lambda data: data).result()

    return {each.buffer: contents(each) for each in {*trace.held.values(), *trace.written}}


def rehearse(
    recording: Recorder,
    outputs: Sequence[Tensor],
    before: Mapping[Buffer, bytearray],
    zeroed: Sequence[Tensor] = (),
) -> list[Array]:
    """The outputs of one replay. Every tensor is then given its contents from `before` again."""
    queue = recording._context._queue
    try:
        for tensor in zeroed:
            queue.append(Clear(tensor._range()))
        recording._run()
        return [tensor.numpy() for tensor in outputs]
    finally:
        for storage in recording._trace.written:
            if storage.size:
                queue.append(Write(storage.buffer, 0, bytes(before[storage.buffer])))
