"""Turn a batch of commands into one of wgpu's command buffers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from wgpu import BufferUsage

from ...wgsl.layout import round_up
from ..interface import (
    OFFSET_ALIGNMENT,
    Clear,
    Command,
    CopyTexels,
    Dispatch,
    Free,
    Patch,
    Range,
    Read,
    Script,
    Timed,
    Write,
)
from . import direct
from .bindings import Arena, Layouts
from .receipts import CountedCommands, Receipts
from .staging import Chunk, Staging, Uploads
from .textures import Texture

ARENA_BYTES = 1 << 20
STAMP_PAIR_BYTES = 16
_MOST_TIMED = 1024  # in a batch


class Resolve(NamedTuple):
    """Puts the timestamps of the last batch's `Timed` commands in `Encoder.stamps`."""

    timed: int


class Copy(NamedTuple):
    source: direct.Handle
    start: int
    target: direct.Handle
    offset: int
    size: int


class _Stamps(NamedTuple):
    queries: Any
    buffer: direct.Handle


class _Patch(NamedTuple):
    """A `Patch` of a step, with the place in an arena that it goes to."""

    step: int
    source: Range
    arena: direct.Handle
    offset: int


class _Bound:
    """Dispatches that are ready for a pass, and the uniforms that must reach their arena first."""

    def __init__(self, layouts: Layouts, arena: Arena) -> None:
        self.arena = arena
        self.steps: list[direct.BoundDispatch] = []
        self.uniforms = bytearray()
        self.patches: list[_Patch] = []
        self._layouts = layouts

    def add(self, dispatches: Iterable[Dispatch]) -> Iterator[Dispatch]:
        """Yields, in their turn, those with patches, and those that the arena has no room for."""
        arena = self.arena
        groups, room, uniforms = arena.groups, arena.size, self.uniforms
        append, offsets = self.steps.append, direct.dynamic_offsets
        for dispatch in dispatches:
            pipeline, ranges, blocks, workgroups, _, _, textures, patches, indirect = dispatch
            layout, start = (
                pipeline.layout or self._layouts.lay_out(pipeline, blocks),
                len(uniforms),
            )
            if patches or start + layout.size > room:
                yield dispatch
                continue
            uniforms += layout.pack(*blocks)
            append(
                (
                    pipeline.handle,
                    arena.groups_with(layout, ranges, textures)
                    if textures
                    else groups(layout, ranges),
                    offsets(start, layout.count),
                    (indirect.buffer, indirect.offset, None) if indirect else workgroups,
                )
            )

    def add_patched(self, dispatch: Dispatch) -> bool:
        """Whether the arena had room for it."""
        step, start = len(self.steps), len(self.uniforms)
        if list(self.add([dispatch._replace(patches=())])):
            return False
        blocks = dispatch.pipeline.layout.blocks
        for block, offset, source in dispatch.patches:
            place = start + blocks[block][0] + offset
            self.patches.append(_Patch(step, source, self.arena.buffer, place))
        return True


class Encoder:
    """What lasts from one batch to the next. A batch that is never submitted leaves it right."""

    def __init__(self, device: Any, layouts: Layouts, *, counted: bool) -> None:
        self.layouts = layouts
        self.arena = Arena(device, layouts, ARENA_BYTES)
        self.receipts = Receipts(device, layouts, self.arena) if counted else None
        self._device = device
        self._scripts: WeakKeyDictionary[Script, _Bound] = WeakKeyDictionary()

    @cached_property
    def stamps(self) -> _Stamps:
        usage = BufferUsage.QUERY_RESOLVE | BufferUsage.COPY_SRC
        return _Stamps(
            self._device.create_query_set(type="timestamp", count=2 * _MOST_TIMED),
            direct.create_buffer(self._device, _MOST_TIMED * STAMP_PAIR_BYTES, usage),
        )

    def encode(self, commands: Sequence[Command | Resolve], staging: Staging) -> "Batch":
        receipts = self.receipts
        out = CountedCommands(self._device, receipts) if receipts else direct.Commands(self._device)
        return Batch(self, out, commands, staging)

    def bind(self, script: Script) -> _Bound:
        """A script's uniforms go up once, to an arena of its own."""
        if (bound := self._scripts.get(script)) is None:
            blocks = (data for dispatch in script.dispatches for data in dispatch.uniforms)
            size = sum(round_up(len(data), OFFSET_ALIGNMENT) for data in blocks)
            arena = Arena(self._device, self.layouts, size) if size else self.arena
            bound = _Bound(self.layouts, arena)
            for patched in bound.add(script.dispatches):
                had_room = bound.add_patched(patched)
                assert had_room
            self._scripts[script] = bound
        return bound

    def close(self) -> None:
        self._scripts.clear()
        self.arena.clear()


class Batch:
    """Encoded commands, and what is left to do when they start and when they end."""

    def __init__(
        self,
        encoder: Encoder,
        out: direct.Commands,
        commands: Sequence[Command | Resolve],
        staging: Staging,
    ) -> None:
        self._encoder, self._out = encoder, out
        self._uploads = Uploads(staging.uploads)
        self._pass = _Bound(encoder.layouts, encoder.arena)
        self._uploading: list[_Bound] = []
        # The buffers that the pass's first steps write, and how many steps that covers.
        self._written: set[direct.Handle] = set()
        self._looked_at = 0
        self.freed: list[Texture | direct.Handle] = []
        self.timed = 0
        # The sizes of its reads, which lie in a row in `results`. A receipt comes last.
        self.reads = [command.range.size for command in commands if type(command) is Read]
        if receipts := self.reads and encoder.receipts:
            self.reads.append(receipts.counter.size)
        self.results = staging.reads.take(sum(self.reads)) if self.reads else None
        self._filled = 0

        for kind, run in groupby(commands, type):
            self._add(kind, run)
        self._end_pass(always=bool(encoder.receipts))  # Copies at the end must be counted too.
        if receipts:
            self._read(receipts.counter)
        self.passes = out.passes
        if self.freed and (textures := {each for each in self.freed if type(each) is Texture}):
            encoder.arena.forget(textures)

    def finish(self) -> tuple[direct.Handle, list[Chunk]]:
        """Its command buffer and its uploads. This is much of the work, and needs no GIL."""
        return self._out.finish(), self._uploads.finish()

    def note_started(self) -> None:
        for script in self._uploading:
            script.uniforms = bytearray()

    def _add(self, kind: type, commands: Iterable[Any]) -> None:
        if kind is Dispatch:
            for dispatch in self._pass.add(commands):
                self._make_way(dispatch.patches)
                if not self._pass.add_patched(dispatch):
                    self._add(Script, [Script((dispatch,))])
        elif kind is Script:
            for script in map(self._encoder.bind, commands):
                if self._upload(script.arena.buffer, 0, script.uniforms):
                    self._uploading.append(script)
                if script.patches:
                    self._add_patched(script)
                else:
                    self._pass.steps += script.steps
        elif kind is Free:
            self.freed += [command.buffer for command in commands]
        else:
            self._end_pass()
            for command in commands:
                self._add_outside_pass(command)

    def _add_patched(self, script: _Bound) -> None:
        added = 0
        for step, group in groupby(script.patches, attrgetter("step")):
            self._pass.steps += script.steps[added:step]
            self._make_way(patches := list(group))
            self._pass.patches += patches
            added = step
        self._pass.steps += script.steps[added:]

    def _make_way(self, patches: Sequence[Patch | _Patch]) -> None:
        """Patches are copied before their pass, so a step that writes a source must end it."""
        steps = self._pass.steps
        for _, groups, _, _ in steps[self._looked_at :]:
            self._written.update(groups.written)
        self._looked_at = len(steps)
        if any(each.source.buffer in self._written for each in patches):
            self._end_pass()

    def _add_outside_pass(
        self, command: Write | Read | Clear | Copy | CopyTexels | Timed | Resolve
    ) -> None:
        if isinstance(command, Write):
            self._upload(*command)
        elif isinstance(command, Read):
            self._read(command.range)
        elif isinstance(command, Clear):
            self._out.clear(*command.range)
        elif isinstance(command, Copy):
            self._out.copy(*command)
        elif isinstance(command, CopyTexels):
            self._out.copy_texels(command)
        elif isinstance(command, Timed):
            self._add(Dispatch, [command.dispatch])
            self._end_pass(self._encoder.stamps.queries, 2 * self.timed)
            self.timed += 1
        else:
            queries, buffer = self._encoder.stamps
            self._out.resolve(queries, 2 * command.timed, buffer)

    def _end_pass(self, queries: Any = None, first: int = 0, *, always: bool = False) -> None:
        bound = self._pass
        if bound.steps or always:
            self._upload(bound.arena.buffer, 0, bound.uniforms)
            for _, (source, start, size), arena, offset in bound.patches:
                self._out.copy(source, start, arena, offset, size)
            self._out.compute(bound.steps, queries, first)
            bound.steps.clear()
            bound.uniforms.clear()
            bound.patches.clear()
            self._written.clear()
            self._looked_at = 0

    def _upload(self, target: direct.Handle, offset: int, data: bytes | bytearray) -> bool:
        if data:
            self._out.copy(*self._uploads.put(data), target, offset, len(data))
        return bool(data)

    def _read(self, source: Range) -> None:
        assert self.results is not None
        self._out.copy(source.buffer, source.offset, self.results.buffer, self._filled, source.size)
        self._filled += source.size
