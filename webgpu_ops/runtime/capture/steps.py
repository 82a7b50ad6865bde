"""The kinds of work that a trace keeps, besides a `Launch` and a launcher's `Call`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from ...backends.interface import Clear, Range, Write
from ...dtypes import DType
from ..storage import Part, Storage

if TYPE_CHECKING:
    from ..queue import Queue


class Step(Protocol):
    @property
    def storages(self) -> list[Storage]:
        """All the memory that it touches."""

    @property
    def written(self) -> list[Storage]: ...

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> Self:
        """The same work on other memory."""

    def enqueue(self, queue: "Queue") -> None:
        """Queue its commands. Only `Queue.run` knows whether a trace should see it first."""


class Fill(NamedTuple):
    """The host sets some bytes: to `data`, or to zeros."""

    part: Part
    data: bytes | None = None

    @property
    def storages(self) -> list[Storage]:
        return [self.part.storage]

    @property
    def written(self) -> list[Storage]:
        return self.storages

    @property
    def command(self) -> Write | Clear:
        storage, offset, size = self.part
        if self.data is None:
            return Clear(Range(storage.buffer, offset, size))
        return Write(storage.buffer, offset, self.data)

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> Self:
        return self._replace(part=self.part._replace(storage=storage_for(self.part.storage)))

    def enqueue(self, queue: "Queue") -> None:
        queue.append(self.command)


class Discard(NamedTuple):
    """Tells the sanitizer that a new tensor is unwritten, whatever its buffer held."""

    storage: Storage
    dtype: DType

    @property
    def storages(self) -> list[Storage]:
        return [self.storage]

    @property
    def written(self) -> list[Storage]:
        return self.storages

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> "Discard":
        return Discard(storage_for(self.storage), self.dtype)

    def enqueue(self, queue: "Queue") -> None:
        queue.forget(self.storage, self.dtype)


class Provide(NamedTuple):
    """Tells the sanitizer to take some bytes as written."""

    part: Part

    @property
    def storages(self) -> list[Storage]:
        return [self.part.storage]

    @property
    def written(self) -> list[Storage]:
        return self.storages

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> "Provide":
        return Provide(self.part._replace(storage=storage_for(self.part.storage)))

    def enqueue(self, queue: "Queue") -> None:
        if sanitizer := queue.context()._sanitizer:
            storage, offset, size = self.part
            sanitizer.queue.provide(Range(storage.buffer, offset, size))
