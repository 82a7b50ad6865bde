"""Warn when a kernel writes to a slice, which is a copy, and nothing ever reads what it wrote."""

import warnings
import weakref
from collections.abc import Iterable
from typing import Any

from ..errors import caller_level
from .storage import Storage

# By the id of each such slice's storage. It is nearly always empty, so callers test that first.
UNREAD: dict[int, Any] = {}


def note_write(storage: Storage, argument: str) -> None:
    note_reads([storage])
    UNREAD[id(storage)] = finalizer = weakref.finalize(storage, _warn, id(storage), argument)
    finalizer.atexit = False


def note_reads(storages: Iterable[Storage]) -> None:
    for storage in storages:
        if finalizer := UNREAD.pop(id(storage), None):
            finalizer.detach()


def _warn(key: int, argument: str) -> None:
    UNREAD.pop(key, None)
    warnings.warn(
        f"{argument} was a slice, which is a copy, and what the kernel wrote to it was dropped "
        "unread. To write into the tensor itself, pass its span(start, stop)",
        RuntimeWarning,
        stacklevel=caller_level(),
    )
