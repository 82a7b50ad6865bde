"""Notice when `requires_grad` changes on a tensor whose work has been kept for replay."""

import weakref
from collections.abc import Iterable

from ..storage import Storage

_WATCHES: "weakref.WeakKeyDictionary[Storage, weakref.WeakSet[FreezeWatch]]"
_WATCHES = weakref.WeakKeyDictionary()


class FreezeWatch:
    def __init__(self, storages: Iterable[Storage]) -> None:
        # By id: the tensors that are not as they were.
        self._flipped: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        for storage in storages:
            _WATCHES.setdefault(storage, weakref.WeakSet()).add(self)

    def changed(self) -> bool:
        return bool(self._flipped)


def note_flip(tensor: object, storage: Storage) -> None:
    for watch in list(_WATCHES.get(storage, ())):
        if watch._flipped.pop(id(tensor), None) is None:
            watch._flipped[id(tensor)] = tensor
