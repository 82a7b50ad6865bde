"""One device, with its memory and its queue."""

import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import lru_cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import dtypes
from ..backends import load_backend
from ..backends.interface import (
    BROWSER_FEATURES,
    BROWSER_LIMITS,
    OPTIONAL_FEATURES,
    Adapter,
    Pipeline,
    Range,
    Shader,
)
from ..caches import Cache
from ..errors import ArgumentError, DeviceError
from .adapters import choose_adapter
from .capture.steps import Discard, Fill
from .dims import Dims, Sized, dims, plain, refuse_in_compile
from .dispatch.grid import Extent
from .dispatch.kernel import Kernel
from .dispatch.pacing import Costs, has_short_watchdog
from .dispatch.templates import DEFAULT_SIZE, template_kernel, warn_of_unused
from .memory import Memory
from .profile import Profile
from .queue import Queue
from .readback import Readback
from .records import element_type, host_elements
from .sanitizer.launch import Sanitizer, instrumenter_for
from .sizes import Size, refuse_sizes
from .storage import Part, Placeholder
from .tensor import Tensor
from .traits import Traits, probe

T = TypeVar("T")
Shape: TypeAlias = int | Size | Sequence[int | Size]

# A kernel holds its own pipelines. The cache only shares them, and keeps dropped kernels' alive.
_CACHED_PIPELINES, _CACHED_KERNELS, _CACHED_PLANS = 128, 1024, 4096
_FILL_BYTES = 4 << 20


class DeviceContext:
    """All of a `Context` that needs no op. The layers below that class see only this."""

    def __init__(
        self,
        adapter: Adapter | str | None = None,
        *,
        backend: str = "wgpu",
        limits: str = "adapter",
        features: Iterable[str] | None = None,
        sanitize: bool | Literal["nan"] = False,
    ) -> None:
        _check_choice("limits", limits, "adapter", "browser")
        if not isinstance(sanitize, int | str | None) or sanitize not in (None, False, True, "nan"):
            raise ArgumentError(f"sanitize must be False, True or 'nan', not {sanitize!r}")
        driver = load_backend(backend, adapter)
        chosen = choose_adapter(driver.adapters(), adapter)
        if features is None and limits == "browser":
            features = chosen.features & BROWSER_FEATURES
        self._adapter, self._features = chosen, _choose_features(chosen, features)
        self._limits = {
            name: min(value, BROWSER_LIMITS[name]) if limits == "browser" else value
            for name, value in chosen.limits.items()
        }
        device = driver.open_device(chosen, self._features)
        sanitizer = instrumenter_for(device, chosen, sanitize)
        self._queue = sanitizer.queue if sanitizer else Queue(device)
        self._queue.context = weakref.ref(self)
        self._queue.costs = Costs() if has_short_watchdog(chosen) else None
        self._sanitizer: Sanitizer | None = None  # until the probes have run
        self._instrumenter: Sanitizer | None = None  # the same, but there for coverage alone too
        self._memory = Memory(self._queue, self._limits)
        self._pipeline = lru_cache(_CACHED_PIPELINES)(partial(_create_pipeline, self._memory))
        self._op_kernels: Cache[Kernel] = Cache(_CACHED_KERNELS)
        self._plans: Cache[Any] = Cache(_CACHED_PLANS)
        self._plans_version = 0  # for those who keep plans of their own
        self._traits = Traits()  # The probes are kernels too, and run with these.
        self._traits = probe(self)
        self._sanitizer, self._instrumenter = sanitizer if sanitize else None, sanitizer
        self._memory._peak = 0

    @property
    def adapter(self) -> Adapter:
        return self._adapter

    @property
    def features(self) -> frozenset[str]:
        """The optional features in use, by their WebGPU names."""
        return self._features

    @property
    def limits(self) -> Mapping[str, int]:
        """The limits in force, under names such as "max-buffer-size"."""
        return MappingProxyType(self._limits)

    @property
    def memory(self) -> Memory:
        return self._memory

    def tensor(
        self, data: ArrayLike, dtype: DTypeLike | None = None, *, requires_grad: bool = False
    ) -> Tensor:
        """Upload `data`. float64 becomes float32, and other integers int32 if every value fits.

        A structured array gives a tensor of records, for kernels.
        """
        wanted = None if dtype is None else element_type(dtype)
        values = self._memory._making_room(host_elements, data, wanted)
        tensor = self._lasting(values.shape, values.dtype)
        tensor.requires_grad = requires_grad
        tensor.write(values)
        return tensor

    def empty(self, shape: Shape, dtype: DTypeLike = "float32") -> Tensor:
        """A tensor whose contents are arbitrary until something writes them."""
        return self._lasting(_checked_shape(shape), element_type(dtype))

    def zeros(self, shape: Shape, dtype: DTypeLike = "float32") -> Tensor:
        tensor = self.empty(shape, dtype)
        if tensor._count:
            self._queue.run(Fill(tensor._part()))
        return tensor

    def full(self, shape: Shape, value: float, dtype: DTypeLike = "float32") -> Tensor:
        element = dtypes.host_array(value, dtypes.resolve(dtype), "value")
        if element.ndim:
            raise ArgumentError(f"value must be one number, not of shape {element.shape}")
        tensor = self.empty(shape, dtype)
        storage, _, size = tensor._part()
        pattern = element.astype(dtypes.stored_as(element.dtype)).tobytes()
        if type(tensor._dims) is Dims and self._queue.trace():
            tensor._assign(self.tensor(element))  # An upload would have one length.
            return tensor
        if type(tensor._dims) is Dims:
            storage.sized.pattern = pattern
        repeats, making_room = min(size, _FILL_BYTES) // len(pattern), self._memory._making_room
        block = making_room(operator.mul, pattern, repeats)
        for start in range(0, size, _FILL_BYTES):
            piece = making_room(block.__getitem__, slice(size - start))
            self._queue.run(Fill(Part(storage, start, len(piece)), piece))
        return tensor

    def kernel(
        self,
        source: str | Path,
        *,
        workgroup_size: Extent = DEFAULT_SIZE,
        precision: str = "f32",
        entry_point: str | None = None,
        **values: Any,
    ) -> Kernel:
        """Render and compile a template, which sees `values`, `precision` and `workgroupSize`.

        A value that no template reads sets the override of its name.
        """
        self._queue.check_open()
        given = {"workgroup_size": workgroup_size, "precision": precision}
        options = given | {"entry_point": entry_point} | values
        for name, value in options.items():
            refuse_sizes(f"kernel: '{name}', which becomes part of the shader,", value)
        return warn_of_unused(template_kernel(self, source, options))

    def profile(self) -> Profile:
        """For a `with` block, whose kernels are timed on the device."""
        return Profile(self)

    def submit(self) -> Readback[None]:
        """Start all queued work. The future, which can also be awaited, ends when the work does."""
        return self._read(None, lambda _: None)

    def wait(self) -> None:
        """Block until all queued work is done."""
        self.submit().result()

    def close(self) -> None:
        """Finish queued work and pending reads, then release the device."""
        self._queue.close()
        self._op_kernels.clear()
        self._forget_plans()
        self._pipeline.cache_clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Context({self._adapter}{', closed' if self._queue.closed else ''})"

    def _empty(self, shape: tuple[int, ...], dtype: dtypes.DType) -> Tensor:
        """For an op to fill."""
        if type(shape) is Dims:
            return _with_sizes(self._empty(plain(shape), dtype), shape)
        size = math.prod(shape) * dtypes.stored_as(dtype).itemsize
        tensor = Tensor(self, self._memory._allocate(size, temporary=True), shape, dtype)
        if self._sanitizer:
            self._queue.run(Discard(tensor._storage, dtype))
        return tensor

    def _scratch(self, shape: tuple[int, ...], dtype: dtypes.DType) -> Tensor:
        """For an op that loads parts of it that it never wrote, and discards them."""
        tensor = self._empty(shape, dtype)
        if self._sanitizer and tensor._count:
            self._queue.run(Fill(tensor._part()))
        return tensor

    def _lasting(self, shape: tuple[int, ...], dtype: dtypes.DType) -> Tensor:
        """For the host to fill, so no other work in a recording may share its memory."""
        if type(shape) is Dims:
            return _with_sizes(self._lasting(plain(shape), dtype), shape)
        storage = self._memory._allocate(math.prod(shape) * dtypes.stored_as(dtype).itemsize)
        if self._sanitizer and type(storage.buffer) is Placeholder:
            self._queue.run(Discard(storage, dtype))
        elif self._sanitizer:  # Unrecorded, so that a replay keeps what the host has written since.
            self._queue.forget(storage, dtype)
        return Tensor(self, storage, shape, dtype)

    def _forget_plans(self) -> None:
        """For when ops should choose their kernels again."""
        self._plans.clear()
        self._plans_version += 1

    def _read(self, source: Range | None, decode: Callable[[bytearray], T]) -> Readback[T]:
        self._queue.check_open()
        if source is not None and (trace := self._queue.trace()):
            trace.check_read()
        self._memory._release_surplus()
        return self._memory._making_room(self._queue.read, source, decode)

    def _validate(self, source: str) -> None:
        with self._queue.held():
            self._memory._making_room(self._queue.device.validate, source)


def _with_sizes(new: Tensor, shape: Dims) -> Tensor:
    refuse_in_compile(shape)
    new._storage.sized = Sized(shape, new._itemsize)
    return new._reshaped(shape)


def _create_pipeline(memory: Memory, shader: Shader) -> Pipeline:
    with memory._queue.held():
        return memory._making_room(memory._queue.device.create_pipeline, shader)


def _check_choice(name: str, value: object, *options: str) -> None:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}")


def _choose_features(adapter: Adapter, wanted: Iterable[str] | None) -> frozenset[str]:
    if wanted is None:
        return adapter.features
    names = list(wanted) if np.iterable(wanted) else [wanted]
    if not all(isinstance(name, str) and name in OPTIONAL_FEATURES for name in names):
        raise ArgumentError(
            f"features must be a list of names from {sorted(OPTIONAL_FEATURES)}, not {wanted!r}"
        )
    if missing := set(names) - adapter.features:
        raise DeviceError(f"features: {adapter} lacks {', '.join(sorted(missing))}")
    return frozenset(names)


def _checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        given = shape if isinstance(shape, Iterable) else [shape]
        sizes = dims(each if type(each) is Size else operator.index(each) for each in given)
    except TypeError:
        sizes = (-1,)
    unordered = isinstance(shape, str | bytes | bytearray | Mapping | Set)
    if min(plain(sizes), default=0) < 0 or unordered:
        raise ArgumentError(f"shape must hold integers of at least 0, not {shape!r}")
    return sizes
