"""Whether ops record their way back."""

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from ..errors import ArgumentError

P = ParamSpec("P")
T = TypeVar("T")

_BLOCKS: ContextVar[tuple["_Block", ...]] = ContextVar("no_grad", default=())


def gradients_are_on() -> bool:
    blocks = _BLOCKS.get()
    return not (blocks and any(block.holds() for block in blocks))


class _Block:
    """One open `with no_grad()`."""

    def __init__(self) -> None:
        self.abandoned = False
        # An async generator shares its consumer's context, and after a `break` is closed only
        # later. So its block must not hold while it waits at a yield, unless that is its purpose.
        frame = sys._getframe(2)
        wraps_a_block = frame.f_back and frame.f_back.f_code.co_name == "__aenter__"
        is_stream = frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR and not wraps_a_block
        self._stream = (frame, _task()) if is_stream else None
        self.token = _BLOCKS.set((*_BLOCKS.get(), self))

    def holds(self) -> bool:
        if self._stream is None:
            return not self.abandoned
        frame, consumer = self._stream
        return not self.abandoned and (frame.f_back is not None or _task() is not consumer)

    def end(self) -> None:
        remaining = tuple(each for each in _BLOCKS.get() if each is not self and not each.abandoned)
        self._stream = None
        try:
            _BLOCKS.reset(self.token)
        except (ValueError, RuntimeError):  # It was entered in another task or thread.
            self.abandoned = True
        _BLOCKS.set(remaining)


def _task() -> object:
    loop = asyncio._get_running_loop()
    return loop and asyncio.current_task(loop)


class no_grad:
    """Ops inside this block, or this decorated function, record nothing for `backward`."""

    def __init__(self) -> None:
        self._open: list[_Block] = []

    def __enter__(self) -> None:
        self._open.append(_Block())

    def __exit__(self, *exception: object) -> None:
        # Threads may share this object, and a generator may be left far from where it began.
        own = [each for each in _BLOCKS.get() if each in self._open] or self._open
        self._open.remove(block := own[-1])
        block.end()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if not callable(function):
            raise ArgumentError(f"no_grad decorates a function, not {type(function).__name__}")
        deferred = (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in deferred):
            raise ArgumentError(
                "no_grad cannot decorate a generator or a coroutine, whose body runs after the "
                "call; use `with wo.no_grad():` inside it"
            )

        @functools.wraps(function)
        def paused(*args: P.args, **kwargs: P.kwargs) -> T:
            with no_grad():
                return function(*args, **kwargs)

        return paused
