"""Compute an elementwise result where it is read, so that it need not be stored."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from ..backends.interface import Buffer
from ..kernels.elementwise.evaluate import identity
from ..kernels.matmul.product import matmul_into
from ..kernels.reduce import Terms, sum_into
from ..kernels.views import View
from .composition import composed
from .items import Elementwise, Item, Joining, buffer_of, call_of

# Of rules in one kernel. Longer ones save little more, and are slow to compile.
_MOST_COST = 64
# A result that is broadcast is worked out again for each element only if that is this cheap,
# or there are this few.
_CHEAP, _FEW_ELEMENTS = 4, 4096


def within_limits(item: Elementwise, bindings: int) -> bool:
    return item.bindings <= bindings and item.cost <= _MOST_COST


def inlined(items: Sequence[Item], needed: Collection[Buffer], bindings: int) -> list[Item]:
    """The steps that made those results stay, for pruning to find."""
    inliner = _Inliner(items, needed, bindings)
    return list(map(inliner.rewritten, items))


class _Inliner:
    def __init__(self, items: Sequence[Item], needed: Collection[Buffer], bindings: int) -> None:
        self._bindings = bindings
        uses = Counter(buffer for item in items for buffer in item.touches)
        # Results that will be stored anyway, and are cheaper to read than to work out again.
        self._stored = set(needed)
        for item in items:
            if not isinstance(item, Elementwise):
                summed = (named := item.arguments_of(sum_into)) and buffer_of(named["x"])
                self._stored |= item.touches - ({summed} if uses[summed] == 2 else set())
        # The formula that gives each buffer's present contents, and those that read each buffer.
        self._definitions: dict[Buffer, Elementwise] = {}
        self._readers: defaultdict[Buffer, list[Elementwise]] = defaultdict(list)

    def rewritten(self, item: Item) -> Item:
        if isinstance(item, Elementwise):
            item = self._elementwise(item)
        elif named := item.arguments_of(matmul_into):
            item = self._product(item, named)
        elif named := item.arguments_of(sum_into):
            item = self._sum(item, named)
        for buffer in item.writes:
            self._definitions.pop(buffer, None)
            for reader in self._readers.pop(buffer, ()):
                if self._definitions.get(reader.defined) is reader:
                    del self._definitions[reader.defined]
        if isinstance(item, Elementwise) and item.defined is not None:
            self._definitions[item.defined] = item
            for buffer in item.reads:
                self._readers[buffer].append(item)
        return item

    def _elementwise(self, item: Elementwise) -> Elementwise:
        for buffer in dict.fromkeys(map(buffer_of, item.inputs)):
            definition = self._definitions.get(buffer)
            if definition is None or (buffer in self._stored and not definition.is_copy):
                continue
            repeated = math.prod(item.shape) > max(math.prod(definition.shape), _FEW_ELEMENTS)
            if repeated and definition.cost > _CHEAP:
                continue
            joined = _substituted(item, definition)
            if joined and within_limits(joined, self._bindings) and not _overlaps(joined):
                item = joined
        return item

    def _product(self, item: Item, named: dict[str, Any]) -> Item:
        factors = {}
        for name in "ab":
            definition = self._definitions.get(buffer_of(named[name]))
            if definition and definition.is_copy and definition.reads.isdisjoint(item.writes):
                source: Any = definition.inputs[0]
                in_place = composed(named[name], source)
                # A factor is read many times, so its rows or its columns must lie in order.
                if in_place and 1 in in_place.strides[-2:] and min(in_place.strides) >= 0:
                    factors[name] = in_place
        return Item(call_of(matmul_into, **named | factors)) if factors else item

    def _sum(self, item: Item, named: dict[str, Any]) -> Item:
        if not isinstance(x := named["x"], View) or 0 in x.shape or named.get("tail"):
            return item
        reading = Elementwise("sum", identity(x), [x], [x._replace(tensor=named["total"].tensor)])
        terms = self._elementwise(reading)
        if terms is reading or not terms.reads or terms.reads & item.writes:
            return item
        if terms.formula.is_identity:
            return Item(call_of(sum_into, **named | {"x": terms.inputs[0]}))
        return Item(call_of(sum_into, **named | {"x": Terms(terms.formula, terms.inputs, x.shape)}))


def _substituted(item: Elementwise, definition: Elementwise) -> Elementwise | None:
    joining, target = Joining(), definition.outputs[0]
    values = {}
    for source in item.inputs:
        if isinstance(source, View) and source.shares_memory(target):
            inputs = [composed(source, x) if isinstance(x, View) else x for x in definition.inputs]
            if source.base.dtype != target.base.dtype or any(each is None for each in inputs):
                return None
            there = Elementwise(item.op, definition.formula, inputs, [source])  # type: ignore[arg-type]
            (value,) = joining.add(there)
            values[id(source)] = value if definition.is_copy else joining.as_stored(value, target)
    return joining.item("fused", joining.add(item, lambda x: values.get(id(x))), item.outputs)


def _overlaps(item: Elementwise) -> bool:
    """Whether it reads elements that another invocation writes."""
    views = [x for x in item.inputs if isinstance(x, View)]
    return any(x.shares_memory(y) and not x.matches(y) for x in views for y in item.outputs)
