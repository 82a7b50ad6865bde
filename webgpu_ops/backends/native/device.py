"""One wgpu device.

Commands are encoded on the caller's thread. One worker thread finishes them, and makes every call
that can block on the device (submit, map, poll, destroy), in order. Another compiles shaders.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import wgpu

from ...errors import DeviceError, LimitError
from ...wgsl.rewrite import without_extension
from ..interface import Adapter, Buffer, Command, Outcome, Shader, TextureLayout
from ..naga import source_error
from ..worker import Worker
from . import direct, headroom
from .bindings import Layouts, Pipeline
from .diagnostics import pipeline_error
from .encoding import Batch, Encoder
from .running import LONGEST_PAUSE, Reserve, Started
from .sharing import SharedBuffers
from .staging import Staging
from .textures import create_texture, destroy

# Any tensor may come to hold a grid, or be lent to a renderer.
_USAGE = sum(
    getattr(wgpu.BufferUsage, name)
    for name in ("STORAGE", "COPY_SRC", "COPY_DST", "INDIRECT", "VERTEX", "INDEX")
)
_SMALLEST_STAGING = 64 << 10
# On Metal, wgpu loses the device at 4,096 command buffers that are encoded but not submitted.
_MOST_UNSUBMITTED, _BUFFERS_OF_A_PASS = 1000, 3
# Compilers recurse, as deep as wgsl/screening.py lets them. FXC takes 20 KB for each term of an
# integer sum, up to 2,500 terms, and on Windows a thread has 2 MB.
_COMPILER_STACK, _FXC_STACK = 16 << 20, 96 << 20


class _Job(NamedTuple):
    work: Batch | list[Command]  # the latter if there was no memory to encode them
    done: Callable[[Outcome], None]
    number: int  # counts command buffers, up to and with its own
    awaited: bool  # It has a read, and the program is not running ahead of its reads.
    entered: "threading.Lock | None"  # held until it needs no more submits, if the caller waits


class NativeDevice:
    def __init__(self, device: Any, adapter: Adapter, *, borrowed: bool = False) -> None:
        self._device, self._borrowed = device, borrowed
        self._metal = metal = adapter.backend == "metal"
        # Without loop bounding, SwiftShader spoils the values of lanes that leave a loop early.
        self._bound_loops = "SwiftShader" in adapter.name
        self._buffers: WeakSet[Buffer] = WeakSet()
        self._layouts = Layouts(device)
        self._empty_layout = device.create_bind_group_layout(entries=[])  # for `check_device`
        self._encoder = Encoder(device, self._layouts, counted=metal)
        self._staging = Staging(device, _SMALLEST_STAGING)
        self._reserve = Reserve(device, self._encoder)
        self._failure: str | None = None
        self._shared: SharedBuffers | None = None
        self._worker = Worker("webgpu-ops")
        stack = _FXC_STACK if adapter.backend == "dx12" else _COMPILER_STACK
        self._compiler = Worker("webgpu-ops-compiler", stack=stack)
        self._running: deque[tuple[_Job, Started]] = deque()
        self._bell = threading.Lock()  # released to wake the worker for a new job
        # Numbers of jobs. The caller sets the first two, and the worker the others.
        self._handed = self._last_read = self._started = self._settled = 0
        if borrowed:
            self.share()

    def create_buffer(self, size: int) -> Buffer:
        create = partial(direct.create_buffer, self._device, size, _USAGE)
        return self._create(create, f"{size:,} bytes")

    def create_texture(self, layout: TextureLayout) -> Buffer:
        what = f"a texture of {' x '.join(map(str, layout.size))} in {layout.format}"
        return self._create(partial(create_texture, self._device, layout), what)

    def validate(self, source: str) -> None:
        self._compile(source)

    def create_pipeline(self, shader: Shader) -> Pipeline:
        module = self._compile(shader.source, trusted=shader.trusted)
        with self._calling(partial(pipeline_error, shader)):
            return self._compiler.call(partial(self._layouts.create_pipeline, shader, module))

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        entered = None
        if self._shared:
            self._check_shared(self._shared, commands)
            (entered := threading.Lock()).acquire()
        if self._metal and self._handed - self._started > _MOST_UNSUBMITTED:
            self._worker.drain()
        batch = self._encode(commands)
        number = self._handed + _BUFFERS_OF_A_PASS * (batch.passes + 1 if batch else 1)
        reads = bool(batch and batch.reads)
        awaited = reads and self._last_read <= self._settled
        job = _Job(batch or commands[:], done, number, awaited, entered)
        try:
            self._worker.start(partial(self._run, job))
        finally:
            commands.clear()
        # Only now, or Ctrl-C could leave the worker counting on a job that never comes.
        self._handed = number
        if reads:
            self._last_read = number
        if self._bell.locked():
            self._bell.release()
        if entered:
            entered.acquire()

    def share(self) -> SharedBuffers:
        if self._shared is None:
            with self._calling(DeviceError):
                self._shared = SharedBuffers(self)
        return self._shared

    def close(self) -> None:
        for worker in (self._compiler, self._worker):
            worker.drain()
            worker.stop()
        self._failure = "it was closed"  # for a call that a signal handler has interrupted
        self._encoder.close()
        self._staging.clear()
        self._reserve.close()
        # Destroying the device leaves buffers allocated while anything refers to them.
        for buffer in list(self._buffers):
            destroy(buffer)
        if self._shared:
            self._shared.clear()
        if not self._borrowed:
            self._device.destroy()
            if not self._shared:
                direct.release_device(self._device)

    @contextmanager
    def _calling(self, explain: Callable[[str], Exception]) -> Iterator[None]:
        if self._failure is None:
            try:
                yield
                return
            except wgpu.GPUError as error:
                if not self._tells_of_loss(error):
                    raise explain(str(error)) from None
        raise self._failed()

    def _tells_of_loss(self, error: Exception) -> bool:
        """wgpu tells of a lost device in the next call's error, and aborts at a later submit."""
        if lost := (cause := _last_line(str(error))).endswith("device is lost"):
            self._failure = self._failure or cause
        return lost

    def _failed(self) -> DeviceError:
        return DeviceError(f"the device has failed; make a new Context. Cause: {self._failure}")

    def _check_shared(self, shared: SharedBuffers, commands: list[Command]) -> None:
        with suppress(DeviceError):  # The job reports the loss.
            with self._calling(DeviceError):
                direct.check_device(self._device)
            shared.check_reads(commands)

    def _create(self, create: Callable[[], Buffer], what: str) -> Buffer:
        explain = partial(_out_of_memory, what)
        try:
            with self._calling(explain):
                buffer = create()
        except LimitError:
            self._staging.clear()
            with self._calling(explain):
                buffer = create()
        self._buffers.add(buffer)
        return buffer

    def _compile(self, source: str, *, trusted: bool = False) -> Any:
        headroom.require(headroom.FOR_A_COMPILE)
        # wgpu has subgroups without the directive that browsers require, and rejects it.
        source = without_extension(source, "subgroups")
        device = self._device
        with self._calling(source_error):
            return self._compiler.call(
                partial(direct.compile_unchecked, device, source, bound_loops=self._bound_loops)
                if trusted
                else partial(device.create_shader_module, code=source)
            )

    def _encode(self, commands: list[Command]) -> Batch | None:
        if self._failure is None:
            try:
                return self._encoder.encode(commands, self._staging)
            except (wgpu.GPUError, LimitError, MemoryError) as error:
                self._tells_of_loss(error)  # Any cause but memory will fail the reserve too.
        return None

    def _run(self, job: _Job) -> None:
        # After a lost batch no later result can be trusted, so the failure is permanent.
        self._started, pending = job.number, [job]
        if self._failure is None:
            try:
                if isinstance(job.work, Batch):
                    started = Started(self._device, self._encoder, job.work)
                    self._running.append((pending.pop(), started))
                    if job.work.timed:  # The next would reuse its queries.
                        self._settle(yielding=False)
                    _let_caller_go(job)
                    self._settle(yielding=True)
                else:
                    self._settle(yielding=False)
                    results = self._reserve.run(job.work)
                    self._finish(pending.pop(), results)
                    _let_caller_go(job)
                return
            except Exception as error:
                self._failure = self._failure or _last_line(str(error)) or type(error).__name__
        while self._running:
            self._finish(self._running.popleft()[0], self._failed())
        if pending:
            self._finish(job, self._failed())
        _let_caller_go(job)

    def _settle(self, *, yielding: bool) -> None:
        """Finish the running jobs. If `yielding`, leave that to any job that is ready to start."""
        running = self._running
        while running:
            job, started = running[0]
            if started.has_ended():
                if self._shared or started.batch.reads:
                    direct.check_device(self._device)  # Its loss destroys even mapped buffers.
                timed, results = started.batch.timed, started.collect()
                results = self._reserve.stamps(timed) + results if timed else results
                running.popleft()
                self._finish(job, results)
            elif yielding and self._handed > self._started:
                return
            # A wait wakes soonest, but holds up the next submit, which may be the application's.
            # On Metal it sleeps, or even hangs.
            elif running[-1][0].awaited and not (self._metal or self._shared):
                direct.poll(self._device, wait=True)
            elif self._last_read > self._settled or running[-1][0].awaited:
                started.poll(spin=running[-1][0].awaited)
            else:
                direct.poll(self._device, wait=False)
                if not started.has_ended():
                    self._bell.acquire(timeout=LONGEST_PAUSE)

    def _finish(self, job: _Job, outcome: Outcome) -> None:
        self._settled = job.number
        job.done(outcome)


def _let_caller_go(job: _Job) -> None:
    if job.entered and job.entered.locked():
        job.entered.release()


def _last_line(message: str) -> str:
    return message.strip().rpartition("\n")[2].strip()


def _out_of_memory(what: str, message: str) -> LimitError:
    return LimitError(f"the device has no memory for {what}: {_last_line(message)}")
