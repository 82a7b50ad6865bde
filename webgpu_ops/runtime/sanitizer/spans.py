"""The hidden copies of spans, which must neither raise a finding nor hide one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..capture.steps import Provide
from ..storage import Part, Storage
from ..tensor import Tensor

if TYPE_CHECKING:
    from ..queue import Queue


class _CopyMarks(NamedTuple):
    """A step: each byte of the sink counts as written if the source's does."""

    source: Part
    sink: Part

    @property
    def storages(self) -> list[Storage]:
        return [self.source.storage, self.sink.storage]

    @property
    def written(self) -> list[Storage]:
        return [self.sink.storage]

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> "_CopyMarks":
        return _CopyMarks(*(each._replace(storage=storage_for(each.storage)) for each in self))

    def enqueue(self, queue: "Queue") -> None:
        if sanitizer := queue.context()._sanitizer:
            sanitizer.queue.copy_marks(self.source, self.sink)


def copy_with_marks(sink: Tensor, source: Tensor) -> None:
    """What is unwritten in the source becomes so in the sink. One of them is a whole tensor."""
    context = source._context
    run, kept = context._queue.run, context._empty(source.shape, source.dtype)._part()
    run(_CopyMarks(source._part(), kept))
    # The copy's kernel is checked, so meanwhile all of the source must count as written.
    run(Provide((sink if source._is_span else source)._part()))
    if source._is_span:
        run(_CopyMarks(sink._part(), source._part()))
    sink._assign(source)
    run(_CopyMarks(kept, source._part()))
    run(_CopyMarks(kept, sink._part()))
