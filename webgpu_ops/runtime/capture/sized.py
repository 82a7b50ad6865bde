"""Which work depends on a `Size`, and which tensors of plain shape hold its results."""

from weakref import WeakKeyDictionary

from ..dispatch.launch import Launch
from ..sizes import Size, find_size
from ..storage import Storage
from .steps import Fill, Step

# Their values are right only at the Size's value in Python, so an export cannot keep them.
COMPUTED_FROM: WeakKeyDictionary[Storage, Size] = WeakKeyDictionary()


def size_in(step: Step) -> Size | None:
    """The first in its uniforms, its grid or the shapes of its memory."""
    if isinstance(step, Launch):
        numbers = [step.sizes, *(variable.size for _, variable in step.variables)]
    else:
        numbers = [variable.size for variable in getattr(step, "variables", ())]
    numbers += [each.sized.shape for each in step.storages if each.sized]
    return find_size([each for each in numbers if each is not None])


def note_results(step: Step) -> None:
    if isinstance(step, Fill):
        COMPUTED_FROM.pop(step.part.storage, None)
        return
    size = size_in(step)
    if size is None and COMPUTED_FROM:
        size = next((COMPUTED_FROM[x] for x in step.storages if x in COMPUTED_FROM), None)
    if size is not None:
        COMPUTED_FROM.update({each: size for each in step.written if not each.sized})
