"""A plan: steps with their commands worked out, to run again on other memory and numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...backends.interface import Buffer, CopyTexels, Range, View
from ...wgsl.packing import PACKERS
from ..dispatch.launch import Launch, Variable
from ..slices import UNREAD, note_reads
from ..storage import Placeholder, Storage
from ..textures.transfer import TexelCopy, TexelFill
from .prepared import (
    Closed,
    OpenCopy,
    OpenDispatch,
    OpenFill,
    OpenResources,
    Prepared,
    with_scripts,
)
from .steps import Fill, Step
from .temporaries import share_temporaries
from .trace import TRACING, refuse_placeholders

if TYPE_CHECKING:
    from ..context import DeviceContext


class Plan:
    """`arguments` and `variables` stand for those that each run is given.

    Any other placeholder is a temporary, and those that are not needed at once share memory. A
    `resident` plan holds that memory, so that the backend can prepare its dispatches once.
    Real buffers in the steps stay as they are; the caller keeps them alive.
    """

    def __init__(
        self,
        context: "DeviceContext",
        steps: Sequence[Step],
        arguments: Sequence[Storage] = (),
        variables: Sequence[Variable] = (),
        *,
        resident: bool = False,
    ) -> None:
        self._context = context
        self._steps = steps = _with_textures_made(context, steps, arguments)
        self._numbers: dict[Buffer, int] = {}
        for number, storage in enumerate(arguments):
            self._numbers.setdefault(storage.buffer, number)
        self._given = len(arguments)
        self._variables = {variable: number for number, variable in enumerate(variables)}
        changed = {storage.buffer for step in steps for storage in step.written}
        self.writes = [number for buffer, number in self._numbers.items() if buffer in changed]
        # The sanitizer knows a buffer by the size of the tensor in it.
        slots, self._sizes = share_temporaries(steps, self._numbers, exact=bool(context._sanitizer))
        self._numbers |= {buffer: self._given + slot for buffer, slot in slots.items()}
        self._resident = resident
        self._held = list(map(context._memory._take, self._sizes)) if resident else []
        self._fixed: list[Buffer] = []  # numbered after the temporaries
        self._prepared: list[Prepared] | None = None
        self._can_fault = False
        if resident and not context._instrumenter:
            self._prepare()

    def run(self, storages: Sequence[Storage] = (), values: Sequence[float] = ()) -> None:
        context = self._context
        queue, held = context._queue, self._held
        if TRACING:
            refuse_placeholders(storages)
        if UNREAD:
            note_reads(storages)
        if self._sizes and not held:
            held = list(map(context._memory._take, self._sizes))
        if context._instrumenter:
            variables = [
                Variable(x, v.scalar) for v, x in zip(self._variables, values, strict=False)
            ]
            with queue.held():
                for step in self._on([*storages, *held], variables):
                    step.enqueue(queue)
            return
        prepared = self._prepared or self._prepare()
        buffers = [storage.buffer for storage in storages]
        if held:
            buffers += [storage.buffer for storage in held]
        buffers += self._fixed
        queue.extend([each.filled(buffers, values) for each in prepared], self._can_fault)
        for number in self.writes:
            storages[number].version += 1

    def steps_on(self, storages: Sequence[Storage], variables: Sequence[Variable]) -> list[Step]:
        """Its steps for these arguments, with new placeholders for temporaries."""
        temporaries = [Storage(Placeholder(), size, size) for size in self._sizes]
        return list(self._on([*storages, *temporaries], variables))

    def count_dispatches(self) -> int:
        return sum(len(s.kernel._commands(s)[1]) for s in self._steps if isinstance(s, Launch))

    def _prepare(self) -> list[Prepared]:
        """Compile the shaders and work out the commands, if that is yet to be done."""
        with self._context._queue.held():
            if self._prepared is None:
                self._prepared = list(with_scripts(self._commands()))
            return self._prepared

    def _on(self, storages: Sequence[Storage], variables: Sequence[Variable]) -> Iterator[Step]:
        def storage_for(storage: Storage) -> Storage:
            number = self._numbers.get(storage.buffer, len(storages))
            return storages[number] if number < len(storages) else storage

        given = dict(zip(self._variables, variables, strict=True))
        for step in self._steps:
            step = step.rebound(storage_for)
            if isinstance(step, Launch) and step.variables:
                step = replace(step, variables=[(at, given.get(v, v)) for at, v in step.variables])
            yield step

    def _commands(self) -> Iterator[Prepared]:
        buffers: list[Any] = [None] * self._given + [storage.buffer for storage in self._held]
        for step in self._steps:
            for each in self._opened(step):
                fixed = self._resident and not each.varies(self._given)
                yield Closed(each.filled(buffers + self._fixed, ())) if fixed else each

    def _opened(self, step: Step) -> Iterator[Prepared]:
        if isinstance(step, TexelFill):
            for staging, copy in step.commands(self._context._queue.texel_buffer()):
                yield Closed(staging)
                yield self._opened_copy(copy)
        elif isinstance(step, TexelCopy):
            yield self._opened_copy(step.command)
        elif isinstance(step, Fill):
            yield OpenFill(step, self._number(step.part.storage.buffer))
        elif isinstance(step, Launch):
            compiled, dispatches = step.kernel._commands(step)
            self._can_fault |= compiled.fault_position is not None
            varying = [(at, each) for at, each in step.variables if each in self._variables]
            patches = [(PACKERS[v.scalar], at.offset, self._variables[v]) for at, v in varying]
            (block,) = {compiled.position_of_block(at.block) for at, _ in varying} or {0}
            for dispatch in dispatches:
                ranges = [(self._number(x.buffer), x.offset, x.size) for x in dispatch.ranges]
                plain = OpenDispatch(dispatch, ranges, block, patches)
                others = (
                    *dispatch.textures,
                    *(x.source for x in dispatch.patches),
                    dispatch.indirect,
                )
                buffers = [each.buffer for each in others if isinstance(each, Range | View)]
                numbers = {buffer: self._number(buffer) for buffer in buffers}
                yield OpenResources(plain, numbers) if dispatch.textures or numbers else plain

    def _opened_copy(self, copy: CopyTexels) -> OpenCopy:
        return OpenCopy(copy, self._number(copy.texture), self._number(copy.range.buffer))

    def _number(self, buffer: Buffer) -> int:
        if buffer not in self._numbers:
            self._fixed.append(buffer)
            self._numbers[buffer] = self._given + len(self._sizes) + len(self._fixed) - 1
        return self._numbers[buffer]


def _with_textures_made(
    context: "DeviceContext", steps: Sequence[Step], arguments: Sequence[Storage]
) -> Sequence[Step]:
    """Steps that own a real texture for each temporary one. Those share no memory."""
    given = {storage.buffer for storage in arguments}
    wanted = {
        storage.buffer: (storage.layout, storage.size)
        for step in steps
        for storage in step.storages
        if storage.layout and type(storage.buffer) is Placeholder and storage.buffer not in given
    }
    made = {buffer: context._memory._take_texture(*each) for buffer, each in wanted.items()}
    return [step.rebound(lambda x: made.get(x.buffer, x)) for step in steps] if made else steps
