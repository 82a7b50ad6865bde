"""What a function can see besides its arguments. A trace is only valid while that stays put."""

import dis
import inspect
import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from operator import is_
from types import CodeType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..runtime.context import DeviceContext
from ..runtime.sizes import Size
from ..runtime.tensor import Tensor
from ..runtime.textures.texture import Texture

_UNSET = object()
_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = sys.stdlib_module_names | {_PACKAGE, "numpy", "torch", "rich", "pytest", "_pytest"}
_LOADS = "LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST"
_PLAIN = (int, float, str, bytes)
_LEAVES = (*_PLAIN, Size, Tensor, Texture, DeviceContext)
# Each reading costs every call a little time, so large things go unwatched.
_MOST_VISITS, _LONGEST_LIST, _LARGEST_ARRAY = 10_000, 1024, 1 << 16


class Reading(NamedTuple):
    """A variable, an attribute or an item, and the value that it had."""

    name: str
    read: Callable[[], Any]
    value: Any

    def holds(self) -> bool:
        now, then = self.read(), self.value
        if now is then or type(now) is not type(then):
            return now is then
        if type(now) in (_Items, tuple):
            return len(now) == len(then) and all(map(is_, now, then))
        # As numbers, -0.0 would equal 0.0, and NaN nothing.
        return (
            repr(now) == repr(then) if type(now) is float else type(now) in _PLAIN and now == then
        )


class _Items(list[object]):
    """A copy of a list, which is compared item by item."""


def reading(name: str, read: Callable[..., object], *arguments: object) -> Reading:
    bound = partial(read, *arguments)
    return Reading(name, bound, bound())


class Surroundings:
    """All that the code of a function, and of what it calls outside libraries, names."""

    def __init__(self, function: Callable[..., Any], objects: Sequence[object]) -> None:
        self.readings: list[Reading] = []
        self.have_size = False
        # How often the code reads each name, other than to add to it as a counter does.
        self._reads: Counter[str] = Counter()
        self._names = {"__call__": None, "forward": None}
        self._owners: list[tuple[Any, set[str]]] = []  # each with the names tried on it
        self._seen: dict[int, object] = {}
        self._unvisited = deque([*objects, function])
        while self._unvisited and len(self._seen) < _MOST_VISITS:
            while self._unvisited and len(self._seen) < _MOST_VISITS:
                self._visit(self._unvisited.popleft(), function)
            for owner, tried in self._owners:
                for name in self._names.keys() - tried:
                    self._look_up(owner, name)
                tried.update(self._names)

    def drop_changed(self) -> str:
        """Forget what the function has itself changed. Returns a name that it depends on too."""
        changed = [each for each in self.readings if not each.holds()]
        self.readings = [each for each in self.readings if each.holds()]
        return next((each.name for each in changed if self._depends_on(each)), "")

    def _depends_on(self, changed: Reading) -> bool:
        if type(changed.value) is _Items:
            pairs = zip(changed.value, changed.read(), strict=False)
            return any(isinstance(old, Tensor | Texture) and old is not new for old, new in pairs)
        return self._reads[changed.name] > 0

    def _visit(self, value: Any, root: object) -> None:
        self.have_size |= has_size(value)
        if isinstance(value, _LEAVES) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, np.ndarray):
            if value.nbytes <= _LARGEST_ARRAY:
                self.readings.append(reading("a NumPy array", value.tobytes))
        elif isinstance(value, list | tuple):
            if len(value) <= _LONGEST_LIST:
                self._unvisited += value
                self.readings += [reading("a list", _Items, value)] * isinstance(value, list)
        elif isinstance(value, partial):
            self._unvisited += [*value.args, *value.keywords.values(), value.func]
        elif inspect.ismethod(value):
            self._unvisited += [value.__self__, value.__func__]
        elif inspect.isfunction(value):
            self._unvisited += [vars(value).get("__wrapped__"), value.__defaults__]
            if value is root or not _is_library(value.__globals__.get("__name__", "")):
                self._read_function(value)
        elif not (isinstance(value, ModuleType) and _is_library(value.__name__)):
            self._owners.append((value, set()))

    def _read_function(self, function: Any) -> None:
        code, scope = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(name, _contents, cell)
        for name in self._read_code(code) & scope.keys():
            self._watch(name, scope.get, name, _UNSET)

    def _read_code(self, code: CodeType) -> set[str]:
        """Returns the names of the globals that it reads."""
        found, sums = set[str](), False
        for each in dis.get_instructions(code):
            name = each.argval
            if isinstance(name, CodeType):
                found |= self._read_code(name)
            elif isinstance(name, str) and each.opname in _LOADS:
                self._names[name] = None
                # A key is loaded to be stored to as well, so only a second use counts.
                first_key = each.opname == "LOAD_CONST" and name not in self._reads
                self._reads[name] += not first_key
                found.update([name] * (each.opname == "LOAD_GLOBAL"))
            elif each.opname in ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR"):
                self._names[name] = None
                self._reads[name] -= sums
            if each.opname != "SWAP":
                sums = each.opname == "BINARY_OP" and each.argrepr in ("+", "+=")
        return found

    def _look_up(self, owner: Any, name: str) -> None:
        if isinstance(owner, dict):
            if name in owner:
                self._watch(name, owner.get, name, _UNSET)
            return
        found = inspect.getattr_static(owner, name, _UNSET)
        if not _is_data(found):
            self._unvisited.append(getattr(found, "fget", getattr(found, "__func__", found)))
        elif found is not _UNSET:
            self._watch(name, getattr, owner, name, _UNSET)

    def _watch(self, name: str, read: Callable[..., object], *arguments: object) -> None:
        self.readings.append(found := reading(name, read, *arguments))
        self._unvisited.append(found.value)


def has_size(value: object) -> bool:
    """Whether it is a Size, or has one in its shape."""
    if isinstance(value, Tensor | Texture):
        return value._storage.sized is not None
    return type(value) is Size


def find_context(function: Callable[..., Any], objects: Sequence[object]) -> DeviceContext | None:
    """That of the nearest tensor that the function or its arguments lead to."""
    unvisited = deque([*objects, function])
    seen: dict[int, object] = {}
    while unvisited and len(seen) < _MOST_VISITS:
        if id(value := unvisited.popleft()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Tensor | Texture | DeviceContext):
            return value if isinstance(value, DeviceContext) else value._context
        if isinstance(value, dict | list | tuple):
            unvisited += islice(value.values() if isinstance(value, dict) else value, _LONGEST_LIST)
        elif isinstance(value, partial):
            unvisited += [value.args, value.keywords, value.func]
        elif inspect.ismethod(value):
            unvisited += [value.__self__, value.__func__]
        elif inspect.isfunction(value):
            scope = value.__globals__
            unvisited += [value.__defaults__, vars(value), *map(_contents, value.__closure__ or ())]
            unvisited += [scope.get(name) for name in value.__code__.co_names]
        elif not isinstance(value, ModuleType | type):
            unvisited.append(getattr(value, "__dict__", None))
    return None


def _is_library(module: str) -> bool:
    """Layers count as the user's own, since their settings are attributes."""
    return module.partition(".")[0] in _LIBRARIES and module != f"{_PACKAGE}.nn"


def _is_data(attribute: object) -> bool:
    """Whether reading it runs no code, as a property's or a method's would."""
    return isinstance(attribute, MemberDescriptorType) or not hasattr(type(attribute), "__get__")


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET
