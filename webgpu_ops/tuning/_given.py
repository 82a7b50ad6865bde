"""Make sense of what the caller gave: the space, functions in their several forms, and tensors."""

import inspect
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..context import Context
from ..dtypes import Array
from ..errors import ArgumentError, LimitError
from ..runtime.tensor import Tensor
from ..runtime.textures.texture import Texture
from ..wgsl.template.plain import Plain
from ..wgsl.template.render import Template

Source = Template | Plain
Held = Tensor | Texture  # what a kernel can change
_MOST_CANDIDATES = 100_000


def candidates_in(space: Any) -> list[dict[str, Any]]:
    """Every combination of a dict's choices, or the dicts in a list."""
    if space is None or isinstance(space, Mapping):
        axes = {name: choices(name, given) for name, given in (space or {}).items()}
        if math.prod(map(len, axes.values())) > _MOST_CANDIDATES:
            raise _too_many()
        space = (dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values()))
    found = _listed(space) if np.iterable(space) else []
    named = (isinstance(each, Mapping) and all(type(n) is str for n in each) for each in found)
    if not found or not all(named):
        raise ArgumentError(
            "tune: space must be a dict of names to lists of choices, or a list of such "
            "candidates as {'tile': 8}"
        )
    return [dict(each) for each in found]


def choices(name: str, given: Any) -> list[Any]:
    """Text, a number or a dict is a single choice."""
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    if not (found := _listed(given)):
        raise ArgumentError(f"tune: space has no choice for '{name}'")
    return found


def _listed(items: Iterable[Any]) -> list[Any]:
    found = list(itertools.islice(items, _MOST_CANDIDATES + 1))
    if len(found) > _MOST_CANDIDATES:
        raise _too_many()
    return found


def _too_many() -> LimitError:
    return LimitError(f"tune: space has more than {_MOST_CANDIDATES:,} candidates")


def call_with(
    function: Callable[..., Any], what: str, named: Mapping[str, Any], positional: Sequence[Any]
) -> Any:
    """By name if `named` has all that the function asks for, and by position if not."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some of NumPy's functions have none.
        return function(*positional)
    parameters = signature.parameters.values()
    takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters)
    wanted = {n: value for n, value in named.items() if takes_all or n in signature.parameters}
    forms: list[tuple[Sequence[Any], dict[str, Any]]] = [((), wanted), (positional, {})]
    problem = f"tune: {what} takes {signature}, and the names on offer are {[*named]}"
    for args, kwargs in forms if wanted else reversed(forms):
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if not args:
                raise
            raise ArgumentError(f"{problem}; called by position, it raised: {error}") from error
    raise ArgumentError(problem)


def asks_for(function: Callable[..., Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The part of `named` that the function names among its parameters."""
    try:
        return {n: named[n] for n in inspect.signature(function).parameters if n in named}
    except ValueError:
        return {}


def on_device(context: Context, value: Any) -> Any:
    return context.tensor(value) if isinstance(value, np.ndarray) and value.ndim else value


def on_host(value: Any) -> Any:
    """What a reference function gets: tensors become arrays, in float64 if they hold floats."""
    if isinstance(value, Held):
        return value.numpy().astype("float64" if value.dtype.kind == "f" else value.dtype)
    if type(value) in (tuple, list):
        return type(value)(map(on_host, value))
    return value


class Originals:
    """The contents of tensors and textures from before any candidate ran."""

    def __init__(self) -> None:
        self._saved: dict[int, tuple[weakref.ref[Held], Array]] = {}

    def of(self, tensor: Held) -> Array:
        self._saved = {key: each for key, each in self._saved.items() if each[0]() is not None}
        if id(tensor) not in self._saved:
            read = tensor._read(unwritten_too=True) if isinstance(tensor, Tensor) else tensor.read()
            self._saved[id(tensor)] = weakref.ref(tensor), read.result()
        return self._saved[id(tensor)][1]

    @contextmanager
    def restoring(self, tensors: Iterable[Held]) -> Iterator[None]:
        """Puts back whatever the block changes, even on Ctrl-C."""
        before = [(tensor, self.of(tensor), tensor._storage.version) for tensor in tensors]
        try:
            yield
        finally:
            for tensor, contents, version in before:
                if tensor._storage.version != version:
                    tensor.write(contents)
