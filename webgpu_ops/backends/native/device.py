"""One wgpu device.

Commands are encoded on the caller's thread, which never waits. One worker thread makes every call
that can block on the device (submit, map, destroy), in order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import wgpu

from ...errors import DeviceError, LimitError
from ...wgsl.rewrite import without_extension
from ..interface import Buffer, Command, Free, Outcome, Read, Shader, Slot, Timed
from ..worker import Worker
from . import direct
from .diagnostics import source_error
from .encoding import Encoder, Pipeline, Stamps, Submission

_POOLED_STAGING_BYTES = 4 << 20
_POOLED_STAGING_COUNT = 8
_STAMP_PAIR_BYTES = 16


class _Batch(NamedTuple):
    submissions: list[Submission]
    reads: list[tuple[Any, int]]  # each staging buffer, and the bytes wanted from it
    freed: list[Any]
    timed: int


_NOTHING = _Batch([], [], [], 0)


class NativeDevice:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._worker = Worker("webgpu-ops")
        # Held here, or the cycle collector would finalise a buffer along with its tensor, just as
        # the tensor returns it to the pool.
        self._buffers: set[Any] = set()
        self._encoder = Encoder(device)
        self._idle_staging: dict[int, list[Any]] = {}
        self._failure: str | None = None

    def create_buffer(self, size: int) -> Buffer:
        return self._create(size, "STORAGE|COPY_SRC|COPY_DST")

    def validate(self, source: str) -> None:
        self._compile(source)

    def create_pipeline(self, shader: Shader) -> Pipeline:
        module = self._compile(shader.source, trusted=shader.trusted)
        stage = {"module": module, "entry_point": shader.entry_point}
        slots = shader.slots
        groups = range(slots[-1].group + 1 if slots else 0)
        with self._calling(source_error):
            # An automatic layout would drop the bindings that the shader does not use.
            layouts = [self._layout([s for s in slots if s.group == group]) for group in groups]
            handle = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=layouts),
                compute={**stage, "constants": dict(shader.constants)},
            )
        return Pipeline(handle, slots, layouts)

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        try:
            batch = self._encode(commands)
        except (wgpu.GPUError, DeviceError) as error:
            self._failure, batch = self._failure or _last_line(str(error)), _NOTHING
        try:
            self._worker.start(lambda: done(self._run(batch)))
        finally:
            commands.clear()

    def close(self) -> None:
        self._worker.drain()
        self._worker.stop()
        if self._failure is None:
            direct.wait(self._device)
        self._encoder.close()
        self._idle_staging.clear()
        # Destroying the device leaves buffers allocated while anything refers to them.
        for buffer in list(self._buffers):
            self._destroy(buffer)
        self._device.destroy()

    @contextmanager
    def _calling(self, explain: Callable[[str], Exception]) -> Iterator[None]:
        """wgpu tells of a lost device in the next call's error, and aborts at a later submit."""
        if self._failure is None:
            try:
                yield
                return
            except wgpu.GPUError as error:
                if not (cause := _last_line(str(error))).endswith("device is lost"):
                    raise explain(str(error)) from None
                self._failure = cause
        raise self._failed()

    def _failed(self) -> DeviceError:
        return DeviceError(f"the device has failed; make a new Context. Cause: {self._failure}")

    def _create(self, size: int, usage: str) -> Any:
        with self._calling(partial(_out_of_memory, size)):
            buffer = self._device.create_buffer(size=size, usage=usage)
        self._buffers.add(buffer)
        return buffer

    def _destroy(self, buffer: Any) -> None:
        self._buffers.discard(buffer)
        buffer.destroy()

    def _compile(self, source: str, *, trusted: bool = False) -> Any:
        # wgpu has subgroups without the directive that browsers require, and rejects it.
        source = without_extension(source, "subgroups")
        with self._calling(source_error):
            if trusted:
                return direct.compile_unchecked(self._device, source)
            return self._device.create_shader_module(code=source)

    def _encode(self, commands: list[Command]) -> _Batch:
        if self._failure is not None:
            raise self._failed()
        sizes = [command.range.size for command in commands if type(command) is Read]
        if timed := list(map(type, commands)).count(Timed):
            sizes.append(timed * _STAMP_PAIR_BYTES)
        freed = [command.buffer for command in commands if type(command) is Free]
        staging: list[Any] = []
        try:
            staging += map(self._staging, sizes)
            stamps = self._stamps(timed, staging[-1]) if timed else None
            submissions = self._encoder.encode(commands, staging, stamps)
        except BaseException:
            for buffer in staging:
                self._destroy(buffer)
            raise
        return _Batch(submissions, list(zip(staging, sizes, strict=True)), freed, timed)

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

    def _stamps(self, count: int, staging: Any) -> Stamps:
        queries = self._device.create_query_set(type="timestamp", count=2 * count)
        resolved = self._create(count * _STAMP_PAIR_BYTES, "QUERY_RESOLVE|COPY_SRC")
        self._buffers.remove(resolved)  # It goes with its batch.
        return Stamps(queries, resolved, staging)

    def _run(self, batch: _Batch) -> Outcome:
        # After a lost batch no later result can be trusted, so the failure is permanent.
        if self._failure is None:
            try:
                for submission in batch.submissions:
                    self._encoder.start(submission)
                for buffer in batch.freed:
                    self._destroy(buffer)
                results = [self._collect(staging, size) for staging, size in batch.reads]
                return self._nanoseconds(results.pop()) + results if batch.timed else results
            except Exception as error:
                self._failure = str(error)
        return self._failed()

    def _collect(self, staging: Any, size: int) -> bytearray:
        data = direct.read(self._device, staging, size)
        idle = self._idle_staging.get(staging.size)
        if idle is not None and len(idle) < _POOLED_STAGING_COUNT:
            idle.append(staging)
        else:
            self._destroy(staging)
        return data

    def _nanoseconds(self, ticks: bytearray) -> list[bytearray]:
        pairs = np.frombuffer(ticks, "<u8").reshape(-1, 2)
        scaled = (pairs * np.longdouble(direct.timestamp_period(self._device))).astype("<u8")
        return [bytearray(pair.tobytes()) for pair in scaled]


def _last_line(message: str) -> str:
    return message.strip().rpartition("\n")[2].strip()


def _out_of_memory(size: int, message: str) -> LimitError:
    return LimitError(f"the device has no memory for {size:,} bytes: {_last_line(message)}")
