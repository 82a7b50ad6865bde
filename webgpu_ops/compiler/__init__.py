"""`wo.compile`: trace a function once for each signature, fuse its work, and replay that."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ..backends.worker import REENTERED, on_device_thread
from ..caches import Cache
from ..errors import ArgumentError, DeviceError, caller_level
from ..runtime.capture.recorder import RunningTrace
from ..runtime.capture.trace import TRACE
from ..runtime.sizes import IN_USE
from .arguments import Arguments
from .specialization import Specialization, specialize
from .surroundings import Surroundings, has_size

__all__ = ["compile"]

P = ParamSpec("P")
T = TypeVar("T")

# Each trace holds the memory of its temporaries.
_SIGNATURES, _TRACES_EACH = 16, 4
_TRACES_BEFORE_WARNING = 8


def compile(function: Callable[P, T]) -> Callable[P, T]:
    """A function that computes the same, with fused kernels and little of Python's time.

    `function` runs once for each signature of its arguments. Later calls repeat its work on the
    device, but not its Python.
    """
    if not callable(function):
        raise ArgumentError(f"compile: function must be callable, not {type(function).__name__}")
    compiled = _Compiled(function)

    @functools.wraps(function, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = compiled.call(args, kwargs)
        return result

    return call


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"compile({getattr(function, '__name__', type(function).__name__)})"
        self._cache: Cache[Specialization] = Cache(_SIGNATURES)
        self._lock = threading.RLock()  # An optimizer's uniforms serve one call at a time.
        self._traces = 0
        self._last_traced: dict[str, Any] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self._name, self._function, args, kwargs)
        outer = TRACE.get()
        if outer is not None and outer.is_open and not isinstance(outer, RunningTrace):
            return arguments.call(self._function, arguments.tensors)  # The outer one fuses it all.
        # Fusion works on plain numbers, so work with a Size stays as it is.
        if IN_USE and any(map(has_size, [*arguments.tensors, *arguments.objects])):
            return arguments.call(self._function, arguments.tensors)
        if on_device_thread():  # The lock's holder may be waiting for this thread.
            raise DeviceError(REENTERED)
        with self._lock:
            known, cause = self._cache.entry(arguments.signature), ""
            for each in known:
                with each.held():
                    if not (cause := each.mismatch(arguments.tensors)):
                        return each.run(arguments.tensors)
            if IN_USE and Surroundings(self._function, arguments.objects).have_size:
                return arguments.call(self._function, arguments.tensors)
            fresh, result = specialize(self._function, arguments)
            known[:] = [each for each in [fresh, *known] if not each.stale()][:_TRACES_EACH]
            self._count_trace(arguments, cause or fresh.stale())
            return result

    def _count_trace(self, arguments: Arguments, cause: str) -> None:
        described, earlier = arguments.described(), self._last_traced
        self._traces, self._last_traced = self._traces + 1, described
        if self._traces != _TRACES_BEFORE_WARNING:
            return
        changed = [f"'{name}'" for name, value in described.items() if earlier.get(name) != value]
        if changed and not cause:
            cause = (
                f"the argument {' and '.join(changed)} has a new value, shape or type. "
                "Pass a number that varies as a tensor, and pad tensors to a few shapes"
            )
        warnings.warn(
            f"{self._name} has been traced {self._traces} times, which is slow; the last time "
            f"because {cause or 'a tensor that it closes over was replaced'}",
            RuntimeWarning,
            stacklevel=caller_level(),
        )
