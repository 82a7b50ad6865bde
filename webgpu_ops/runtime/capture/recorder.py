"""Keep a block's work as it runs, to run it again without the Python that made it."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

from ...backends.interface import Buffer
from ...errors import ArgumentError
from ..dispatch.launch import Variable
from ..storage import Storage
from ..tensor import Tensor
from .launchers import expanded
from .plans import Plan
from .recorded_grads import RecordedGrads
from .steps import Fill, Step
from .trace import TRACE, Trace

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
        self.uploaded: set[Buffer] = set()
        # Buffers that the block filled before any kernel used them, and that nothing then changed.
        self.constant: set[Buffer] = set()
        self._used: set[Buffer] = set()
        self._returns: deque[tuple[Buffer, int, int]] = deque()
        self._idle: dict[int, list[Buffer]] = {}

    def add(self, step: Step) -> None:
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

    def allocate(self, size: int, capacity: int, *, temporary: bool) -> Storage | None:
        """Once dropped, an op's result serves only later ops of the same block."""
        if not temporary:
            return None
        while self._returns:
            buffer, _, returned = self._returns.popleft()
            self._idle.setdefault(returned, []).append(buffer)
        idle = self._idle.get(capacity)
        lender = self.lenders[idle.pop()] if idle else self._context._memory._take(size)
        self.lenders[lender.buffer] = lender
        return Storage(lender.buffer, size, capacity, self._returns, lender)

    def renew(self, variables: list[Variable], set_values: Callable[[], None]) -> None:
        set_values()
        super().renew(variables, set_values)

    def check_read(self) -> None:
        raise ArgumentError(
            "a tensor cannot be read while recording, because a replay could not repeat what "
            "Python does with its values; read it after the block"
        )

    def note_upload(self, storage: Storage) -> None:
        self.uploaded.add(storage.buffer)

    def note_grad_use(self, leaf: Tensor) -> None:
        self.grads.note_use(leaf)

    def note_grad_change(self, leaf: Tensor) -> None:
        self.grads.note_change(leaf)

    def note_backward(self, found: Mapping[Tensor, Tensor | None]) -> None:
        self.grads.note_backward(found, self._made)

    def _made(self, storage: Storage) -> bool:
        """Whether the block itself gave this memory its contents."""
        return storage.buffer in self.lenders or storage.buffer in self.constant

    def _is_untouched(self, storage: Storage) -> bool:
        return storage.buffer not in self._used and storage.lender is None


class Recorder:
    """All of a `Recording` but its export."""

    def __init__(self, context: "DeviceContext") -> None:
        self._context = context
        self._trace = RunningTrace(context)
        self._plan: Plan | None = None
        self._uploads: dict[Buffer, int] = {}
        self._entered = False

    def __enter__(self) -> Self:
        self._context._queue.check_open()
        if self._entered:
            raise ArgumentError("a recording takes one block; call ctx.record() again")
        if (other := TRACE.get()) is not None and other.queue is not None:
            raise ArgumentError(
                "record: another recording's block is still open, or a compiled function is running"
            )
        self._entered, self._token = True, TRACE.set(self._trace)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        trace = self._trace
        trace.queue = None
        TRACE.reset(self._token)
        if kind is not None:
            self._trace = RunningTrace(self._context)
            return
        # A constant keeps its contents, so that a later `write` can replace them.
        trace.steps = [
            step
            for step in trace.steps
            if not (isinstance(step, Fill) and step.part.storage.buffer in trace.constant)
        ]
        trace.grads.note_end(trace.held)
        overwritten = (trace.uploaded - trace.constant) & trace.held.keys()
        self._uploads = {buffer: trace.held[buffer].uploads for buffer in overwritten}
        self._plan = Plan(self._context, expanded(trace.steps), (), trace.variables, resident=True)

    def __del__(self) -> None:
        self._trace.queue = None  # Ctrl-C can stop a `with` statement from calling __exit__.

    def replay(self) -> None:
        """Queue the block's work again, on the same tensors with their present contents."""
        self._check_ready("replay")
        self._trace.grads.check()
        for prepare in self._trace.before_replay:
            prepare()
        self._trace.grads.restore()
        self._run()
        for storage in self._trace.written:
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
        for buffer, uploads in self._uploads.items():
            if self._trace.held[buffer].uploads != uploads:
                raise ArgumentError(
                    f"{action} would undo a write: the block itself uploads that tensor, and then "
                    "changes it. Make the tensor before the block."
                )
