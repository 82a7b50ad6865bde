"""Plan a recording's work again, for any browser.

Built-in ops choose their kernels by device, and one that counts on this driver's subgroup size
would be silently wrong on another. So each call runs again on the null backend.
"""

import collections
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import cast

from ..backends import null
from ..backends.interface import (
    BROWSER_FEATURES,
    BROWSER_LIMITS,
    Buffer,
    Dispatch,
    Sampler,
    TextureLayout,
)
from ..errors import ArgumentError
from ..runtime.capture.launchers import Call, call_on
from ..runtime.capture.recorder import Recorder
from ..runtime.capture.steps import Step
from ..runtime.context import DeviceContext
from ..runtime.dispatch.kernel import EXTENSION_FEATURES, Kernel
from ..runtime.dispatch.launch import Launch
from ..runtime.storage import Levels, Part
from ..runtime.tensor import Tensor
from ..runtime.textures.formats import FORMATS
from ..wgsl.layout import round_up
from .commands import Work, ranges_in, touched_by
from .named import Resource, spans_in
from .sizes import Sizing, is_sized

# The name in WebGPU's limits for each kind of slot.
_COUNTED = {
    "uniform": "uniform-buffers",
    "storage": "storage-buffers",
    "read-only-storage": "storage-buffers",
    "texture": "sampled-textures",
    "storageTexture": "storage-textures",
    "sampler": "samplers",
}


@dataclass
class Portable:
    """Buffers are those of the recording's context, or the null backend's. Pipelines are None."""

    commands: list[Work]
    steps: dict[str, list[Work]]  # those of further recordings
    # Each recording's commands without the copies to and from `spans`, and all that they touch.
    unwrapped: list[list[Work]]
    recorded: set[Buffer]
    sizes: dict[Buffer, int]
    layouts: dict[Buffer, TextureLayout]  # of those that are textures
    # The buffers whose present contents the work may read. The others can start as anything.
    state: list[Buffer]
    # A named span has a buffer of its own, which each step copies from or to.
    spans: dict[Part, Tensor]
    # Zeros at the start; runtime/faults.py has its layout, and these names for its kernel ids.
    flag: Buffer
    kernel_names: dict[int, str]
    features: set[str]
    # Those above WebGPU's defaults.
    limits: dict[str, int]
    sizing: Sizing

    @property
    def all_commands(self) -> Iterator[Work]:
        return itertools.chain(self.commands, *self.steps.values())

    def buffer_of(self, named: Resource) -> Buffer:
        return next((self.spans[x._part()] for x in spans_in([named])), named)._storage.buffer


class _Planner:
    def __init__(self, source: DeviceContext) -> None:
        self.features: set[str] = set()
        self.limits: dict[str, int] = {}
        self.context = DeviceContext(null.ADAPTER, limits="browser", features=())
        # A tensor cannot be cut up, so the page asks for the size that it needs.
        self.context._limits["max-buffer-size"] = source.limits["max-buffer-size"]
        self.sizing = Sizing(self.context)
        self._kernels: dict[Kernel, Kernel] = {}

    def run(self, step: Step) -> None:
        if isinstance(step, Launch):
            step = self._moved(step)
        if is_sized(step):
            self.sizing.run(step)
        elif isinstance(step, Call):
            call_on(self.context, step)
        else:
            step.enqueue(self.context._queue)

    def plan(self, steps: Iterable[Step]) -> list[Work]:
        for step in steps:
            self.run(step)
        return self._taken()

    def copy(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> list[Work]:
        """The commands that copy the second of each pair to the first."""
        for pair in pairs:
            target, source = (each._in(each._storage, self.context) for each in pair)
            target._assign(source.view(target.dtype)._reshaped(target._shape))
        return self._taken()

    def need(self, limit: str, value: int) -> None:
        if value > self.limits.get(limit, BROWSER_LIMITS[limit]):
            self.limits[limit] = value

    def need_for(self, dispatch: Dispatch) -> None:
        slots = dispatch.shader.slots
        for kind, count in collections.Counter(_COUNTED[slot.kind] for slot in slots).items():
            self.need(f"max-{kind}-per-shader-stage", count)
        self.need("max-dynamic-uniform-buffers-per-pipeline-layout", len(dispatch.uniforms))
        for slot in slots:
            self.need("max-bind-groups", slot.group + 1)
        for each in dispatch.ranges:
            self.need("max-storage-buffer-binding-size", each.size)
        for block in dispatch.uniforms:
            self.need("max-uniform-buffer-binding-size", len(block))

    def need_texture(self, layout: TextureLayout) -> None:
        *sides, depth = layout.size
        if layout.dimension == "2d-array":
            self.need("max-texture-array-layers", depth)
        longest = max(layout.size if layout.dimension == "3d" else sides)
        self.need(f"max-texture-dimension-{layout.dimension[:2]}", longest)

    def _taken(self) -> list[Work]:
        queue = self.context._queue
        queue.drain()
        device = cast("null.NullDevice", queue.device)
        commands, device.commands = device.commands, []
        return commands

    def _moved(self, launch: Launch) -> Launch:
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
        if _filters_float32(launch):
            self.features.add("float32-filterable")
        if original not in self._kernels:
            self._kernels[original] = original._on(self.context)
        kernel = self._kernels[original]
        footprint = kernel._footprint(launch.overrides)
        self.need("max-compute-workgroup-storage-size", footprint.workgroup_bytes)
        self.need("max-compute-invocations-per-workgroup", math.prod(footprint.workgroup_size))
        for axis, size in zip("xyz", footprint.workgroup_size, strict=True):
            self.need(f"max-compute-workgroup-size-{axis}", size)
        return replace(launch, kernel=kernel)


def plan_for_browsers(
    recording: Recorder,
    steps: Mapping[str, Recorder] = MappingProxyType({}),
    inputs: Collection[Resource] = (),
    outputs: Collection[Resource] = (),
) -> Portable:
    planner = _Planner(recording._context)
    traces = [each._trace for each in (recording, *steps.values())]
    named = {x._part(): x for x in spans_in((*inputs, *outputs))}
    spans = {part: planner.context._lasting(x._shape, x.dtype) for part, x in named.items()}
    unwrapped, wrapped = [], []
    for trace in traces:
        before = planner.copy((x, spans[x._part()]) for x in spans_in(inputs))
        unwrapped.append(planner.plan(trace.steps))
        after = planner.copy((spans[part], x) for part, x in named.items())
        wrapped.append([*before, *unwrapped[-1], *after])
    queue = planner.context._queue
    queue.close()
    planner.sizing.check(traces, [x._storage.buffer for x in inputs])

    held = {buffer: each for trace in traces for buffer, each in trace.held.items()}
    sizes = {queue.faults.flag.buffer: queue.faults.flag.size}
    for command in itertools.chain(*wrapped):
        for buffer, offset, size in ranges_in(command):
            sizes[buffer] = max(sizes.get(buffer, 0), offset + size)
        if isinstance(command, Dispatch):
            planner.need_for(command)
    for storage in (*held.values(), *(x._storage for x in (*inputs, *outputs))):
        if storage.buffer in sizes:
            sizes[storage.buffer] = max(sizes[storage.buffer], round_up(storage.size, 4))
    planner.need("max-buffer-size", max(sizes.values()))
    layouts = {buffer: each.layout for buffer, each in held.items() if each.layout}
    for buffer, layout in layouts.items():
        sizes[buffer] = held[buffer].size
        planner.need_texture(layout)
    return Portable(
        commands=wrapped[0],
        steps=dict(zip(steps, wrapped[1:], strict=True)),
        unwrapped=unwrapped,
        recorded={buffer for each in itertools.chain(*unwrapped) for buffer in touched_by(each)},
        sizes=sizes,
        layouts=layouts,
        state=[buffer for buffer in held if buffer in sizes],
        spans=spans,
        flag=queue.faults.flag.buffer,
        kernel_names=queue.faults._kernel_names,
        features=planner.features,
        limits=planner.limits,
        sizing=planner.sizing,
    )


def _filters_float32(launch: Launch) -> bool:
    interface = launch.kernel._interface
    given = dict(zip((each.name for each in interface.handles), launch.textures, strict=True))
    linear = {name for name, x in given.items() if isinstance(x, Sampler) and x.filter == "linear"}
    filtered = (given[each.texture] for each in interface.samplings if each.sampler in linear)
    layouts = (each.storage.layout for each in filtered if isinstance(each, Levels))
    return any(each and not FORMATS[each.format].filterable for each in layouts)
