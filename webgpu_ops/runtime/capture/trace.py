"""What a recording keeps while its block runs."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from ...backends.interface import Buffer, Clear, Command, Dispatch, Write
from ..storage import Storage
from .recorded_grads import RecordedGrads

if TYPE_CHECKING:
    from ..queue import Queue

TAPE: ContextVar["Tape | None"] = ContextVar("tape", default=None)


class Call(NamedTuple):
    """Work that can be planned again for another device. Its tensors own no memory."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]
    named: dict[str, Any]


class Tape:
    def __init__(self, queue: "Queue") -> None:
        self.queue: Queue | None = queue  # None once the block has ended
        self.commands: list[Command] = []
        # The same work at a higher level.
        self.calls: list[Call | Write | Clear] = []
        self.can_fault = False
        self.kept: set[object] = set()  # whatever else a replay needs to stay alive
        # For the host's share of a step, such as counting it.
        self.before_replay: list[Callable[[], None]] = []
        self.grads = RecordedGrads()
        # Memory that is not an op's temporary, by buffer.
        self.held: dict[Buffer, Storage] = {}
        self.written: WeakSet[Storage] = WeakSet()
        self.uploaded: set[Buffer] = set()
        # Buffers that the block filled before any kernel used them, and that nothing then changed.
        self.constant: set[Buffer] = set()
        self._used: set[Buffer] = set()
        self._lenders: dict[Buffer, Storage] = {}
        self._returns: deque[tuple[Buffer, int, int]] = deque()
        self._idle: dict[int, list[Buffer]] = {}
        self._depth = 0

    def add(self, command: Command, can_fault: bool) -> None:
        if type(command) in (Dispatch, Write, Clear):
            self.commands.append(command)
            self.can_fault |= can_fault

    def fill(self, storage: Storage, command: Write | Clear) -> None:
        """Note that the host sets a tensor's contents."""
        if not self._depth:
            self.calls.append(command)
        if storage.buffer in self._used or storage.lender:
            self.use(storage, writes=True)
        else:
            self.held[storage.buffer] = storage
            self.constant.add(storage.buffer)

    def use(self, storage: Storage, *, writes: bool) -> None:
        self._used.add(storage.buffer)
        if storage.buffer not in self._lenders:
            self.held[storage.buffer] = storage
        if writes:
            self.written.add(storage)
            self.constant.discard(storage.buffer)

    def made(self, storage: Storage) -> bool:
        """Whether the block itself gave this memory its contents."""
        return storage.buffer in self._lenders or storage.buffer in self.constant

    def borrow(self, size: int, capacity: int, allocate: Callable[[int], Storage]) -> Storage:
        """Memory for an op's result. Once dropped, it serves only later ops of the same block."""
        while self._returns:
            buffer, _, returned = self._returns.popleft()
            self._idle.setdefault(returned, []).append(buffer)
        idle = self._idle.get(capacity)
        lender = self._lenders[idle.pop()] if idle else allocate(size)
        self._lenders[lender.buffer] = lender
        return Storage(lender.buffer, size, capacity, self._returns, lender)

    @contextmanager
    def during(self, call: Callable[[], Call]) -> Iterator[None]:
        """Keep a call, but not those that it makes."""
        outermost = not self._depth
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        if outermost:
            self.calls.append(call())


@contextmanager
def unrecorded() -> Iterator[None]:
    """Work in this block runs, but no recording keeps it."""
    token = TAPE.set(None)
    try:
        yield
    finally:
        TAPE.reset(token)


def replaced(value: Any, kinds: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of nested containers, with each instance of `kinds` replaced."""
    if isinstance(value, kinds):
        return replace(value)
    if isinstance(value, dict):
        return {name: replaced(item, kinds, replace) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [replaced(item, kinds, replace) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **replaced(fields, kinds, replace))
    return value
