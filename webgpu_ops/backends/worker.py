"""A thread that runs jobs in order.

An executor would do, but it refuses work once the main thread has ended, and Ctrl-C can catch it
holding its locks.
"""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from sys import is_finalizing
from threading import get_ident
from typing import Any, TypeVar, cast

from ..errors import DeviceError
from .interface import ENDING, FORKED

T = TypeVar("T")

_Job = Callable[[], object]
_STARTING = threading.RLock()  # The size of new threads' stacks is the whole process's setting.
_WORKERS: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_DEVICE_THREADS: set[int] = set()

# The cycle collector and signals can run a program's code in the middle of ours, on any thread.
REENTERED = (
    "a device cannot be used by a __del__ or a signal handler that has interrupted its own work; "
    "use a `with` block or an explicit call"
)


def on_device_thread() -> bool:
    return get_ident() in _DEVICE_THREADS


class Worker:
    def __init__(self, name: str, *, runs_device: bool = True, stack: int = 0) -> None:
        self._forked = False
        jobs: SimpleQueue[_Job | None] = SimpleQueue()
        # One call into C, which an interrupt cannot split. Jobs must not raise.
        self.start: Callable[[_Job], None] = jobs.put
        self._thread = threading.Thread(None, _serve, name, (jobs, runs_device), daemon=True)
        with _STARTING:
            usual = threading.stack_size(stack)
            try:
                self._thread.start()
            finally:
                threading.stack_size(usual)
        self.stop = weakref.finalize(self, jobs.put, None)
        self.stop.atexit = False
        _WORKERS.add(self)

    def refusal(self) -> str | None:
        """Why the running code would wait for ever if it waited for a device."""
        if self._forked:
            return FORKED
        if is_finalizing():
            return ENDING
        return REENTERED if get_ident() in _DEVICE_THREADS else None

    def drain(self) -> None:
        """Wait for the jobs started so far."""
        if self._thread.is_alive():
            with suppress(DeviceError):
                self.call(lambda: None)

    def call(self, function: Callable[[], T]) -> T:
        """Run it after the jobs started so far, and give its result or raise its error."""
        done: SimpleQueue[list[Any]] = SimpleQueue()
        self.start(lambda: done.put(_outcome(function)))
        if not self.stop.alive:  # Only now, since a signal handler can stop it at any line.
            raise DeviceError("this Context is closed")
        result, *errors = done.get()
        if errors:
            raise errors.pop()  # A name for it would form a cycle with its traceback.
        return cast(T, result)


def _outcome(function: Callable[[], object]) -> list[object]:
    try:
        return [function()]
    except BaseException as error:
        return [None, error]


def _serve(jobs: "SimpleQueue[_Job | None]", runs_device: bool) -> None:
    if runs_device:
        _DEVICE_THREADS.add(get_ident())
    while job := jobs.get():
        job()
        del job  # An idle worker must not keep its owner alive.
    _DEVICE_THREADS.discard(get_ident())


def _note_fork() -> None:
    _DEVICE_THREADS.clear()
    for worker in _WORKERS:
        worker._forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@atexit.register
def _finish_all() -> None:
    # Twice, because one worker's job can start another's.
    for worker in 2 * list(_WORKERS):
        worker.drain()
