"""Plan a recording's work again, for any browser.

Built-in ops choose their kernels by device, and one that counts on this driver's subgroup size
would be silently wrong on another. So each call runs again on a context that only takes notes.
"""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..backends.interface import (
    BROWSER_FEATURES,
    BROWSER_LIMITS,
    Adapter,
    Buffer,
    Clear,
    Command,
    Dispatch,
    Outcome,
    Range,
    Read,
    Shader,
    Write,
)
from ..dtypes import Array
from ..errors import ArgumentError
from ..runtime.capture.plans import detached
from ..runtime.capture.trace import Call
from ..runtime.context import Context
from ..runtime.dispatch.arguments import Bound
from ..runtime.dispatch.kernel import EXTENSION_FEATURES, Kernel
from ..runtime.storage import Storage
from ..runtime.tensor import Tensor
from ..wgsl.interface import Triple
from ..wgsl.layout import round_up

if TYPE_CHECKING:
    from ..runtime.capture.recorder import Recording


@dataclass(eq=False)
class Scratch:
    """A buffer that only the browser will make."""

    size: int


@dataclass
class Portable:
    """Buffers are those of the recording's context, or `Scratch`. Pipelines are None."""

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


class _Notes:
    """A device that runs nothing."""

    def __init__(self) -> None:
        self.commands: list[Dispatch | Write | Clear] = []

    def create_buffer(self, size: int) -> Buffer:
        return Scratch(size)

    def validate(self, source: str) -> None:
        pass

    def create_pipeline(self, shader: Shader) -> None:
        return None

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        self.commands += [each for each in commands if isinstance(each, Dispatch | Write | Clear)]
        results = [bytearray(each.range.size) for each in commands if type(each) is Read]
        commands.clear()
        done(results)

    def close(self) -> None:
        pass


class _Planner:
    def __init__(self, source: Context) -> None:
        self.notes = _Notes()
        self.features: set[str] = set()
        self.limits: dict[str, int] = {}
        generous = dict.fromkeys(BROWSER_LIMITS, 1 << 40)
        adapter = Adapter("any browser", "webgpu", "unknown", "", BROWSER_FEATURES, generous)
        self.context = Context.__new__(Context)
        limits = BROWSER_LIMITS | {"max-buffer-size": source.limits["max-buffer-size"]}
        self.context._start(self.notes, adapter, frozenset(), limits)
        # A user's kernel stays as it is, and the page asks for what it needs.
        self._lenient = copy.copy(self.context)
        self._lenient._features = source.features & BROWSER_FEATURES
        grid = "max-compute-workgroups-per-dimension"
        self._lenient._limits = {**source.limits, grid: BROWSER_LIMITS[grid]}
        self._kernels: dict[Kernel, Kernel] = {}

    def run(self, call: Call) -> None:
        arguments, named = detached((call.arguments, call.named), self.context)
        if call.function is Kernel._launch:
            self._launch(*arguments)
        else:
            call.function(*arguments, **named)

    def need(self, limit: str, value: int) -> None:
        if value > self.limits.get(limit, BROWSER_LIMITS[limit]):
            self.limits[limit] = value

    def _launch(self, original: Kernel, bound: Bound, workgroups: Triple) -> None:
        extensions = original._interface.module.extensions
        features = {EXTENSION_FEATURES.get(name, name) for name in extensions}
        if not original._interface.words.isdisjoint(("u64", "i64")):
            features.add("shader-int64")
        # A built-in kernel that no launcher chose may count on this device's subgroup size.
        if lacking := features - ({"shader-f16"} if original._built_in else BROWSER_FEATURES):
            raise ArgumentError(f"export: {original._name} needs {min(lacking)}, which is native")
        self.features |= features
        if original not in self._kernels:
            self._kernels[original] = original._on(self._lenient)
        kernel = self._kernels[original]
        footprint = kernel._footprint(bound.overrides)
        self.need("max-compute-workgroup-storage-size", footprint.workgroup_bytes)
        self.need("max-compute-invocations-per-workgroup", math.prod(footprint.workgroup_size))
        for axis, size in zip("xyz", footprint.workgroup_size, strict=True):
            self.need(f"max-compute-workgroup-size-{axis}", size)
        kernel._launch(bound, workgroups)


def plan_for_browsers(recording: "Recording") -> Portable:
    tape, planner = recording._tape, _Planner(recording._context)
    queue = planner.context._queue
    for call in tape.calls:
        if isinstance(call, Call):
            planner.run(call)
        else:
            queue.append(call)
    queue.close()

    capacities = {buffer: each.capacity for buffer, each in (tape.held | tape._lenders).items()}
    sizes = {queue.faults.flag.buffer: queue.faults.flag.size}
    for command in planner.notes.commands:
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
        planner.notes.commands,
        sizes,
        [buffer for buffer in tape.held if buffer in sizes],
        queue.faults.flag.buffer,
        queue.faults._kernel_names,
        planner.features,
        planner.limits,
    )


def state_contents(recording: "Recording") -> dict[Buffer, bytearray]:
    """The present bytes of every tensor that the work may read or that a replay would change."""
    tape, queue = recording._tape, recording._context._queue

    def contents(storage: Storage) -> bytearray:
        whole = Range(storage.buffer, 0, round_up(storage.size, 4))
        return queue.read(whole if whole.size else None, lambda data: data).result()

    return {each.buffer: contents(each) for each in {*tape.held.values(), *tape.written}}


def rehearse(
    recording: "Recording",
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
        for storage in recording._tape.written:
            if storage.size:
                queue.append(Write(storage.buffer, 0, bytes(before[storage.buffer])))
