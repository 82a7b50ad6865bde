"""A future that threads can wait on and coroutines can await."""

import asyncio
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from ..backends.worker import Worker
from ..errors import DeviceError

T = TypeVar("T")


class Readback(Future[T]):
    def __init__(self, callbacks: Worker, on_seen: Callable[[BaseException | None], None]) -> None:
        super().__init__()
        self._callbacks = callbacks
        self._on_seen = on_seen
        # Ctrl-C in a Future's own wait can leave it locked, and the backend's thread stuck on it.
        # A plain lock is safe to wait on.
        self._running = running = threading.Lock()
        running.acquire()
        super().add_done_callback(lambda _: running.release())

    def __await__(self) -> Generator[Any, None, T]:
        self._check_can_wait()
        # A future of its own, so that waking the loop never queues behind a user's callback.
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        super().add_done_callback(lambda _: ended.set_result(None))
        yield from asyncio.wrap_future(ended).__await__()
        return self.result()

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self._wait()
        error = super().exception(timeout)
        self._on_seen(error)
        return error

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        # Callbacks stay off the backend's thread, where one that read would wait for itself.
        attach = super().add_done_callback
        attach(fn if self.done() else lambda _: self._callbacks.start(lambda: attach(fn)))

    def _peek(self) -> T:
        """The result, for a caller that will not pass an error on to the program."""
        self._wait()
        return super().result()

    def _wait(self) -> None:
        self._check_can_wait()
        with self._running:
            pass

    def _check_can_wait(self) -> None:
        if self._running.locked() and (refusal := self._callbacks.refusal()):
            raise DeviceError(refusal)
