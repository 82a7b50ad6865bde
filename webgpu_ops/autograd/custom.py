"""Give a function of tensors, such as a call of one's own kernel, a gradient."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from ..errors import ArgumentError
from ..runtime.tensor import Tensor
from .engine import Gradients, no_grad, record, wants_gradient

__all__ = ["differentiable"]

P = ParamSpec("P")
Outputs = TypeVar("Outputs", bound=Tensor | Sequence[Tensor])
_Named = list[tuple[str, Tensor]]
_READ_ONLY = "A kernel counts as writing all its read_write bindings, so declare inputs `read`"


def differentiable(
    function: Callable[P, tuple[Outputs, Callable[..., Any]]],
) -> Callable[P, Outputs]:
    """Turn a function that returns `(outputs, backward)` into an op that returns `outputs`.

    `outputs` is a tensor or a tuple of tensors. `backward` takes a gradient for each of them, and
    returns one for each tensor argument, in the order of the function's parameters. Neither
    function records the ops that it calls.
    """
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        kind = type(function).__name__
        raise ArgumentError(f"differentiable takes a function, not {kind}") from None
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function)
    def op(*args: P.args, **kwargs: P.kwargs) -> Outputs:
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        inputs = [each for item in arguments.arguments.items() for each in tensors_in(*item)]
        watched = [(label, x, x._storage.version) for label, x in inputs if wants_gradient(x)]
        with no_grad():
            result = function(*args, **kwargs)
        given, backward = _checked_result(name, result)
        for label, x, version in watched:
            if x._storage.version != version:
                raise ArgumentError(f"{name} wrote to {label}, which requires grad. {_READ_ONLY}")
        # New handles: `backward` may hold the function's own, and one may even be an input.
        outputs = [each.detach() for each in given]
        if watched:
            rule = _Rule(name, backward, inputs, given)
            floats = [each for each in outputs if each.dtype.kind == "f"]
            record(name, floats, [x for _, x in inputs], rule, rule.saved)
        return cast("Outputs", outputs[0] if isinstance(result[0], Tensor) else tuple(outputs))

    return op


def backward_from(outputs: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    """One backward pass from several tensors, of which at least one requires grad."""
    root = outputs[0]._context.zeros(())
    record("backward", [root], outputs, lambda _: gradients)
    root.backward()


def leaves_of(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The tensors whose grad a backward pass from `outputs` can reach."""
    leaves, seen = set(), set()
    unvisited = [y._origin or y for y in outputs if y.requires_grad]
    while unvisited:
        source = unvisited.pop()
        if isinstance(source, Tensor):
            leaves.add(source)
        elif source is not None and source[0] not in seen:
            seen.add(source[0])
            unvisited += source[0].sources
    return leaves


class _Rule:
    """A user's backward function, with checks on all that goes in and comes out."""

    def __init__(
        self, name: str, backward: Callable[..., Any], inputs: _Named, outputs: Sequence[Tensor]
    ) -> None:
        self._name = f"the backward of {name}"
        self._backward = backward
        self._inputs = inputs
        self._needed = [x.requires_grad for _, x in inputs]
        self._outputs = outputs
        self.saved = [*(x for _, x in inputs), *outputs, *_captured_by(backward)]

    def __call__(self, *arrived: Tensor | None) -> Gradients:
        remaining = iter(arrived)
        incoming = [
            _or_zeros(next(remaining), y) if y.dtype.kind == "f" else None for y in self._outputs
        ]
        # Other ops may be waiting to read the same gradients and inputs.
        shared = [("the gradient that it was given", dy) for dy in incoming if dy is not None]
        shared += [(label, x) for label, x in self._inputs if x.requires_grad]
        versions = [x._storage.version for _, x in shared]
        result = self._backward(*incoming)
        for (label, x), version in zip(shared, versions, strict=True):
            if x._storage.version != version:
                raise ArgumentError(f"{self._name} wrote to {label}. {_READ_ONLY}")
        returned = zip(self._inputs, self._needed, self._one_each(result), strict=True)
        return [self._checked(*named, dx) if needed else None for named, needed, dx in returned]

    def _one_each(self, result: Any) -> Sequence[Any]:
        gradients = result if isinstance(result, tuple | list) else [result]
        count = len(self._inputs)
        if len(gradients) < count or any(extra is not None for extra in gradients[count:]):
            labels = ", ".join(label for label, _ in self._inputs)
            raise ArgumentError(
                f"{self._name} must return a gradient or None for each tensor argument "
                f"({labels}), but returned {len(gradients)}"
            )
        return gradients[:count]

    def _checked(self, label: str, x: Tensor, gradient: Any) -> Tensor:
        if gradient is None:
            raise ArgumentError(
                f"{self._name} returned None for {label}, which requires grad; "
                f"return its gradient, or pass {label}.detach()"
            )
        x._check_matches(gradient, f"{self._name}: the gradient of {label}")
        # A grad may later be changed in place, so it cannot share a value's memory.
        borrowed = any(gradient._storage is each._storage for each in self.saved)
        return cast("Tensor", gradient * 1 if borrowed else gradient.detach())


def _checked_result(name: str, result: Any) -> tuple[Sequence[Tensor], Callable[..., Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
        raise ArgumentError(f"{name} must return (outputs, backward), where backward is a function")
    outputs = result[0] if isinstance(result[0], tuple | list) else [result[0]]
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        found = ", ".join(type(each).__name__ for each in outputs) or "nothing"
        raise ArgumentError(f"{name}: outputs must be a Tensor or a tuple of them, not {found}")
    return outputs, result[1]


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return like._context.zeros(like.shape, like.dtype) if gradient is None else gradient


def tensors_in(label: str, value: object) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield label, value
    elif isinstance(value, Mapping | list | tuple):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(f"{label}[{key!r}]", member)


def _captured_by(function: Callable[..., Any]) -> Iterator[Tensor]:
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            if isinstance(cell.cell_contents, Tensor):
                yield cell.cell_contents
