"""Reverse-mode differentiation. Ops record how to go back; only this file adds up gradients."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..errors import ArgumentError
from ..runtime.capture.trace import Trace
from ..runtime.storage import Storage
from ..runtime.tensor import Tensor
from .mode import gradients_are_on
from .mode import no_grad as no_grad


class Term(NamedTuple):
    """A gradient not yet computed, whose kernel can add it to an earlier one as it goes.

    `added_to(earlier, in_place)` returns the sum, or the gradient alone if `earlier` is None. That
    is in memory of its own, unless `in_place` allows it to be `earlier` itself.
    """

    added_to: Callable[[Tensor | None, bool], Tensor]


Gradients: TypeAlias = Sequence[Tensor | Term | None]

_serials = itertools.count()
_UNTRACED = Trace(None)  # It reads and sets grads as they are.


class Node:
    """One op's way back. It holds the ops before it, but not their results."""

    __slots__ = ("name", "outputs", "rule", "saved", "serial", "sources")

    def __init__(
        self,
        name: str,
        outputs: int,
        sources: Sequence["Source"],
        rule: Callable[..., Gradients],
        saved: Iterable[Storage],
    ) -> None:
        self.name = name
        self.outputs = outputs
        self.sources = sources
        self.rule: Callable[..., Gradients] | None = rule
        self.saved = [(storage, storage.version) for storage in saved]
        self.serial = next(_serials)

    @staticmethod
    def next_serial() -> int:
        """Only nodes that are yet to be made have a higher one."""
        return next(_serials)

    def attach(self, outputs: Sequence[Tensor]) -> None:
        for index, output in enumerate(outputs):
            output._requires_grad, output._origin = True, (self, index)

    def check(self) -> None:
        if self.rule is None:
            raise ArgumentError(
                f"backward has already passed {self.name} and freed its saved tensors; "
                "run the forward pass again, or add the losses up and call backward once"
            )
        if any(storage.version != version for storage, version in self.saved):
            raise ArgumentError(f"a tensor that {self.name} saved for backward has since changed")


# A gradient flows to a leaf tensor or to one output of an earlier op.
Source: TypeAlias = Tensor | tuple[Node, int] | None


def source_of(value: object) -> Source:
    if not isinstance(value, Tensor) or not value._requires_grad:
        return None
    return value if value._origin is None else value._origin


def wants_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value._requires_grad and gradients_are_on()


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
        storages = [each._storage for each in saved if isinstance(each, Tensor)]
        Node(name, len(outputs), list(map(source_of, inputs)), rule, storages).attach(outputs)


def backward(root: Tensor, gradient: Tensor | None) -> None:
    if not root._requires_grad:
        raise ArgumentError("backward: this tensor comes from nothing with requires_grad=True")
    if gradient is not None:
        root._check_matches(gradient, "backward: gradient")
    elif root.size == 1:
        gradient = root._context.full(root.shape, 1, root.dtype)
    else:
        raise ArgumentError(f"backward: a tensor of shape {root.shape} needs a gradient argument")
    queue = root._context._queue
    with no_grad():
        found = _Pass(gradient).run([source_of(root)], [gradient])
    if trace := queue.trace():
        trace.note_backward(found)


def gradients_since(
    serial: int, outputs: Sequence[Tensor], seeds: Sequence[Tensor]
) -> list[tuple[Tensor | tuple[Node, int], Tensor]]:
    """What reaches each leaf, and each op from before `serial`. No grad changes."""
    collector = _Collector(seeds[0], serial)
    with no_grad():
        collector.run(list(map(source_of, outputs)), seeds)
    return list(collector.totals.values())


class _Pass:
    """Nodes from before `first` are left alone."""

    def __init__(self, seed: Tensor, first: int = -1) -> None:
        self._queue, self._first = seed._context._queue, first
        self._pending: dict[Node, list[Tensor | None]] = {}
        self._found: dict[Tensor, Tensor | None] = {}
        self._claimed = {id(seed._storage)}
        # The ids of totals that this pass made, which alone may change in place.
        self._private: dict[tuple[Node, int] | int, int] = {}

    def run(self, roots: Sequence[Source], seeds: Sequence[Tensor]) -> dict[Tensor, Tensor | None]:
        """Returns each leaf's grad from before the pass."""
        nodes = list(dict.fromkeys(self._nodes(roots)))
        consumers = self._check_and_count(nodes)
        for root, seed in zip(roots, seeds, strict=True):
            self._deliver(root, seed)
        ready = [node for node in nodes if not consumers[node]]
        while ready:
            for source in self._step(ready.pop()):
                consumers[source] -= 1
                if consumers[source] == 0:
                    ready.append(source)
        return self._found

    def _step(self, node: Node) -> list[Node]:
        rule, sources = node.rule, node.sources
        node.rule, node.sources, node.saved = None, [], []
        if rule and node in self._pending:
            for source, gradient in zip(sources, rule(*self._pending.pop(node)), strict=True):
                if gradient is not None:
                    self._deliver(source, gradient)
        return self._nodes(sources)

    def _deliver(self, source: Source, gradient: Tensor | Term) -> None:
        if isinstance(source, tuple) and source[0].serial > self._first:
            node, index = source
            totals = self._pending.setdefault(node, [None] * node.outputs)
            totals[index] = self._sum(source, totals[index], gradient)
        elif isinstance(source, tuple) or (source is not None and source._requires_grad):
            self._arrive(source, gradient)

    def _arrive(self, leaf: Any, gradient: Tensor | Term) -> None:
        trace = self._queue.trace() or _UNTRACED
        with self._queue.held():  # Another thread's pass may be adding to the same grad.
            self._found.setdefault(leaf, earlier := trace.grad_of(leaf, to_add=True))
            total = self._sum(id(leaf), earlier, gradient)
            if total is gradient and id(total._storage) in self._claimed:
                # Ops such as add pass a gradient straight on, but each grad must own its memory.
                total = total * 1
            self._claimed.add(id(total._storage))
            trace.set_grad(leaf, total, summed=True)

    def _sum(
        self, key: tuple[Node, int] | int, earlier: Tensor | None, gradient: Tensor | Term
    ) -> Tensor:
        if isinstance(gradient, Term):
            total = gradient.added_to(earlier, self._private.get(key) == id(earlier))
        elif earlier is None:
            return gradient
        else:
            total = earlier + gradient
        self._private[key] = id(total)
        return total

    def _nodes(self, sources: Sequence[Source]) -> list[Node]:
        return [x[0] for x in sources if isinstance(x, tuple) and x[0].serial > self._first]

    def _check_and_count(self, roots: list[Node]) -> Counter[Node]:
        """Each op's number of consumers. All are checked first, so an error changes no grad."""
        consumers: Counter[Node] = Counter()
        unvisited, seen = list(roots), set(roots)
        while unvisited:
            node = unvisited.pop()
            node.check()
            for source in self._nodes(node.sources):
                consumers[source] += 1
                if source not in seen:
                    seen.add(source)
                    unvisited.append(source)
        return consumers


class _Collector(_Pass):
    def __init__(self, seed: Tensor, first: int) -> None:
        super().__init__(seed, first)
        self.totals: dict[tuple[Node, int] | int, tuple[Any, Tensor]] = {}

    def _arrive(self, leaf: Any, gradient: Tensor | Term) -> None:
        key = leaf if isinstance(leaf, tuple) else id(leaf)
        earlier = self.totals[key][1] if key in self.totals else None
        self.totals[key] = leaf, self._sum(key, earlier, gradient)
