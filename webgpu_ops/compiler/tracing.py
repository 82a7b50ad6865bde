"""The trace under which a compiled function runs, on stand-ins for its inputs."""

import weakref
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from ..backends.interface import Buffer, TextureLayout
from ..dtypes import DType
from ..errors import ArgumentError
from ..runtime.capture.steps import Discard, Step
from ..runtime.capture.trace import TRACE, TRACING, Trace
from ..runtime.context import DeviceContext
from ..runtime.dispatch.launch import Launch
from ..runtime.queue import Queue
from ..runtime.slices import note_reads
from ..runtime.storage import Levels, Placeholder, Storage
from ..runtime.tensor import Tensor
from ..runtime.textures.texture import Texture
from .surroundings import Reading, reading

T = TypeVar("T")


class Spec(NamedTuple):
    """A tensor of the trace, which each run makes anew."""

    buffer: Buffer
    shape: tuple[int, ...]
    dtype: DType
    offset: int
    size: int  # of the buffer's whole tensor, in bytes

    @staticmethod
    def of(x: Tensor) -> "Spec":
        return Spec(x._storage.buffer, x._shape, x._dtype, x._offset, x._storage.size)

    def made(self, context: DeviceContext, storage: Storage) -> Tensor:
        return Tensor(context, storage, self.shape, self.dtype, self.offset)


class TextureSpec(NamedTuple):
    """The same for a texture."""

    buffer: Buffer
    first: int
    length: int
    size: int

    @staticmethod
    def of(x: Texture) -> "TextureSpec":
        return TextureSpec(x._storage.buffer, *x._levels[1:], x._storage.size)

    def made(self, context: DeviceContext, storage: Storage) -> Texture:
        return Texture(context, Levels(storage, self.first, self.length))


@dataclass
class GradUse:
    """What a function does with one leaf's `grad`."""

    leaf: "weakref.ref[Tensor]"
    position: int | None  # among the arguments, if the leaf stands in for one
    current: Tensor | None = None  # only while tracing; the leaf itself stays as it is
    reads: bool = False
    trained: bool = False
    given: Spec | None = None  # the grad that it found, if it looked
    left: Spec | None = None


class FunctionTrace(Trace):
    """Inputs that are `pinned` get no stand-in, and count as tensors that are closed over."""

    def __init__(self, name: str, tensors: list[Tensor], pinned: Container[Hashable]) -> None:
        super().__init__(tensors[0]._context._queue if tensors else None)
        self._name, self._tensors, self._pinned = name, tensors, pinned
        self.closed_over: dict[Buffer, Storage] = {}
        self.made: dict[Buffer, weakref.ref[Storage]] = {}
        self.dtypes: dict[Buffer, DType] = {}  # for the sanitizer
        self.readings: list[Reading] = []
        self.grads: dict[int, GradUse] = {}  # by the leaf's id
        self.positions: dict[int, int] = {}  # by the id of an argument's stand-in
        self.unrepeatable = ""
        self._outer = TRACE.get()
        self._settings: list[tuple[Callable[[], object], object]] = []
        self._inputs: set[Buffer] = set()
        self._stand_ins: dict[int, Tensor] = {}

    def stand_ins(self) -> list[Tensor]:
        """Arguments that share memory, or are one tensor, have stand-ins that do the same."""
        storages: dict[Buffer, Storage] = {}
        for position, x in enumerate(self._tensors):
            if position in self._pinned:
                self._stand_ins[id(x)] = x
            elif id(x) not in self._stand_ins:
                if (buffer := x._storage.buffer) not in storages:
                    storages[buffer] = self._like(x._storage)
                stand_in = x._in(storages[buffer])
                if x._requires_grad:
                    stand_in._requires_grad = True
                self._stand_ins[id(x)], self.positions[id(stand_in)] = stand_in, position
        return [self._stand_ins[id(x)] for x in self._tensors]

    def is_new(self, x: Tensor) -> bool:
        """Whether the function made its memory."""
        return type(x._storage.buffer) is Placeholder and x._storage.buffer not in self._inputs

    def takes(self, queue: Queue) -> bool:
        if self.is_open and self.queue is None:
            self.queue = queue
        if self.is_open and queue is not self.queue:
            raise ArgumentError(f"{self._name}: the function uses more than one Context")
        return self.is_open

    def add(self, step: Step) -> None:
        if isinstance(step, Discard):
            self.dtypes[step.storage.buffer] = step.dtype
            return
        for storage in step.storages:
            if type(storage.buffer) is not Placeholder:
                self.closed_over[storage.buffer] = storage
        if isinstance(step, Launch):
            step.note_reads()
        else:
            note_reads(step.storages)
        for storage in step.written:
            storage.version += 1
        super().add(step)

    def allocate(self, size: int, capacity: int, *, temporary: bool) -> Storage:
        storage = Storage(Placeholder(), size, capacity)
        self.made[storage.buffer] = weakref.ref(storage)
        return storage

    def allocate_texture(self, layout: TextureLayout, size: int) -> Storage:
        storage = super().allocate_texture(layout, size)
        self.made[storage.buffer] = weakref.ref(storage)
        return storage

    def check_read(self) -> None:
        raise ArgumentError(
            f"{self._name}: a tensor cannot be read inside, because a replay could not repeat what "
            "Python does with its values; return it, and read it after the call"
        )

    def note_attribute(self, owner: object, name: str) -> None:
        self.readings.append(reading(name, getattr, owner, name))

    def note_settings(self, owner: object, read: Callable[[], object]) -> None:
        self._settings.append((read, read()))

    def note_unrepeatable(self, cause: str) -> None:
        self.unrepeatable = cause

    def note_rebinding(self, x: Tensor) -> None:
        real = self._real(x)
        if self._outer and self._outer.is_open and type(real._storage.buffer) is not Placeholder:
            self._outer.note_rebinding(real)

    def grad_of(self, leaf: Tensor, *, to_add: bool = False) -> Tensor | None:
        real, is_first = self._real(leaf), not self._knows(leaf)
        if to_add and real._origin is not None:
            raise ArgumentError(
                f"{self._name}: backward cannot go on through an argument that is an op's result; "
                "call backward outside, or pass the argument's detach()"
            )
        if (use := self._use(leaf)) is None:
            return leaf._grad
        if is_first:
            use.reads = True
            if (grad := real._grad) is not None:
                use.current = (
                    grad if id(real) in self._pinned else grad._in(self._like(grad._storage))
                )
                use.given = Spec.of(use.current)
        return use.current

    def set_grad(self, leaf: Tensor, grad: Tensor | None, *, summed: bool = False) -> None:
        if (use := self._use(leaf)) is None:
            leaf._grad = grad
        else:
            use.current, use.trained = grad, use.trained or summed

    def around(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        try:
            TRACING.add(self)
            return super().around(function, *arguments, **named)
        finally:
            TRACING.discard(self)

    def end(self) -> None:
        """Note the grads that the function left, and let go of its tensors."""
        self.is_open = False
        for use in self.grads.values():
            if (grad := use.current) is not None:
                use.left, use.current = Spec.of(grad), None
                if type(grad._storage.buffer) is not Placeholder:
                    self.closed_over[grad._storage.buffer] = grad._storage
        if any(read() != settings for read, settings in self._settings):
            self.unrepeatable = "it changes an optimizer's settings. Do that between calls"
        self._stand_ins.clear()

    def _knows(self, leaf: Tensor) -> bool:
        return id(leaf) in self.grads and self.grads[id(leaf)].leaf() is leaf

    def _use(self, leaf: Tensor) -> GradUse | None:
        """None for a leaf that the function made, whose grad is no one else's."""
        position = self.positions.get(id(leaf))
        if position is None and type(leaf._storage.buffer) is Placeholder:
            return None
        if not self._knows(leaf):
            self.grads[id(leaf)] = GradUse(weakref.ref(leaf), position)
        return self.grads[id(leaf)]

    def _real(self, leaf: Tensor) -> Tensor:
        position = self.positions.get(id(leaf))
        return leaf if position is None else self._tensors[position]

    def _like(self, storage: Storage) -> Storage:
        stand_in = self.allocate(storage.size, storage.capacity, temporary=False)
        stand_in.layout = storage.layout
        self._inputs.add(stand_in.buffer)
        return stand_in
