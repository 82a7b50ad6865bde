"""What a function can see besides its arguments. A trace is only valid while that stays put."""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor

_UNSET = object()
_MOST_VISITS = 10_000


class Reading(NamedTuple):
    """A variable or an attribute, and the value that it had."""

    name: str
    read: Callable[[], object]
    value: object

    def holds(self) -> bool:
        now, then = self.read(), self.value
        return now is then or (type(now) in (int, float, str) and repr(now) == repr(then))


def reading(name: str, read: Callable[..., object], *arguments: object) -> Reading:
    bound = functools.partial(read, *arguments)
    return Reading(name, bound, bound())


def readings(function: Callable[..., Any], objects: Sequence[object]) -> list[Reading]:
    """The variables that the function's own code names, and those objects' attributes that it does.

    `objects` are its arguments.
    """
    owners = list(objects)
    while isinstance(function, functools.partial):
        owners += [*function.args, *function.keywords.values()]
        function = function.func
    if not inspect.isroutine(function):
        function = function.__call__  # type: ignore[operator]
    if inspect.ismethod(function):
        owners.append(function.__self__)
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function):
        return []
    code, scope = function.__code__, function.__globals__
    names = set(_names(code))
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    found = [reading(name, _contents, cell) for name, cell in cells]
    found += [reading(name, scope.get, name, _UNSET) for name in names & scope.keys()]
    for owner in [*owners, *(function.__defaults__ or ()), *(each.value for each in found)]:
        attributes = getattr(owner, "__dict__", None)
        if isinstance(attributes, dict) and not isinstance(owner, ModuleType):
            found += [
                reading(name, attributes.get, name, _UNSET) for name in names & attributes.keys()
            ]
    return found


def find_context(function: Callable[..., Any], objects: Sequence[object]) -> DeviceContext | None:
    """That of the nearest tensor that the function or its arguments lead to."""
    unvisited = deque([*objects, function])
    seen: dict[int, object] = {}
    while unvisited and len(seen) < _MOST_VISITS:
        if id(value := unvisited.popleft()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Tensor | DeviceContext):
            return value._context if isinstance(value, Tensor) else value
        if isinstance(value, dict | list | tuple):
            unvisited += value.values() if isinstance(value, dict) else value
        elif isinstance(value, functools.partial):
            unvisited += [value.args, value.keywords, value.func]
        elif inspect.isroutine(value):
            unvisited += [getattr(value, "__self__", None), getattr(value, "__defaults__", None)]
            unvisited += [each.value for each in readings(value, ())]
        elif not isinstance(value, ModuleType | type):
            unvisited.append(getattr(value, "__dict__", None))
    return None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET
