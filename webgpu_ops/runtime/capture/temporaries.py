"""Let temporaries that are never needed at the same time share a buffer."""

from collections.abc import Container, Sequence

from ...backends.interface import Buffer
from ..storage import Placeholder
from .steps import Step


def share_temporaries(
    steps: Sequence[Step], arguments: Container[Buffer], *, exact: bool
) -> tuple[dict[Buffer, int], list[int]]:
    """Each temporary's slot, and each slot's size. With `exact`, only equal sizes share."""
    uses = [
        {
            storage.buffer: storage.size
            for storage in step.storages
            if type(storage.buffer) is Placeholder and storage.buffer not in arguments
        }
        for step in steps
    ]
    last_use = {buffer: index for index, used in enumerate(uses) for buffer in used}
    slots: dict[Buffer, int] = {}
    sizes: list[int] = []
    idle: list[int] = []
    for index, used in enumerate(uses):
        for buffer, size in used.items():
            if buffer in slots:
                continue
            # A small tensor in a large slot would send the next large one to a new slot.
            near = [s for s in idle if sizes[s] == size or (not exact and _near(sizes[s], size))]
            if near:
                idle.remove(slot := min(near, key=lambda each: abs(sizes[each] - size)))
            else:
                slot = len(sizes)
                sizes.append(size)
            slots[buffer], sizes[slot] = slot, max(sizes[slot], size)
        idle += [slots[buffer] for buffer in used if last_use[buffer] == index]
    return slots, sizes


def _near(a: int, b: int) -> bool:
    return max(a, b) <= 4 * min(a, b)
