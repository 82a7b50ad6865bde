"""Turn a batch of commands into wgpu's command buffers, with bind groups and uniforms."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...wgsl.layout import round_up
from ..interface import OFFSET_ALIGNMENT, Clear, Command, Dispatch, Read, Script, Slot, Timed, Write
from . import direct

_UNIFORM_ARENA_BYTES = 2 << 20
_CACHED_BIND_GROUPS = 8192


@dataclass(eq=False)
class Pipeline:
    handle: Any
    slots: Sequence[Slot]
    layouts: list[Any]


class Stamps(NamedTuple):
    """A batch's timestamp queries, and the two buffers that they pass on their way to the host."""

    queries: Any
    resolved: Any
    staging: Any


@dataclass
class Submission:
    """wgpu runs all writes before a submit's commands, so a later write starts another of these."""

    writes: list[Write] = field(default_factory=list)
    uniforms: bytearray = field(default_factory=bytearray)
    commands: direct.Commands | None = None
    finished: list[Any] = field(default_factory=list)


class _BindGroups:
    """Bind groups whose uniforms all lie in one buffer."""

    def __init__(self, device: Any, size: int) -> None:
        self._device = device
        self.arena = device.create_buffer(size=size, usage="UNIFORM|COPY_DST")
        self._cache: OrderedDict[Any, list[tuple[Any, slice]]] = OrderedDict()

    def step(self, dispatch: Dispatch, uniforms: bytearray) -> direct.BoundDispatch:
        """Adds the dispatch's uniforms to `uniforms`, which must reach the arena before it runs."""
        offsets = []
        for data in dispatch.uniforms:
            offsets.append(len(uniforms))
            uniforms += data.ljust(round_up(len(data), OFFSET_ALIGNMENT), b"\0")
        key = dispatch.pipeline, dispatch.ranges
        groups = self._cache[key] = self._cache.pop(key, []) or self._create(dispatch)
        if len(self._cache) > _CACHED_BIND_GROUPS:
            self._cache.popitem(last=False)
        bound = [(group, offsets[its_uniforms]) for group, its_uniforms in groups]
        return direct.BoundDispatch(dispatch.pipeline.handle, bound, dispatch.workgroups)

    def close(self) -> None:
        self._cache.clear()
        self.arena.destroy()

    def _create(self, dispatch: Dispatch) -> list[tuple[Any, slice]]:
        """Each group, with the slice of the dispatch's uniforms that it holds."""
        ranges, used, groups = iter(dispatch.ranges), 0, []
        for index, layout in enumerate(dispatch.pipeline.layouts):
            entries, first = [], used
            for slot in dispatch.pipeline.slots:
                if slot.group != index:
                    continue
                if slot.kind == "uniform":
                    buffer, offset, size = self.arena, 0, len(dispatch.uniforms[used])
                    used += 1
                else:
                    buffer, offset, size = next(ranges)
                resource = {"buffer": buffer, "offset": offset, "size": size}
                entries.append({"binding": slot.number, "resource": resource})
            group = self._device.create_bind_group(layout=layout, entries=entries)
            groups.append((group, slice(first, used)))
        return groups


class Encoder:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._shared = _BindGroups(device, _UNIFORM_ARENA_BYTES)
        self._scripts: WeakKeyDictionary[Script, list[direct.BoundDispatch]] = WeakKeyDictionary()

    def encode(
        self, commands: Sequence[Command], staging: list[Any], stamps: Stamps | None
    ) -> list[Submission]:
        """`staging` holds a buffer for each read."""
        submissions = [current := Submission()]
        targets, stamped = iter(staging), 0
        for command in commands:
            arena_full = len(current.uniforms) > _UNIFORM_ARENA_BYTES // 4
            if arena_full or (type(command) is Write and current.commands):
                submissions.append(current := Submission())
            if type(command) is Dispatch:
                self._open(current).dispatch([self._shared.step(command, current.uniforms)])
            elif type(command) is Script:
                self._open(current).dispatch(self._scripts.get(command) or self._prepare(command))
            elif type(command) is Write:
                current.writes.append(command)
            elif type(command) is Clear:
                self._open(current).clear(*command.range)
            elif type(command) is Read:
                self._open(current).copy(*command.range, next(targets))
            elif type(command) is Timed and stamps:
                step = self._shared.step(command.dispatch, current.uniforms)
                self._open(current).dispatch_timed(step, stamps.queries, stamped)
                stamped += 2
        if stamps:
            self._open(current).resolve(stamps.queries, stamps.resolved)
            self._open(current).copy(stamps.resolved, 0, stamps.resolved.size, stamps.staging)
        for submission in submissions:
            if submission.commands:
                submission.finished.append(submission.commands.finish())
        return submissions

    def start(self, submission: Submission) -> None:
        for write in submission.writes:
            direct.write(self._device, *write)
        if submission.uniforms:
            direct.write(self._device, self._shared.arena, 0, submission.uniforms)
        direct.submit(self._device, submission.finished)

    def close(self) -> None:
        self._shared.close()
        self._scripts.clear()

    def _open(self, submission: Submission) -> direct.Commands:
        submission.commands = submission.commands or direct.Commands(self._device)
        return submission.commands

    def _prepare(self, script: Script) -> list[direct.BoundDispatch]:
        """A script's uniforms go up once, to a buffer of its own that its bind groups hold."""
        blocks = (data for dispatch in script.dispatches for data in dispatch.uniforms)
        size = sum(round_up(len(data), OFFSET_ALIGNMENT) for data in blocks)
        groups, uniforms = _BindGroups(self._device, max(size, OFFSET_ALIGNMENT)), bytearray()
        steps = [groups.step(dispatch, uniforms) for dispatch in script.dispatches]
        if uniforms:
            direct.write(self._device, groups.arena, 0, uniforms)
        self._scripts[script] = steps
        return steps
