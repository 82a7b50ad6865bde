"""A call's arguments, as their tensors and a signature. Textures count as tensors."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..autograd.mode import gradients_are_on
from ..errors import ArgumentError
from ..runtime.context import DeviceContext
from ..runtime.tensor import Tensor
from ..runtime.textures.texture import Texture
from .surroundings import find_context

_EXACT = frozenset({str, int, bool, type(None)})
_ON_DEVICE = Tensor, Texture


def leaves(value: Any) -> Iterator[Any]:
    """All that is nested in tuples, lists and dicts."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the nesting, with `function` of each of its leaves."""
    if isinstance(value, dict):
        copy = value.copy()
        copy.update({name: mapped(function, item) for name, item in value.items()})
        return copy
    if isinstance(value, tuple | list):
        items = [mapped(function, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return function(value)


class Arguments:
    def __init__(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.name, self._function = name, function
        self._given = args, kwargs
        self.tensors: list[Any] = []
        try:
            described = self._describe(args), self._describe(kwargs) if kwargs else ()
            hash(described)
        except (TypeError, RecursionError):
            raise self._refusal() from None
        if not all(type(each) in _ON_DEVICE for each in self.tensors):
            self._upload_arrays()
        tensors = self.tensors
        buffers, identities = [x._storage.buffer for x in tensors], list(map(id, tensors))
        self.signature: Hashable = (
            described,
            gradients_are_on(),
            *[id(x._context) for x in tensors],
            # Where each first appears tells which arguments share memory, or are one tensor.
            *map(_first_places(buffers).__getitem__, buffers),
            *map(_first_places(identities).__getitem__, identities),
        )

    @property
    def objects(self) -> list[Any]:
        """The arguments that are not tensors."""
        return [each for each in leaves(self._given) if not _is_tensor(each)]

    def call(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """Call it with these tensors in place of the given ones."""
        remaining = iter(tensors)
        given = mapped(lambda each: next(remaining) if _is_tensor(each) else each, self._given)
        before = {name: list(leaves(value)) for name, value in self._named(*given).items()}
        result = function(*given[0], **given[1])
        for name, value in self._named(*given).items():
            if list(map(id, leaves(value))) != list(map(id, before[name])):
                raise ArgumentError(
                    f"{self.name}: the function changes the items of '{name}', which a replay "
                    "could not repeat; return the new values, or change the tensors in place"
                )
        return result

    def described(self) -> dict[str, Any]:
        """Each parameter's part of the signature."""
        tensors, self.tensors = self.tensors, []
        try:
            return {name: self._describe(x) for name, x in self._named(*self._given).items()}
        finally:
            self.tensors = tensors

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(inspect.signature(self._function).bind(*args, **kwargs).arguments)
        except (TypeError, ValueError):
            return {f"argument {n}": value for n, value in enumerate(args)} | kwargs

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tensor:
            self.tensors.append(value)
            layout = value._shape, value._dtype, value._offset, value._storage.size
            return layout, value._requires_grad, value._origin is None
        if kind is Texture:
            self.tensors.append(value)
            return value._layout, value._levels[1:]
        if kind in _EXACT:
            return kind, value
        if isinstance(value, tuple | list):
            return kind, *map(self._describe, value)
        if isinstance(value, dict):
            return kind, *map(self._describe, value), *map(self._describe, value.values())
        if isinstance(value, np.ndarray):
            self.tensors.append(value)
            return value.shape, value.dtype
        # As keys, -0.0 would equal 0.0 and NaN nothing. A slice has no hash before Python 3.12.
        return kind, repr(value) if isinstance(value, float | np.generic | slice) else value

    def _refusal(self) -> ArgumentError:
        for name, value in self._named(*self._given).items():
            try:
                hash(self._describe(value))
            except (TypeError, RecursionError) as error:
                return ArgumentError(
                    f"{self.name}: '{name}' must hold only tensors, NumPy arrays and hashable "
                    f"values, in tuples, lists and dicts ({error})"
                )
        return ArgumentError(f"{self.name}: the arguments are nested too deeply")

    def _upload_arrays(self) -> None:
        given: Iterator[DeviceContext] = (x._context for x in self.tensors if type(x) in _ON_DEVICE)
        context = next(given, None) or find_context(self._function, self.objects)
        if context is None:
            raise ArgumentError(
                f"{self.name}: there is no Context to upload the NumPy arrays to; "
                "pass one argument as a Tensor"
            )
        self.tensors = [x if type(x) in _ON_DEVICE else context.tensor(x) for x in self.tensors]


def _is_tensor(value: object) -> bool:
    return isinstance(value, Tensor | Texture | np.ndarray)


def _first_places(values: Iterable[Hashable]) -> dict[Hashable, int]:
    places: dict[Hashable, int] = {}
    for place, value in enumerate(values):
        places.setdefault(value, place)
    return places
