"""A plan: steps with their commands worked out, to run again on other memory and numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ...backends.interface import Buffer, Command, Dispatch, Range, Script
from ...wgsl.packing import PACKERS
from ..dispatch.launch import Launch, Variable
from ..slices import UNREAD, note_reads
from ..storage import Placeholder, Storage
from .steps import Fill, Step
from .temporaries import share_temporaries
from .trace import TRACING, refuse_placeholders

if TYPE_CHECKING:
    from ..context import DeviceContext

# Of a batch. A dispatch in a script costs the host a quarter of another.
_LEAST_LOAD = 1 / 512


class _OpenDispatch(NamedTuple):
    """A dispatch whose buffers, and some of whose uniforms, are given by their numbers."""

    dispatch: Dispatch
    ranges: list[tuple[int, int, int]]
    block: int  # the one block of uniforms that has variables
    patches: list[tuple[Callable[..., None], int, int]]  # a packer, an offset and a number

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        (pipeline, _, uniforms, workgroups, shader, load, _, _, _), places, block, patches = self
        if patches:
            data = bytearray(uniforms[block])
            for pack, offset, number in patches:
                pack(data, offset, values[number])
            uniforms = (*uniforms[:block], bytes(data), *uniforms[block + 1 :])
        ranges = tuple([Range(buffers[number], offset, size) for number, offset, size in places])
        return Dispatch(pipeline, ranges, uniforms, workgroups, shader, load)


class _OpenFill(NamedTuple):
    fill: Fill
    number: int

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        return self.fill.rebound(lambda each: each.unowned(buffers[self.number])).command


class _Closed(NamedTuple):
    """A command that is the same in every run."""

    command: Command

    def filled(self, buffers: list[Buffer], values: Sequence[float]) -> Command:
        return self.command


_Prepared: TypeAlias = _OpenDispatch | _OpenFill | _Closed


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
        self._steps = steps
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
        self._prepared: list[_Prepared] | None = None
        self._can_fault = False
        if resident and not context._sanitizer:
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
        if context._sanitizer:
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

    def _prepare(self) -> list[_Prepared]:
        """Compile the shaders and work out the commands, if that is yet to be done."""
        with self._context._queue.held():
            if self._prepared is None:
                self._prepared = list(_with_scripts(self._commands()))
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

    def _commands(self) -> Iterator[_Prepared]:
        buffers: list[Any] = [None] * self._given + [storage.buffer for storage in self._held]
        for step in self._steps:
            for each in self._opened(step):
                fixed = self._resident and not self._varies(each)
                yield _Closed(each.filled(buffers + self._fixed, ())) if fixed else each

    def _varies(self, each: _OpenDispatch | _OpenFill) -> bool:
        if isinstance(each, _OpenFill):
            return each.number < self._given
        return bool(each.patches) or any(number < self._given for number, _, _ in each.ranges)

    def _opened(self, step: Step) -> Iterator[_OpenDispatch | _OpenFill]:
        if isinstance(step, Fill):
            yield _OpenFill(step, self._number(step.part.storage.buffer))
        elif isinstance(step, Launch):
            compiled, dispatches = step.kernel._commands(step)
            self._can_fault |= compiled.fault_position is not None
            varying = [(at, each) for at, each in step.variables if each in self._variables]
            patches = [(PACKERS[v.scalar], at.offset, self._variables[v]) for at, v in varying]
            (block,) = {compiled.position_of_block(at.block) for at, _ in varying} or {0}
            for dispatch in dispatches:
                ranges = [(self._number(x.buffer), x.offset, x.size) for x in dispatch.ranges]
                yield _OpenDispatch(dispatch, ranges, block, patches)

    def _number(self, buffer: Buffer) -> int:
        if buffer not in self._numbers:
            self._fixed.append(buffer)
            self._numbers[buffer] = self._given + len(self._sizes) + len(self._fixed) - 1
        return self._numbers[buffer]


def _with_scripts(commands: Iterable[_Prepared]) -> Iterator[_Prepared]:
    """The commands, with each run of closed dispatches joined into scripts of about one batch."""
    run: list[Dispatch] = []
    load = 0.0
    for each in commands:
        dispatch = each.command if isinstance(each, _Closed) else None
        if run and (load >= 1 or type(dispatch) is not Dispatch):
            yield _Closed(Script(tuple(run), load))
            run, load = [], 0.0
        if type(dispatch) is Dispatch:
            run.append(dispatch)
            load += max(dispatch.load, _LEAST_LOAD)
        else:
            yield each
    if run:
        yield _Closed(Script(tuple(run), load))
