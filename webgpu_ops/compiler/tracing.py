"""The trace under which a compiled function runs, on stand-ins for its inputs."""

import weakref
from collections.abc import Container, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from ..backends.interface import Buffer
from ..dtypes import DType
from ..errors import ArgumentError
from ..runtime.capture.steps import Discard, Step
from ..runtime.capture.trace import Trace
from ..runtime.context import DeviceContext
from ..runtime.dispatch.launch import Launch
from ..runtime.queue import Queue
from ..runtime.slices import note_reads
from ..runtime.storage import Placeholder, Storage
from ..runtime.tensor import Tensor
from .surroundings import Reading, reading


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


@dataclass
class GradUse:
    """What a function does with one leaf's `grad`."""

    leaf: "weakref.ref[Tensor]"
    position: int | None  # among the arguments, if the leaf stands in for one
    original: Tensor | None  # only while tracing
    reads: bool = False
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
                stand_in._requires_grad = x._requires_grad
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

    def check_read(self) -> None:
        raise ArgumentError(
            f"{self._name}: a tensor cannot be read inside, because a replay could not repeat what "
            "Python does with its values; return it, and read it after the call"
        )

    def note_attribute(self, owner: object, name: str) -> None:
        self.readings.append(reading(name, getattr, owner, name))

    def note_grad_use(self, leaf: Tensor) -> None:
        if (use := self._first_use(leaf)) is None:
            return
        use.reads = True
        if (grad := use.original) is not None:
            if id(self._real(leaf)) not in self._pinned:
                grad = grad._in(self._like(grad._storage))
            leaf._grad, use.given = grad, Spec.of(grad)

    def note_grad_change(self, leaf: Tensor) -> None:
        self._first_use(leaf)

    def note_grad_sum(self, leaf: Tensor) -> None:
        if self._real(leaf)._origin is not None:
            raise ArgumentError(
                f"{self._name}: backward cannot go on through an argument that is an op's result; "
                "call backward outside, or pass the argument's detach()"
            )
        self.note_grad_use(leaf)

    def end(self) -> None:
        """Note the grads that the function left, and put back those from before it."""
        self.is_open = False
        for use in self.grads.values():
            if (leaf := use.leaf()) is not None:
                if leaf._grad is not None and type(leaf._grad._storage.buffer) is not Placeholder:
                    self.closed_over[leaf._grad._storage.buffer] = leaf._grad._storage
                use.left = None if leaf._grad is None else Spec.of(leaf._grad)
                leaf._grad = use.original
            use.original = None
        self._stand_ins.clear()

    def _first_use(self, leaf: Tensor) -> GradUse | None:
        position = self.positions.get(id(leaf))
        is_local = position is None and type(leaf._storage.buffer) is Placeholder
        if is_local or (id(leaf) in self.grads and self.grads[id(leaf)].leaf() is leaf):
            return None
        use = self.grads[id(leaf)] = GradUse(weakref.ref(leaf), position, self._real(leaf)._grad)
        return use

    def _real(self, leaf: Tensor) -> Tensor:
        position = self.positions.get(id(leaf))
        return leaf if position is None else self._tensors[position]

    def _like(self, storage: Storage) -> Storage:
        stand_in = self.allocate(storage.size, storage.capacity, temporary=False)
        self._inputs.add(stand_in.buffer)
        return stand_in
