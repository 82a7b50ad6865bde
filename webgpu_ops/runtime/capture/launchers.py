"""Run a launcher once for each kind of arguments, and repeat its plan from then on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from ..dispatch.launch import Variable
from ..storage import Placeholder, Storage
from ..tensor import Tensor
from .plans import Plan
from .steps import Step
from .trace import Trace

if TYPE_CHECKING:
    from ..context import DeviceContext
    from ..queue import Queue

P = ParamSpec("P")

PLAIN_TYPES = frozenset({str, int, bool, type(None)})
_all_plain = PLAIN_TYPES.issuperset
_SEQUENCES = tuple, list, range


class Plain:
    """A base for hashable arguments that hold no tensor, and so can be part of a plan's key."""

    __slots__ = ()


@dataclass(slots=True)
class Call:
    """A launcher's call. An export makes it again for a browser, and `compile` may fuse it."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]
    named: dict[str, Any]
    plan: Plan
    storages: list[Storage]
    variables: list[Variable]

    @property
    def written(self) -> list[Storage]:
        return [self.storages[number] for number in self.plan.writes]

    def rebound(self, storage_for: Callable[[Storage], Storage]) -> "Call":
        def moved(x: Tensor) -> Tensor:
            return x._in(storage_for(x._storage))

        arguments, named = replaced((self.arguments, self.named), Tensor, moved)
        storages = list(map(storage_for, self.storages))
        return Call(self.function, arguments, named, self.plan, storages, self.variables)

    def enqueue(self, queue: "Queue") -> None:
        self.plan.run(self.storages, [variable.value for variable in self.variables])


def launcher(function: Callable[P, None]) -> Callable[P, None]:
    """For a function that only launches kernels, on its arguments' tensors and on temporaries.

    What it launches must follow from the arguments' shapes, types and plain values, and from the
    context. It may pass a `Variable` on to a kernel, but not look at its value.
    """

    @functools.wraps(function)
    def planned(*arguments: P.args, **named: P.kwargs) -> None:
        call = planned_call(function, arguments, named)
        call.plan._context._queue.run(call)

    return planned


def planned_call(
    function: Callable[..., None], arguments: tuple[Any, ...], named: dict[str, Any]
) -> Call:
    """`function` is a launcher's own, without its decorator."""
    tensors: list[Tensor] = []
    variables: list[Variable] = []
    try:
        description = _describe((arguments, named), tensors, variables)
    except _Opaque:
        description, tensors, variables = None, [], []
        replaced((arguments, named), Tensor, tensors.append)
    context, storages = tensors[0]._context, [tensor._storage for tensor in tensors]
    buffers = [storage.buffer for storage in storages]
    # Where each buffer first appears tells which arguments share memory.
    key = function, description, *map(buffers.index, buffers), *map(variables.index, variables)
    entry = [] if description is None else context._plans.entry(key)
    if len(variables) > 1:
        variables = list(dict.fromkeys(variables))
    if not entry:
        trace = Trace(context._queue)
        trace.around(function, *arguments, **named)
        entry.append(plan_on_stand_ins(context, trace.steps, storages, variables))
    return Call(function, arguments, named, entry[0], storages, variables)


def plan_on_stand_ins(
    context: "DeviceContext", steps: list[Step], storages: list[Storage], variables: list[Variable]
) -> Plan:
    """It must not keep this call's buffers, since a shared one lives while anything names it."""
    stand_ins = {each.buffer: each.unowned(Placeholder()) for each in storages}
    steps = [step.rebound(lambda x: stand_ins.get(x.buffer, x)) for step in expanded(steps)]
    return Plan(context, steps, [stand_ins[each.buffer] for each in storages], variables)


def expanded(steps: Sequence[Step]) -> list[Step]:
    """The steps, with each call replaced by the launches that it makes."""
    return [
        each
        for step in steps
        for each in (
            step.plan.steps_on(step.storages, step.variables) if isinstance(step, Call) else [step]
        )
    ]


def call_on(context: "DeviceContext", call: Call) -> None:
    """Make a call again on another context, which may choose other kernels."""
    arguments, named = replaced(
        (call.arguments, call.named),
        Tensor,
        lambda x: x._in(x._storage, context),
    )
    call.function(*arguments, **named)


def replaced(value: Any, kinds: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of nested containers, with each instance of `kinds` replaced."""
    if isinstance(value, kinds):
        return replace(value)
    if type(value) in PLAIN_TYPES or isinstance(value, Plain | Variable):
        return value
    if isinstance(value, dict):
        return {name: replaced(item, kinds, replace) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [replaced(item, kinds, replace) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **replaced(fields, kinds, replace))
    return value


class _Opaque(Exception):
    """An argument is of a kind that no key can stand for, so its plan serves only once."""


def _describe(value: Any, tensors: list[Tensor], variables: list[Variable]) -> Any:
    kind = type(value)
    if kind is Tensor:
        tensors.append(value)
        return value._shape, value._dtype, value._offset, value._storage.size
    if kind is dict:
        return *value, _describe(tuple(value.values()), tensors, variables)
    if isinstance(value, _SEQUENCES):
        parts = []
        for x in value:
            # Most items are plain, or are shapes, and a call for each would double an op's cost.
            if type(x) in PLAIN_TYPES or (type(x) is tuple and _all_plain(map(type, x))):
                parts.append(x)
            else:
                parts.append(_describe(x, tensors, variables))
        return tuple(parts)
    if kind is Variable:
        variables.append(value)
        return kind, value.scalar
    if isinstance(value, Plain):
        return value
    # As keys, 1.0 would equal 1, and -0.0 would equal 0.0.
    if isinstance(value, float | np.generic | np.dtype):
        return kind, str(value)
    if dataclasses.is_dataclass(kind):
        return kind, _describe(vars(value), tensors, variables)
    raise _Opaque
