"""What the runtime asks of a device: memory, pipelines, and a stream of plain commands."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from ..errors import DeviceError, Error

# Opaque and hashable; only the backend that made one looks inside.
Buffer: TypeAlias = Any
Pipeline: TypeAlias = Any

TEXTURE_FEATURES = frozenset({"float32-filterable"})
BROWSER_FEATURES = TEXTURE_FEATURES | {"shader-f16", "subgroups", "timestamp-query"}
OPTIONAL_FEATURES = BROWSER_FEATURES | {"shader-int64"}

# WebGPU's defaults, for the limits that bear on compute.
TEXTURE_LIMITS = {
    "max-sampled-textures-per-shader-stage": 16,
    "max-samplers-per-shader-stage": 16,
    "max-storage-textures-per-shader-stage": 4,
    "max-texture-array-layers": 256,
    "max-texture-dimension-1d": 8192,
    "max-texture-dimension-2d": 8192,
    "max-texture-dimension-3d": 2048,
}
BROWSER_LIMITS = {
    "max-bind-groups": 4,
    "max-bindings-per-bind-group": 1000,
    "max-buffer-size": 256 << 20,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-workgroups-per-dimension": 65535,
    "max-dynamic-uniform-buffers-per-pipeline-layout": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 64 << 10,
    "max-uniform-buffers-per-shader-stage": 12,
    **TEXTURE_LIMITS,
}
# By PCI number. Browsers use these names.
VENDORS = {0x1002: "amd", 0x106B: "apple", 0x8086: "intel", 0x10DE: "nvidia", 0x5143: "qualcomm"}
# No device may demand a coarser alignment of a binding's offset.
OFFSET_ALIGNMENT = 256
# Of a texture's rows in a buffer.
ROW_ALIGNMENT = 256
ENDING = "a device cannot be used while Python shuts down; use atexit rather than __del__"
FORKED = (
    "a device cannot be used after fork; start workers with multiprocessing's 'spawn' method and "
    "make a Context in each"
)


def check_process(process: int) -> None:
    """A driver's threads are not in a forked child, and ours stop when Python shuts down."""
    if os.getpid() != process or sys.is_finalizing():
        raise DeviceError(ENDING if sys.is_finalizing() else FORKED)


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a driver that emulates one on the CPU."""

    name: str
    backend: str
    kind: Literal["discrete", "integrated", "unknown", "cpu"]
    driver: str
    features: frozenset[str] = field(repr=False)
    limits: Mapping[str, int] = field(repr=False, hash=False)
    _handle: Any = field(repr=False, compare=False, default=None)
    _position: int = field(repr=False, default=0)  # tells cards of one model apart
    _vendor: str = field(repr=False, compare=False, default="")  # one of VENDORS, if known

    def __str__(self) -> str:
        details = filter(None, (self.backend, self.kind, self.driver))
        return f"{self.name} [{', '.join(details)}]"


class Slot(NamedTuple):
    """`layout` is what WebGPU asks of a texture's or a sampler's entry, in its own words.

    A "texture" has "sampleType" and "viewDimension"; a "storageTexture" has "access", "format" and
    "viewDimension"; a "sampler" has "type". So `{[kind]: layout}` is the entry in JavaScript.
    """

    group: int
    number: int
    kind: Literal["uniform", "read-only-storage", "storage", "texture", "storageTexture", "sampler"]
    layout: tuple[tuple[str, str], ...] = ()


class Range(NamedTuple):
    buffer: Buffer
    offset: int
    size: int


class TextureLayout(NamedTuple):
    format: str
    dimension: Literal["1d", "2d", "2d-array", "3d"]
    size: tuple[int, int, int]  # width, height, and depth or layers
    mip_levels: int
    storable: bool  # it may be bound as a storage texture


class View(NamedTuple):
    """Some mip levels of a texture, with all its layers, and in its own dimension."""

    buffer: Buffer
    level: int
    levels: int


class Sampler(NamedTuple):
    """One filter for magnifying, minifying and mip levels, and one address mode for all axes."""

    filter: str
    address: str


class Patch(NamedTuple):
    """Bytes that the device copies into one of a dispatch's uniform blocks, just before it.

    `block` is an index into its `uniforms`. Both offsets and the size are multiples of 4.
    """

    block: int
    offset: int
    source: Range


class Shader(NamedTuple):
    """All that a pipeline is made from. `name` is for people; `slots` are sorted."""

    name: str
    source: str
    entry_point: str
    slots: tuple[Slot, ...]
    constants: tuple[tuple[str, float], ...]
    trusted: bool = False  # it keeps within its bindings, and all its loops end
    written: tuple[str, str] = ("", "")  # the text and entry point before rewriting, for pages


class Dispatch(NamedTuple):
    """`ranges` fill the pipeline's storage slots and `uniforms` its uniform ones, both in order.

    `load` is an estimate of its running time, as a share of what one submit should take at most.
    `textures` fill its texture and sampler slots, in order. `indirect` holds three u32s, within the
    device's limit, that replace `workgroups`; the dispatch does not bind that buffer.
    """

    pipeline: Pipeline
    ranges: tuple[Range, ...]
    uniforms: tuple[bytes, ...]
    workgroups: tuple[int, int, int]
    shader: Shader
    load: float = 0.0
    textures: tuple[View | Sampler, ...] = ()
    patches: tuple[Patch, ...] = ()
    indirect: Range | None = None


class Timed(NamedTuple):
    """A dispatch between two timestamps. Only for a device with "timestamp-query"."""

    dispatch: Dispatch


@dataclass(frozen=True, eq=False)
class Script:
    """Dispatches that will run many times. A backend may keep what it prepares while this lives."""

    dispatches: tuple[Dispatch, ...]
    load: float = 0.0


class Write(NamedTuple):
    buffer: Buffer
    offset: int
    data: bytes


class Clear(NamedTuple):
    range: Range


class CopyTexels(NamedTuple):
    """Copies a box of one mip level to or from a buffer, whose rows lie `pitch` bytes apart.

    Slices follow each other with no gap. The range's offset is a multiple of 16.
    """

    texture: Buffer
    level: int
    origin: tuple[int, int, int]
    size: tuple[int, int, int]
    range: Range
    pitch: int  # a multiple of ROW_ALIGNMENT
    to_texture: bool


class Read(NamedTuple):
    range: Range


class Free(NamedTuple):
    buffer: Buffer  # or a texture


Command = Dispatch | Timed | Script | Write | Clear | CopyTexels | Read | Free
# The bytes of each `Timed` (two u64s, in nanoseconds) and then of each `Read` in a batch, or why
# the device could not run it. Reads come last in a batch too. A timestamp that the device failed to
# take is zero, and a read that the host had no memory for is empty.
Outcome = list[bytearray] | Error


class Device(Protocol):
    """Callers make one call at a time. Only `close` waits for the work that was submitted."""

    def create_buffer(self, size: int) -> Buffer:
        """Raises `LimitError` when memory runs out."""

    def create_texture(self, layout: TextureLayout) -> Buffer:
        """One of zeros. The layout is within the limits. Raises `LimitError` as above."""

    def validate(self, source: str) -> None:
        """Raises `SourceError` unless `source` compiles."""

    def create_pipeline(self, shader: Shader) -> Pipeline:
        """Raises `SourceError` unless the shader compiles."""

    def submit(self, commands: list[Command], done: Callable[[Outcome], None]) -> None:
        """Start the commands, to run in order. Each `done` is called in order, once they end.

        `commands` is emptied in the same step in which they start. So after any exception, even
        Ctrl-C, the list holds exactly those that have yet to run.
        """

    def close(self) -> None:
        """Finish all submitted work and release the device."""


class SharedBuffers(Protocol):
    """The buffers that the application holds too. `Free` lets go of one without destroying it."""

    def identify(self, theirs: object) -> Buffer:
        """A key equal to its `Buffer`. Raises `ArgumentError` unless tensors can use it now."""

    def borrow(self, theirs: object) -> Range:
        """All of an application's buffer that is not shared yet."""

    def lend(self, buffer: Buffer, size: int) -> Any:
        """The application's object for a buffer. The first call sets the size that it shows."""

    def prepare(self, commands: Sequence[Command]) -> list[Command] | None:
        """None if they use no shared buffer. Else commands in their place, to submit at once."""


@runtime_checkable
class SharingDevice(Protocol):
    def share(self) -> SharedBuffers:
        """From now on, `submit` returns only once the work is in the device's own queue."""


class Backend(Protocol):
    def adapters(self) -> list[Adapter]: ...

    def open_device(self, adapter: Adapter, features: frozenset[str]) -> Device: ...
