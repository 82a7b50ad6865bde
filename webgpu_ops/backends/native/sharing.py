"""Buffers that the application holds too, on a device that it also uses.

wgpu ends the process if a submit names a buffer that is mapped or destroyed, or a device that is
lost. The application can bring these about between any two of our calls. So work on its buffers is
checked and submitted within the call that queues it, which also keeps both parties' work in order.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard
from weakref import WeakKeyDictionary

import wgpu

from ...errors import ArgumentError
from ...wgsl.layout import round_up
from ..interface import (
    Buffer,
    Clear,
    Command,
    CopyTexels,
    Dispatch,
    Free,
    Range,
    Read,
    Script,
    Write,
)
from . import direct
from .encoding import Copy

if TYPE_CHECKING:
    from .device import NativeDevice

_NEEDED = "STORAGE", "COPY_SRC", "COPY_DST"
_WORD, _VEC4 = 4, 16
_MOST_STALE_BYTES = 16 << 20


@dataclass(slots=True)
class _Shared:
    theirs: Any
    size: int  # that can be bound
    padded: direct.Handle = None  # stands in for it where a dispatch binds more than that


class SharedBuffers:
    def __init__(self, owner: "NativeDevice") -> None:
        self._owner: NativeDevice = weakref.proxy(owner)
        self._device = device = owner._device
        self._shared: dict[direct.Handle, _Shared] = {}
        self._in_scripts: WeakKeyDictionary[Script, set[Buffer]] = WeakKeyDictionary()
        self._stale_bytes = 0
        entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "storage"}}
        self._one_buffer = device.create_bind_group_layout(entries=[entry])

    def identify(self, theirs: object) -> Buffer:
        if not isinstance(theirs, wgpu.GPUBuffer):
            raise ArgumentError(f"buffer must be a wgpu.GPUBuffer, not {type(theirs).__name__}")
        if theirs._device is not self._device:
            raise ArgumentError(
                "buffer belongs to another device; make the context with Context.from_device"
            )
        if missing := [
            name for name in _NEEDED if not theirs.usage & getattr(wgpu.BufferUsage, name)
        ]:
            raise ArgumentError(
                f"buffer's usage lacks {' and '.join(missing)}; it needs {' | '.join(_NEEDED)}"
            )
        if theirs.size < _WORD:
            raise ArgumentError(f"buffer has {theirs.size} bytes, too few to bind")
        self._check_buffer(theirs, "buffer")
        return theirs._internal

    def borrow(self, theirs: Any) -> Range:
        whole = Range(direct.hold_buffer(theirs), 0, theirs.size // _WORD * _WORD)
        self._shared[whole.buffer] = _Shared(theirs, whole.size)
        return whole

    def lend(self, buffer: Buffer, size: int) -> Any:
        if buffer not in self._shared:
            theirs = direct.wrap_buffer(self._device, buffer, size)
            self._owner._buffers.discard(buffer)
            self._shared[buffer] = _Shared(theirs, direct.buffer_size(buffer))
        return self._shared[buffer].theirs

    def prepare(self, commands: Sequence[Command]) -> list[Any] | None:
        if not self._shared:
            return None
        used = self._used_by(commands)
        if not used and not any(map(self._frees_one, commands)):
            return None
        self._check_buffers(used)
        prepared: list[Command | Copy] = []
        ragged = any(shared.size % _VEC4 for shared in used)
        for command in commands:
            if self._frees_one(command):
                prepared += self._release(command.buffer)
            else:
                prepared += self._padded(command) if ragged else [command]
        return prepared

    def check_reads(self, commands: Sequence[Command]) -> None:
        self._check_buffers(self._used_by([each for each in commands if type(each) is Read]))

    def clear(self) -> None:
        self._shared.clear()

    def _used_by(self, commands: Sequence[Command]) -> list[_Shared]:
        buffers: set[Buffer] = set()
        for command in commands:
            if type(command) is not Script:
                buffers.update(_buffers(command))
                continue
            if (known := self._in_scripts.get(command)) is None:
                known = {each for dispatch in command.dispatches for each in _buffers(dispatch)}
                self._in_scripts[command] = known
            buffers |= known
        return [self._shared[each] for each in self._shared.keys() & buffers]

    def _check_buffers(self, used: list[_Shared]) -> None:
        for shared in used:
            label = shared.theirs.label
            self._check_buffer(shared.theirs, f"a tensor's wgpu buffer{label and f' {label!r}'}")

    def _check_buffer(self, theirs: Any, name: str) -> None:
        if theirs.map_state != "unmapped":
            raise ArgumentError(f"{name} is mapped; unmap it first")
        # Only a use tells whether it has been destroyed.
        with self._owner._calling(lambda report: _refusal(name, report)):
            entry = 0, theirs._internal, 0, _WORD
            direct.create_bind_group(self._device, self._one_buffer, [entry])

    def _frees_one(self, command: Command) -> TypeGuard[Free]:
        return type(command) is Free and command.buffer in self._shared

    def _release(self, buffer: Buffer) -> list[Free]:
        """A shared buffer is never destroyed, so its memory stays while a bind group has it."""
        shared = self._shared.pop(buffer)
        self._stale_bytes += shared.size
        if self._stale_bytes > _MOST_STALE_BYTES:
            self._owner._encoder.arena.clear()
            self._stale_bytes = 0
        return [] if shared.padded is None else [Free(shared.padded)]

    def _padded(self, command: Command) -> Iterator[Command | Copy]:
        """Ops bind whole vec4s. Where a buffer ends inside one, they get a longer copy."""
        dispatches = command.dispatches if type(command) is Script else [command]
        bound = (each for one in dispatches if type(one) is Dispatch for each in one.ranges)
        if not any(map(self._overruns, bound)):
            yield command
            return
        for dispatch in dispatches:
            assert type(dispatch) is Dispatch
            kinds = [slot.kind for slot in dispatch.shader.slots if slot.kind.endswith("storage")]
            ranges, copies_back = list(dispatch.ranges), []
            for position, (buffer, start, size) in enumerate(dispatch.ranges):
                if not self._overruns(ranges[position]):
                    continue
                shared = self._shared[buffer]
                if shared.padded is None:
                    shared.padded = self._owner.create_buffer(round_up(shared.size, _VEC4))
                ranges[position] = Range(shared.padded, start, size)
                yield Copy(buffer, start, shared.padded, start, shared.size - start)
                if kinds[position] == "storage":
                    copies_back += [Copy(shared.padded, start, buffer, start, shared.size - start)]
            yield dispatch._replace(ranges=tuple(ranges))
            yield from copies_back

    def _overruns(self, bound: Range) -> bool:
        shared = self._shared.get(bound.buffer)
        return shared is not None and bound.offset + bound.size > shared.size


def _buffers(command: Command) -> list[Buffer]:
    if isinstance(command, Dispatch):
        ranges = [*command.ranges, *[each.source for each in command.patches], command.indirect]
        return [each.buffer for each in ranges if each]
    if isinstance(command, Clear | CopyTexels | Read):
        return [command.range.buffer]
    return [command.buffer] if isinstance(command, Write) else []


def _refusal(name: str, report: str) -> ArgumentError:
    if report.rstrip().endswith("destroyed"):
        return ArgumentError(f"{name} has been destroyed")
    return ArgumentError(f"{name} cannot be used: {' '.join(report.split())}")
