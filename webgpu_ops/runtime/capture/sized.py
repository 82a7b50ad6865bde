"""Which work depends on a `Size`, and which tensors of plain shape hold its results."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from ..dispatch.launch import Launch
from ..sizes import Size, find_size
from ..storage import Storage
from .steps import Fill, Step

# Their values are right only at the Size's value in Python, so an export cannot keep them.
COMPUTED_FROM: WeakKeyDictionary[Storage, Size] = WeakKeyDictionary()


def size_in(step: Step) -> Size | None:
    """The first in the shapes of its memory, its grid or its uniforms."""
    for storage in step.storages:
        if storage.sized:
            return find_size(storage.sized.shape)
    if isinstance(step, Launch):
        return find_size([step.sizes, *[variable.size for _, variable in step.variables]])
    return find_size([variable.size for variable in getattr(step, "variables", ())])


def note_results(step: Step) -> None:
    if isinstance(step, Fill):
        COMPUTED_FROM.pop(step.part.storage, None)
        return
    size = size_in(step)
    if size is not None or COMPUTED_FROM:
        pass_on(step.storages, step.written, size)


def pass_on(read: Iterable[Storage], written: Iterable[Storage], size: Size | None = None) -> None:
    """What is written follows from `size`, or else from any that was behind what is read."""
    if size is None:
        size = next((COMPUTED_FROM[x] for x in read if x in COMPUTED_FROM), None)
    if size is not None:
        COMPUTED_FROM.update({each: size for each in written if not each.sized})
