"""Keep a block's work as it runs, to run it again without the Python that made it."""

import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

from ...backends.interface import Buffer, TextureLayout
from ...errors import ArgumentError, caller_level
from ..dispatch.launch import Variable
from ..storage import Levels, Storage
from ..tensor import Tensor
from .launchers import expanded
from .plans import Plan
from .recorded_grads import RecordedGrads
from .steps import Fill, Step
from .trace import TRACE, Trace
from .watch import FreezeWatch

if TYPE_CHECKING:
    from ..context import DeviceContext


class RunningTrace(Trace):
    """Runs each step as well as keeping it, and keeps all the memory that they use."""

    def __init__(self, context: "DeviceContext") -> None:
        super().__init__(context._queue)
        self._context = context
        self.grads = RecordedGrads()
        # By buffer: memory that is an op's temporary, and all other memory.
        self.lenders: dict[Buffer, Storage] = {}
        self.held: dict[Buffer, Storage] = {}
        self.written: WeakSet[Storage] = WeakSet()
        self.uploaded: set[tuple[Buffer, int]] = set()  # with the mip level
        # Buffers that the block filled before any kernel used them, and that nothing then changed.
        self.constant: set[Buffer] = set()
        self.created: set[Buffer] = set()  # by the block, for the host to fill
        self.versions_before: dict[Buffer, int] = {}  # of memory whose shape has a Size
        self.versions_after: dict[Buffer, int] = {}  # of `created`, as the block left it
        self.settings_vary = False
        self._settings: dict[object, object] = {}
        self._used: set[Buffer] = set()
        self._returns: deque[tuple[Buffer, int, int]] = deque()
        self._idle: dict[int, list[Buffer]] = {}

    def add(self, step: Step) -> None:
        for storage in step.storages:
            if storage.sized:
                self.versions_before.setdefault(storage.buffer, storage.version)
        step.enqueue(self._context._queue)
        super().add(step)
        buffers = {storage.buffer: storage for storage in step.storages}
        self.held |= {buffer: x for buffer, x in buffers.items() if buffer not in self.lenders}
        if isinstance(step, Fill) and self._is_untouched(step.part.storage):
            self.constant.update(buffers)
            return
        self._used.update(buffers)
        for storage in step.written:
            self.written.add(storage)
            self.constant.discard(storage.buffer)

    def allocate(self, size: int, capacity: int, *, temporary: bool) -> Storage:
        """Once dropped, an op's result serves only later ops of the same block."""
        if not temporary:
            storage = self._context._memory._take(size)
            self.created.add(storage.buffer)
            return storage
        while self._returns:
            buffer, _, returned = self._returns.popleft()
            self._idle.setdefault(returned, []).append(buffer)
        idle = self._idle.get(capacity)
        lender = self.lenders[idle.pop()] if idle else self._context._memory._take(size)
        self.lenders[lender.buffer] = lender
        return Storage(lender.buffer, size, capacity, self._returns, lender)

    def allocate_texture(self, layout: TextureLayout, size: int) -> Storage:
        storage = self._context._memory._take_texture(layout, size)
        self.created.add(storage.buffer)
        return storage

    def renew(self, variables: list[Variable], setters: Sequence[Callable[[], None]]) -> None:
        for set_values in setters:
            set_values()
        super().renew(variables, setters)

    def check_read(self) -> None:
        raise ArgumentError(
            "a tensor cannot be read while recording, because a replay could not repeat what "
            "Python does with its values; read it after the block"
        )

    def note_upload(self, storage: Storage, level: int) -> None:
        self.uploaded.add((storage.buffer, level))

    def note_rebinding(self, x: Tensor) -> None:
        if not self._made(x._storage):
            warnings.warn(
                "an augmented assignment in a recording made a new tensor, because its result "
                "needs a gradient or does not fit, so replays will not carry it over. To keep a "
                "running total, add the value's detach()",
                RuntimeWarning,
                stacklevel=caller_level(),
            )

    def note_settings(self, owner: object, read: Callable[[], object]) -> None:
        self.settings_vary |= self._settings.setdefault(owner, read()) != read()

    def grad_of(self, leaf: Tensor, *, to_add: bool = False) -> Tensor | None:
        if not to_add:
            self.grads.note_use(leaf)
        return leaf._grad

    def set_grad(self, leaf: Tensor, grad: Tensor | None, *, summed: bool = False) -> None:
        if not summed:
            self.grads.note_change(leaf)
        leaf._grad = grad

    def note_trained(self, leaf: Tensor) -> None:
        self.grads.trained.add(leaf)

    def note_backward(self, found: Mapping[Tensor, Tensor | None]) -> None:
        self.grads.note_backward(found, self._made)

    def _made(self, storage: Storage) -> bool:
        """Whether the block itself made this tensor."""
        return storage.buffer in self.lenders or storage.buffer in self.created

    def _is_untouched(self, storage: Storage) -> bool:
        return storage.buffer not in self._used and storage.lender is None


class Recorder:
    """All of a `Recording` but its export."""

    def __init__(self, context: "DeviceContext") -> None:
        self._context = context
        self._trace = RunningTrace(context)
        self._plan: Plan | None = None
        self._uploads: dict[tuple[Buffer, int], int] = {}  # the version at the block's end
        # The block's writes to older tensors that it then only reads, until others replace them.
        self._writes: dict[tuple[Buffer, int], list[Fill]] = {}
        self._watch = FreezeWatch(())
        self._entered = False

    def __enter__(self) -> Self:
        self._context._queue.check_open()
        if self._entered:
            raise ArgumentError("a recording takes one block; call ctx.record() again")
        if (other := TRACE.get()) is not None and other.is_open:
            raise ArgumentError(
                "record: another recording's block is still open, or a compiled function is running"
            )
        self._entered, self._token = True, TRACE.set(self._trace)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        trace = self._trace
        trace.is_open = False
        TRACE.reset(self._token)
        if kind is not None:
            self._trace = RunningTrace(self._context)
            return
        steps, trace.steps = trace.steps, []
        for step in steps:
            if not (isinstance(step, Fill) and step.part.storage.buffer in trace.constant):
                trace.steps.append(step)
            elif (buffer := step.part.storage.buffer) not in trace.created:
                level = step.part.first if isinstance(step.part, Levels) else 0
                self._writes.setdefault((buffer, level), []).append(step)
        trace.grads.note_end(trace.held)
        trace.versions_after = {b: trace.held[b].version for b in trace.created & trace.held.keys()}
        self._uploads = {x: trace.held[x[0]].version for x in trace.uploaded if x[0] in trace.held}
        if trace.grads.trained:
            self._watch = FreezeWatch(trace.held.values())
        self._plan = Plan(self._context, expanded(trace.steps), (), trace.variables, resident=True)

    def __del__(self) -> None:
        self._trace.is_open = False  # Ctrl-C can stop a `with` statement from calling __exit__.

    def replay(self) -> None:
        """Queue the block's work again, on the same tensors with their present contents."""
        self._check_ready("replay")
        trace, queue = self._trace, self._context._queue
        with queue.held():
            trace.grads.check()
            if trace.settings_vary:
                raise ArgumentError(
                    "replay: the block changes an optimizer's settings between its steps, which "
                    "a replay cannot repeat; record one step, and change them between replays"
                )
            if self._watch.changed():
                warnings.warn(
                    "replay: requires_grad has changed on a tensor that the block uses, but its "
                    "backward pass stays as it was; record it again",
                    RuntimeWarning,
                    stacklevel=caller_level(),
                )
            for prepare in trace.before_replay:
                prepare()
            trace.grads.restore()
            for (buffer, _), fills in list(self._writes.items()):
                for fill in fills:
                    fill.enqueue(queue)
                trace.held[buffer].version += 1
            self._run()
            for storage in trace.written:
                storage.version += 1

    def __repr__(self) -> str:
        if self._plan is None:
            return "Recording(unfinished)"
        return f"Recording({self._plan.count_dispatches()} dispatches)"

    def _run(self) -> None:
        assert self._plan is not None
        self._plan.run((), [variable.value for variable in self._trace.variables])

    def _check_ready(self, action: str) -> None:
        self._context._queue.check_open()
        if self._plan is None:
            raise ArgumentError(f"{action}: the recording's block has not ended, or it raised")
        if self._context._queue.trace() is not None:
            raise ArgumentError(
                f"{action} cannot be part of another recording, or of a compiled function"
            )
        self._follow_writes(action)

    def _follow_writes(self, action: str) -> None:
        """Drops the block's writes that later ones have replaced, and refuses to undo those."""
        for (buffer, level), version in self._uploads.items():
            uploads = self._trace.held[buffer].uploads
            whole, span = (uploads.get(each, 0) > version for each in (level, None))
            if (whole or span) and buffer not in self._trace.constant:
                raise ArgumentError(
                    f"{action} would undo a write: the block itself uploads that tensor, and then "
                    "changes it. Make the tensor before the block."
                )
            if whole:
                self._writes.pop((buffer, level), None)
            elif span and (buffer, level) in self._writes:
                raise ArgumentError(
                    f"{action} would undo a write to a span: the block itself writes that whole "
                    "tensor. Write all of it again, or move the block's write before the block."
                )
