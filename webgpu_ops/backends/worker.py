"""A thread that runs jobs in order.

An executor would do, but it refuses work once the main thread has ended, and Ctrl-C can catch it
holding its locks.
"""

import atexit
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

_Job = Callable[[], object]
_WORKERS: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Worker:
    def __init__(self, name: str) -> None:
        jobs: SimpleQueue[_Job | None] = SimpleQueue()
        # One call into C, which an interrupt cannot split. Jobs must not raise.
        self.start: Callable[[_Job], None] = jobs.put
        self._thread = threading.Thread(target=_serve, args=(jobs,), name=name, daemon=True)
        self._thread.start()
        self.stop = weakref.finalize(self, jobs.put, None)
        self.stop.atexit = False
        _WORKERS.add(self)

    def drain(self) -> None:
        """Wait for the jobs started so far."""
        if self.stop.alive and self._thread.is_alive():
            done: SimpleQueue[None] = SimpleQueue()
            self.start(lambda: done.put(None))
            done.get()


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        job()
        del job  # An idle worker must not keep its owner alive.


@atexit.register
def _finish_all() -> None:
    # Twice, because one worker's job can start another's.
    for worker in 2 * list(_WORKERS):
        worker.drain()
