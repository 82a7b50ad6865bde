"""The memory behind a tensor or a texture."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..backends.interface import Buffer, TextureLayout

_NOWHERE: deque[tuple[Buffer, int, int]] = deque(maxlen=0)
_NEVER: Mapping[int | None, int] = {}


class Placeholder:
    """Stands for a buffer in work that is traced but not run."""

    __slots__ = ()


class Storage:
    """A buffer on loan from a pool. It goes back when the last tensor using it is dropped.

    With a `layout`, the buffer is a texture. That has no capacity, and is freed rather than reused.
    """

    __slots__ = (
        "__weakref__",
        "_returns",
        "buffer",
        "capacity",
        "layout",
        "lender",
        "size",
        "sized",
        "uploads",
        "version",
    )

    def __init__(
        self,
        buffer: Buffer,
        size: int,
        capacity: int,
        returns: deque[tuple[Buffer, int, int]] = _NOWHERE,
        lender: "Storage | None" = None,
        layout: TextureLayout | None = None,
    ) -> None:
        self.buffer = buffer
        self.size = size
        self.capacity = capacity
        self.version = 0  # counts writes, so that autograd can tell when a saved value changed
        # The version that `write` last gave each mip level. A tensor is level 0; a span is None.
        self.uploads = _NEVER
        self.lender = lender  # inside a recording, the loan from the context's pool
        self.layout = layout
        self.sized: Any = None  # how its size follows from `Size`s, if it does
        self._returns = returns

    def note_write(self, level: int | None) -> None:
        self.version += 1
        self.uploads = {**self.uploads, level: self.version}

    def unowned(self, buffer: Buffer = None) -> "Storage":
        """One that names the same buffer, or another, but does not keep it out of the pool."""
        alias = Storage(self.buffer if buffer is None else buffer, self.size, self.capacity)
        alias.layout, alias.sized = self.layout, self.sized
        return alias

    def __del__(self) -> None:
        # This can interrupt any code on any thread, so it only leaves a note.
        self._returns.append((self.buffer, self.size, self.capacity))


class Part(NamedTuple):
    """Some bytes of a tensor, bound as they are. This is how ops pass the binding limit."""

    storage: Storage
    offset: int
    size: int


class Levels(NamedTuple):
    """Some mip levels of a texture."""

    storage: Storage
    first: int
    length: int
