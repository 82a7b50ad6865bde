"""A trace takes the steps that running code would queue, and keeps them as data."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from ...backends.interface import TextureLayout
from ...errors import ArgumentError
from ..dispatch.launch import Variable
from ..storage import Placeholder, Storage
from .steps import Step

if TYPE_CHECKING:
    from ..queue import Queue
    from ..tensor import Tensor

T = TypeVar("T")

TRACE: ContextVar["Trace | None"] = ContextVar("trace", default=None)

# Compiled functions that are being traced. It is nearly always empty, so callers test that first.
TRACING: set["Trace"] = set()


def refuse_placeholders(storages: Iterable[Storage]) -> None:
    if any(type(storage.buffer) is Placeholder for storage in storages):
        raise ArgumentError(
            "a tensor inside a compiled function has no values yet, so no other thread can use it"
        )


class Trace:
    """This base runs nothing, and gives new tensors placeholders for memory.

    Its steps own no memory. They name it by buffer, so tensors are dropped as in eager code.
    """

    def __init__(self, queue: "Queue | None") -> None:
        self.queue = queue
        self.is_open = True
        self.steps: list[Step] = []
        # The host's share of each replay, such as counting an optimizer's steps.
        self.before_replay: list[Callable[[], None]] = []
        self.variables: list[Variable] = []  # those to which it gives new values

    def takes(self, queue: "Queue") -> bool:
        """Whether work on this queue is for it."""
        return self.is_open and queue is self.queue

    def add(self, step: Step) -> None:
        self.steps.append(step.rebound(Storage.unowned))

    def allocate(self, size: int, capacity: int, *, temporary: bool) -> Storage | None:
        """Memory for a new tensor, or None to leave that to the pool."""
        return Storage(Placeholder(), size, capacity)

    def allocate_texture(self, layout: TextureLayout, size: int) -> Storage:
        return Storage(Placeholder(), size, 0, layout=layout)

    def renew(self, variables: list[Variable], setters: Sequence[Callable[[], None]]) -> None:
        """Have the `setters` called before each run of the work, the first one included."""
        self.before_replay += setters
        self.variables += variables

    def check_read(self) -> None:
        """Raises, unless the host may read a tensor now."""

    def note_upload(self, storage: Storage, level: int) -> None:
        """`write` is about to fill that mip level of it. A tensor has only level 0."""

    def note_rebinding(self, x: "Tensor") -> None:
        """`x += y`, or its like, gives a new tensor and leaves x as it is."""

    def note_attribute(self, owner: object, name: str) -> None:
        """The work depends on this attribute's present value."""

    def note_settings(self, owner: object, read: Callable[[], object]) -> None:
        """An optimizer's step follows these settings, as they are now."""

    def note_unrepeatable(self, cause: str) -> None:
        """Running the same Python again would queue other work."""

    def grad_of(self, leaf: "Tensor", *, to_add: bool = False) -> "Tensor | None":
        """`to_add` is for a backward pass, which will then set it to a sum."""
        return leaf._grad

    def set_grad(self, leaf: "Tensor", grad: "Tensor | None", *, summed: bool = False) -> None:
        leaf._grad = grad

    def note_trained(self, leaf: "Tensor") -> None:
        """A backward pass inside a compiled function has reached it."""

    def note_backward(self, found: Mapping["Tensor", "Tensor | None"]) -> None:
        """`found` is the grad that each leaf had before a backward pass that has just ended."""

    def around(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        """Call a function under this trace. Even Ctrl-C cannot leave the trace in force."""
        scope = copy_context()
        scope.run(TRACE.set, self)
        return scope.run(function, *arguments, **named)


def attribute(owner: object, name: str) -> Any:
    """Read a setting that decides what work is queued, and let a trace know."""
    if (trace := TRACE.get()) is not None:
        trace.note_attribute(owner, name)
    return getattr(owner, name)


@contextmanager
def untraced() -> Iterator[None]:
    """Work in this block runs at once, and no trace keeps it."""
    token = TRACE.set(None)
    try:
        yield
    finally:
        TRACE.reset(token)
