"""The backend on wgpu: Vulkan, Metal and DX12.

Commands are encoded on the caller's thread, which never waits. One worker thread makes every call
that can block on the device (submit, map, destroy), in order.
"""

import os
import re
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import wgpu

from ..errors import DeviceError, LimitError
from ..wgsl.layout import round_up
from ..wgsl.rewrite import without_extension
from ..wgsl.tokens import SourceError
from .interface import (
    BROWSER_LIMITS,
    OFFSET_ALIGNMENT,
    OPTIONAL_FEATURES,
    Adapter,
    Buffer,
    Clear,
    Command,
    Dispatch,
    Free,
    Outcome,
    Read,
    Slot,
    Write,
    refuse_if_forked,
)
from .worker import Worker

_PROCESS = os.getpid()
_BACKENDS = {"Vulkan": "vulkan", "Metal": "metal", "D3D12": "dx12"}
_KINDS: dict[str, Any] = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "cpu"}
_WGPU_FEATURES = {name: name for name in OPTIONAL_FEATURES} | {"subgroups": "subgroup"}
_UNIFORM_ARENA_BYTES = 2 << 20
_CACHED_BIND_GROUPS = 8192
_POOLED_STAGING_BYTES = 4 << 20
_POOLED_STAGING_COUNT = 8


def adapters() -> list[Adapter]:
    """OpenGL is left out: wgpu offers it when a real driver is missing, without full WebGPU."""
    refuse_if_forked(_PROCESS)
    return [
        Adapter(
            name=found.info["device"],
            backend=_BACKENDS[found.info["backend_type"]],
            kind=_KINDS.get(found.info["adapter_type"], "unknown"),
            driver=found.info["description"],
            features=frozenset(
                name for name, theirs in _WGPU_FEATURES.items() if theirs in found.features
            ),
            limits={name: found.limits[name] for name in BROWSER_LIMITS},
            _handle=found,
        )
        for found in wgpu.gpu.enumerate_adapters_sync()
        if found.info["backend_type"] in _BACKENDS
    ]


def open_device(adapter: Adapter, features: frozenset[str]) -> "_Device":
    required = [_WGPU_FEATURES[name] for name in features]
    try:
        return _Device(adapter._handle.request_device_sync(required_features=required))
    except (RuntimeError, wgpu.GPUError) as error:
        raise DeviceError(f"cannot open {adapter}: {error}") from None


@dataclass(eq=False)
class _Pipeline:
    handle: Any
    slots: Sequence[Slot]
    layouts: list[Any]


@dataclass
class _Submission:
    """wgpu runs all writes before a submit's commands, so a later write starts another of these."""

    writes: list[Write] = field(default_factory=list)
    uniforms: bytearray = field(default_factory=bytearray)
    encoder: Any = None
    compute_pass: Any = None
    finished: Any = None

    def end_pass(self) -> None:
        if self.compute_pass is not None:
            self.compute_pass.end()
            self.compute_pass = None


class _Device:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._worker = Worker("webgpu-ops")
        self._buffers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._arena = self._create(_UNIFORM_ARENA_BYTES, "UNIFORM|COPY_DST")
        self._bind_groups: OrderedDict[Any, list[tuple[Any, slice]]] = OrderedDict()
        self._idle_staging: dict[int, list[Any]] = {}
        self._failure: str | None = None

    def create_buffer(self, size: int) -> Buffer:
        return self._create(size, "STORAGE|COPY_SRC|COPY_DST")

    def validate(self, source: str) -> None:
        self._compile(source)

    def create_pipeline(
        self, source: str, entry_point: str, slots: Sequence[Slot], constants: Mapping[str, float]
    ) -> _Pipeline:
        stage = {"module": self._compile(source), "entry_point": entry_point}
        groups = range(slots[-1].group + 1 if slots else 0)
        try:
            # An automatic layout would drop the bindings that the shader does not use.
            layouts = [self._layout([s for s in slots if s.group == group]) for group in groups]
            handle = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=layouts),
                compute={**stage, "constants": dict(constants)},
            )
        except wgpu.GPUError as error:
            raise _source_error(str(error)) from None
        return _Pipeline(handle, slots, layouts)

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        sizes = [command.range.size for command in commands if type(command) is Read]
        staging = [self._staging(size) for size in sizes]
        freed = [command.buffer for command in commands if type(command) is Free]
        try:
            submissions = self._encode(commands, staging)
        except wgpu.GPUError as error:
            self._failure, submissions = str(error), []
        reads = list(zip(staging, sizes, strict=True))
        try:
            self._worker.start(lambda: done(self._run(submissions, reads, freed)))
        finally:
            commands.clear()

    def close(self) -> None:
        self._worker.drain()
        self._worker.stop()
        self._device.queue.on_submitted_work_done_sync()
        self._bind_groups.clear()
        self._idle_staging.clear()
        # Destroying the device leaves buffers allocated while anything refers to them.
        for buffer in list(self._buffers):
            buffer.destroy()
        self._device.destroy()

    def _create(self, size: int, usage: str) -> Any:
        try:
            buffer = self._device.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise LimitError(f"the device has no memory for {size:,} bytes: {cause}") from None
        self._buffers.add(buffer)
        return buffer

    def _compile(self, source: str) -> Any:
        try:
            # wgpu has subgroups without the directive that browsers require, and rejects it.
            return self._device.create_shader_module(code=without_extension(source, "subgroups"))
        except wgpu.GPUError as error:
            raise _source_error(str(error)) from None

    def _layout(self, slots: list[Slot]) -> Any:
        entries = [
            {
                "binding": slot.number,
                "visibility": wgpu.ShaderStage.COMPUTE,
                "buffer": {"type": slot.kind, "has_dynamic_offset": slot.kind == "uniform"},
            }
            for slot in slots
        ]
        return self._device.create_bind_group_layout(entries=entries)

    def _staging(self, size: int) -> Any:
        if size <= _POOLED_STAGING_BYTES:
            size = 1 << (size - 1).bit_length()
            if idle := self._idle_staging.setdefault(size, []):
                return idle.pop()
        return self._create(size, "MAP_READ|COPY_DST")

    def _encode(self, commands: Sequence[Command], staging: list[Any]) -> list[_Submission]:
        submissions = [_Submission()]
        targets = iter(staging)
        for command in commands:
            current = submissions[-1]
            arena_full = len(current.uniforms) > _UNIFORM_ARENA_BYTES // 4
            if arena_full or (type(command) is Write and current.encoder):
                submissions.append(current := _Submission())
            if type(command) is Write:
                current.writes.append(command)
            elif type(command) is not Free:
                current.encoder = current.encoder or self._device.create_command_encoder()
            if type(command) is Dispatch:
                self._encode_dispatch(current, command)
            elif type(command) is Clear:
                current.end_pass()
                current.encoder.clear_buffer(*command.range)
            elif type(command) is Read:
                current.end_pass()
                buffer, offset, size = command.range
                current.encoder.copy_buffer_to_buffer(buffer, offset, next(targets), 0, size)
        for submission in submissions:
            submission.end_pass()
            submission.finished = submission.encoder and submission.encoder.finish()
        return submissions

    def _encode_dispatch(self, submission: _Submission, dispatch: Dispatch) -> None:
        if submission.compute_pass is None:
            submission.compute_pass = submission.encoder.begin_compute_pass()
        offsets = []
        for data in dispatch.uniforms:
            offsets.append(len(submission.uniforms))
            submission.uniforms += data.ljust(round_up(len(data), OFFSET_ALIGNMENT), b"\0")
        compute_pass = submission.compute_pass
        compute_pass.set_pipeline(dispatch.pipeline.handle)
        for index, (group, its_uniforms) in enumerate(self._cached_bind_groups(dispatch)):
            compute_pass.set_bind_group(index, group, offsets[its_uniforms])
        compute_pass.dispatch_workgroups(*dispatch.workgroups)

    def _cached_bind_groups(self, dispatch: Dispatch) -> list[tuple[Any, slice]]:
        key = dispatch.pipeline, dispatch.ranges
        if (groups := self._bind_groups.get(key)) is not None:
            self._bind_groups.move_to_end(key)
            return groups
        groups = self._bind_groups[key] = self._create_bind_groups(dispatch)
        if len(self._bind_groups) > _CACHED_BIND_GROUPS:
            self._bind_groups.popitem(last=False)
        return groups

    def _create_bind_groups(self, dispatch: Dispatch) -> list[tuple[Any, slice]]:
        """Each group, with the slice of the dispatch's uniforms that it holds."""
        ranges, used, groups = iter(dispatch.ranges), 0, []
        for index, layout in enumerate(dispatch.pipeline.layouts):
            entries, first = [], used
            for slot in dispatch.pipeline.slots:
                if slot.group != index:
                    continue
                if slot.kind == "uniform":
                    buffer, offset, size = self._arena, 0, len(dispatch.uniforms[used])
                    used += 1
                else:
                    buffer, offset, size = next(ranges)
                resource = {"buffer": buffer, "offset": offset, "size": size}
                entries.append({"binding": slot.number, "resource": resource})
            group = self._device.create_bind_group(layout=layout, entries=entries)
            groups.append((group, slice(first, used)))
        return groups

    def _run(
        self, submissions: list[_Submission], reads: list[tuple[Any, int]], freed: list[Any]
    ) -> Outcome:
        # After a lost batch no later result can be trusted, so the failure is permanent.
        if self._failure is None:
            try:
                for submission in submissions:
                    self._start(submission)
                for buffer in freed:
                    buffer.destroy()
                return [self._collect(staging, size) for staging, size in reads]
            except Exception as error:
                self._failure = str(error)
        return DeviceError(f"the device has failed; make a new Context. Cause: {self._failure}")

    def _start(self, submission: _Submission) -> None:
        queue = self._device.queue
        for write in submission.writes:
            queue.write_buffer(*write)
        if submission.uniforms:
            queue.write_buffer(self._arena, 0, submission.uniforms)
        queue.submit([submission.finished] if submission.finished else [])

    def _collect(self, staging: Any, size: int) -> bytearray:
        # Plain "READ" would first make an empty submit, which the copy's own submit makes needless.
        staging.map_sync("READ_NOSYNC", 0, size)
        data = bytearray(staging.read_mapped(0, size, copy=False))
        staging.unmap()
        idle = self._idle_staging.get(staging.size)
        if idle is not None and len(idle) < _POOLED_STAGING_COUNT:
            idle.append(staging)
        else:
            staging.destroy()
        return data


def _source_error(report: str) -> SourceError:
    """Naga's headline, labels and notes, without its drawing of the rewritten source."""
    report = report.split("Caused by:")[-1]
    place = re.search(r"┌─ \S*:(\d+):\d+", report)
    # The last mark is the most precise: earlier ones outline the enclosing function.
    marked = re.findall(r"^ *(\d+) │.*\n *│[ │]*\^", report, re.MULTILINE)
    line = int(marked[-1]) if marked else int(place[1]) if place else None
    parts: list[str] = []
    for text in map(str.strip, report.splitlines()):
        if label := re.match(r"│[ │╰─^]*\^ (.+)", text):
            text = label[1]
        elif re.match(r"\d* *[│┌·]|In wgpu", text):
            continue
        text = re.sub(
            r"^= |^\^+ |^Shader '.*?' parsing error: |^Shader validation error: ", "", text
        )
        noise = "naga::" in text or "allowed type" in text or "accepts the following" in text
        if text and not noise and not any(text in part for part in parts):
            parts.append(text)
    return SourceError("; ".join(parts), line)
