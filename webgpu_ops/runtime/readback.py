"""A future that threads can wait on and coroutines can await."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# Callbacks stay off the backend's thread: one that read a tensor there would wait for itself.
_CALLBACKS = ThreadPoolExecutor(1, thread_name_prefix="webgpu-ops-callbacks")


class Readback(Future[T]):
    def __init__(self, on_error_seen: Callable[[BaseException], None]) -> None:
        super().__init__()
        self._on_error_seen = on_error_seen

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        return super().result()

    def _peek(self) -> T:
        """The result, for a caller that will not pass an error on to the program."""
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if error is not None:
            self._on_error_seen(error)
        return error

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        attach = super().add_done_callback

        def hand_over(_: Future[T]) -> None:
            try:
                _CALLBACKS.submit(attach, fn)
            except RuntimeError:  # The interpreter is exiting, and starts no more work on threads.
                attach(fn)

        attach(fn if self.done() else hand_over)
