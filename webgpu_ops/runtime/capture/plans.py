"""Remember the dispatches that an op's launcher made, and repeat them for like arguments."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec

import numpy as np

from ...dtypes import DType
from ...wgsl.interface import Triple
from ..dispatch.arguments import Bound, Part
from ..storage import Storage
from ..tensor import Tensor
from .trace import TAPE, Call, replaced

if TYPE_CHECKING:
    from ..context import Context
    from ..dispatch.kernel import Kernel

P = ParamSpec("P")

_CACHED_PLANS = 4096
# A repeat holds all its temporaries at once, which a long plan would make costly.
_MOST_TEMPORARIES = 16
_PLAIN = frozenset({str, int, bool, type(None)})


class _Step(NamedTuple):
    kernel: "Kernel"
    parts: list[tuple[int, int, int]]  # as Parts, with each storage's number in the plan
    written: list[int]
    bound: Bound
    workgroups: Triple


class Plan:
    """Storages are numbered: first those of the arguments, then the temporaries."""

    def __init__(self, storages: list[Storage]) -> None:
        self.repeatable = True
        self._numbers = {id(storage): number for number, storage in enumerate(storages)}
        self._given = len(storages)
        self._temporaries: list[tuple[tuple[int, ...], DType]] = []
        self._steps: list[_Step] = []

    def note_temporary(self, tensor: Tensor) -> None:
        self._numbers[id(tensor._storage)] = self._given + len(self._temporaries)
        self._temporaries.append((tensor._shape, tensor._dtype))
        self.repeatable &= len(self._temporaries) <= _MOST_TEMPORARIES

    def note_launch(self, kernel: "Kernel", bound: Bound, workgroups: Triple) -> None:
        numbers = self._numbers
        self.repeatable &= all(id(part.storage) in numbers for part in bound.parts)
        if self.repeatable:
            parts = [(numbers[id(storage)], offset, size) for storage, offset, size in bound.parts]
            written = [numbers[id(storage)] for storage in bound.written]
            bare = bound._replace(parts=[], written=[])
            self._steps.append(_Step(kernel, parts, written, bare, workgroups))

    def repeat(self, context: "Context", storages: list[Storage]) -> None:
        for shape, dtype in self._temporaries:
            storages.append(context._empty(shape, dtype)._storage)
        for kernel, parts, written, bound, workgroups in self._steps:
            filled = [Part(storages[number], offset, size) for number, offset, size in parts]
            changed = [storages[number] for number in written]
            again = Bound(filled, bound.uniforms, bound.overrides, changed, bound.effort)
            kernel._launch(again, workgroups)


LEARNING: ContextVar[Plan | None] = ContextVar("learning", default=None)


def launcher(function: Callable[P, None]) -> Callable[P, None]:
    """For a function that only launches kernels, on its arguments' tensors and on temporaries.

    What it launches must follow from the arguments' shapes, types and plain values, and from the
    context. It then runs once for each such case, and an export can run it again for a browser.
    """

    def planned(*arguments: Any, **named: Any) -> None:
        tensors: list[Tensor] = []
        try:
            description = _describe((arguments, named), tensors)
        except _Opaque:
            tensors.clear()
        if not tensors or LEARNING.get() is not None:
            return function(*arguments, **named)
        storages = [tensor._storage for tensor in tensors]
        # Where each storage first appears tells which arguments share memory.
        key = function, description, *map(storages.index, storages)
        context = tensors[0]._context
        if (plan := context._launch_plans.get(key)) is not None:
            return plan.repeat(context, storages)
        plan = Plan(storages)
        try:
            LEARNING.set(plan)
            function(*arguments, **named)
        finally:
            LEARNING.set(None)
        if plan.repeatable:
            if len(context._launch_plans) >= _CACHED_PLANS:
                context._launch_plans.clear()
            context._launch_plans[key] = plan
        return None

    @functools.wraps(function)
    def recorded(*arguments: P.args, **named: P.kwargs) -> None:
        if (tape := TAPE.get()) is None:
            return planned(*arguments, **named)
        tensors: list[Tensor] = []
        replaced((arguments, named), Tensor, tensors.append)
        if not tensors or tensors[0]._context._queue is not tape.queue:
            return planned(*arguments, **named)
        with tape.during(lambda: Call(function, *detached((arguments, named), None))):
            return planned(*arguments, **named)

    return recorded


def detached(value: Any, context: Any) -> Any:
    """`value` with tensors and storages that name the same buffers, but do not own them."""
    copies: dict[int, Storage] = {}

    def copy(each: Tensor | Storage) -> Tensor | Storage:
        if isinstance(each, Tensor):
            return Tensor(context, copy(each._storage), each._shape, each._dtype)  # type: ignore[arg-type]
        return copies.setdefault(id(each), Storage(each.buffer, each.size, each.capacity))

    return replaced(value, Tensor | Storage, copy)


class _Opaque(Exception):
    """An argument is of a kind that no key can stand for."""


def _describe(value: Any, tensors: list[Tensor]) -> Any:
    kind = type(value)
    if kind is Tensor:
        tensors.append(value)
        return value._shape, value._dtype
    if kind is dict:
        return *value, *[x if type(x) in _PLAIN else _describe(x, tensors) for x in value.values()]
    if isinstance(value, tuple | list | range):
        return (*[x if type(x) in _PLAIN else _describe(x, tensors) for x in value],)
    # As keys, 1.0 would equal 1, and -0.0 would equal 0.0.
    if isinstance(value, float | np.generic | np.dtype):
        return kind, str(value)
    raise _Opaque
