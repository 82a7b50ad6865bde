"""Reverse-mode differentiation. Ops record how to go back; only this file adds up gradients."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar

from ..errors import ArgumentError
from ..runtime.tensor import Tensor

__all__ = ["no_grad"]


class Term(NamedTuple):
    """A gradient not yet computed, whose kernel can add it to an earlier one as it goes.

    `added_to(earlier, in_place)` returns the sum, or the gradient alone if `earlier` is None. That
    is in memory of its own, unless `in_place` allows it to be `earlier` itself.
    """

    added_to: Callable[[Tensor | None, bool], Tensor]


Gradients: TypeAlias = Sequence[Tensor | Term | None]

P = ParamSpec("P")
T = TypeVar("T")

_pauses = ContextVar("pauses", default=0)  # how many no_grad blocks are open


class no_grad:
    """Ops inside this block, or this decorated function, record nothing for `backward`."""

    def __enter__(self) -> None:
        _pauses.set(_pauses.get() + 1)

    def __exit__(self, *exception: object) -> None:
        _pauses.set(_pauses.get() - 1)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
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
            with self:
                return function(*args, **kwargs)

        return paused


class _Node:
    """One op's way back. It holds the ops before it, but not their results."""

    __slots__ = ("name", "outputs", "rule", "saved", "sources")

    def __init__(
        self,
        name: str,
        outputs: int,
        inputs: Sequence[object],
        rule: Callable[..., Gradients],
        saved: Sequence[object],
    ) -> None:
        self.name = name
        self.outputs = outputs
        self.sources = [_source(value) for value in inputs]
        self.rule: Callable[..., Gradients] | None = rule
        self.saved = [(t._storage, t._storage.version) for t in saved if isinstance(t, Tensor)]

    def check(self) -> None:
        if self.rule is None:
            raise ArgumentError(
                f"backward has already passed {self.name} and freed its saved tensors; "
                "run the forward pass again"
            )
        if any(storage.version != version for storage, version in self.saved):
            raise ArgumentError(f"a tensor that {self.name} saved for backward has since changed")


# A gradient flows to a leaf tensor or to one output of an earlier op.
_Source: TypeAlias = Tensor | tuple[_Node, int] | None


def _source(value: object) -> _Source:
    if not isinstance(value, Tensor) or not value._requires_grad:
        return None
    return value if value._origin is None else value._origin


def wants_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value._requires_grad and not _pauses.get()


def record(
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[object],
    rule: Callable[..., Gradients],
    saved: Sequence[object] = (),
) -> None:
    """`rule` takes a gradient for each output (None if unused) and returns one for each input.

    `saved` lists the tensors whose values it reads. To read an output it must hold that output's
    `detach()`, or the output would keep itself alive.
    """
    if any(map(wants_gradient, inputs)):
        node = _Node(name, len(outputs), inputs, rule, saved)
        for index, output in enumerate(outputs):
            output._requires_grad, output._origin = True, (node, index)


def backward(root: Tensor, gradient: Tensor | None) -> None:
    if not root._requires_grad:
        raise ArgumentError("backward: this tensor comes from nothing with requires_grad=True")
    if gradient is not None:
        root._check_matches(gradient, "backward: gradient")
    elif root.size == 1:
        gradient = root._context.full(root.shape, 1, root.dtype)
    else:
        raise ArgumentError(f"backward: a tensor of shape {root.shape} needs a gradient argument")
    with no_grad():
        _Pass(gradient).run(_source(root))


class _Pass:
    def __init__(self, seed: Tensor) -> None:
        self._seed = seed
        self._pending: dict[_Node, list[Tensor | None]] = {}
        self._found: dict[Tensor, Tensor | None] = {}  # each leaf's grad before this pass
        self._claimed = {id(seed._storage)}
        # The totals that this pass made and has shown to no one. Only these may change in place.
        self._private: set[tuple[_Node, int] | int] = set()

    def run(self, root: _Source) -> None:
        ready = [root[0]] if isinstance(root, tuple) else []
        consumers = _check_and_count(ready)
        self._deliver(root, self._seed)
        while ready:
            node = ready.pop()
            for source in self._step(node):
                consumers[source] -= 1
                if consumers[source] == 0:
                    ready.append(source)
        if trace := self._seed._context._queue.trace():
            trace.note_backward(self._found)

    def _step(self, node: _Node) -> list[_Node]:
        rule, sources = node.rule, node.sources
        node.rule, node.sources, node.saved = None, [], []
        if rule and node in self._pending:
            for source, gradient in zip(sources, rule(*self._pending.pop(node)), strict=True):
                if gradient is not None:
                    self._deliver(source, gradient)
        return [source[0] for source in sources if isinstance(source, tuple)]

    def _deliver(self, source: _Source, gradient: Tensor | Term) -> None:
        if isinstance(source, tuple):
            node, index = source
            totals = self._pending.setdefault(node, [None] * node.outputs)
            totals[index] = self._sum(source, totals[index], gradient)
        elif source is not None and source._requires_grad:
            self._found.setdefault(source, source._grad)
            total = self._sum(id(source), source._grad, gradient)
            if total is gradient and id(total._storage) in self._claimed:
                # Ops such as add pass a gradient straight on, but each grad must own its memory.
                total = total * 1
            self._claimed.add(id(total._storage))
            source._grad = total

    def _sum(
        self, key: tuple[_Node, int] | int, earlier: Tensor | None, gradient: Tensor | Term
    ) -> Tensor:
        if isinstance(gradient, Term):
            total = gradient.added_to(earlier, key in self._private)
        elif earlier is None:
            return gradient
        else:
            total = earlier + gradient
        self._private.add(key)
        return total


def _check_and_count(roots: list[_Node]) -> Counter[_Node]:
    """How many ops use each op's results. All are checked first, so an error changes no grad."""
    consumers: Counter[_Node] = Counter()
    unvisited = list(roots)
    while unvisited:
        node = unvisited.pop()
        node.check()
        for source in node.sources:
            if isinstance(source, tuple):
                consumers[source[0]] += 1
                if consumers[source[0]] == 1:
                    unvisited.append(source[0])
    return consumers
