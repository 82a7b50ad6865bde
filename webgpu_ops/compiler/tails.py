"""Give a matmul or a reduction the elementwise step that reads its result, as its tail."""

from collections.abc import Collection, Sequence
from typing import Any

from ..backends.interface import Buffer
from ..kernels.elementwise.tail import Tail
from ..kernels.matmul.product import matmul_into
from ..kernels.reduce import reduce_axes, sum_into
from ..kernels.views import View, contiguous_strides, view
from .composition import composed
from .items import Elementwise, Item, Joining, buffer_of, call_of, is_whole

# A matmul repeats its tail for each vec4 of a tile, so a long one costs registers and compiling.
_MOST_COST = 16


def with_tails(items: Sequence[Item], needed: Collection[Buffer], bindings: int) -> list[Item]:
    result: list[Item | None] = list(items)
    last_use = {buffer: index for index, item in enumerate(items) for buffer in item.touches}
    for index, item in enumerate(items):
        if isinstance(item, Elementwise) or not item.writes:
            continue
        # It moves down to the first step that must follow it.
        after = ((n, result[n]) for n in range(index + 1, len(items)))
        at, reader = next(((n, x) for n, x in after if x and x.conflicts_with(item)), (0, None))
        if not isinstance(reader, Elementwise) or reader.cost > _MOST_COST:
            continue
        if reader.writes & (item.touches | reader.reads):
            continue
        if len(item.step.storages) + reader.bindings - 1 > bindings:
            continue
        unread = {each for each in item.writes if each not in needed and last_use[each] == at}
        if both := _product(item, reader, unread) or _reduction(item, reader):
            result[index], result[at] = None, both
    return [item for item in result if item]


def _product(item: Item, reader: Elementwise, unread: Collection[Buffer]) -> Item | None:
    named = item.arguments_of(matmul_into)
    if not named or any(named.get(name) for name in ("tail", "accumulate", "wanted")):
        return None
    c = named["c"]
    if (tail := _tail(reader, c, keeps_value=buffer_of(c) not in unread)) is None:
        return None
    if buffer_of(c) in unread:
        c, tail = tail.others[0], tail._replace(others=tail.others[1:])
    return Item(call_of(matmul_into, **named | {"c": c, "tail": tail}))


def _reduction(item: Item, reader: Elementwise) -> Item | None:
    if named := item.arguments_of(sum_into):
        launcher: Any = sum_into
        result, shape, extra = named["total"], named["x"].shape, {}
    elif named := item.arguments_of(reduce_axes):
        launcher, extra = reduce_axes, named.pop("values", {})
        result, shape = view(next(iter(named["write"].values()))), named["shape"]
    else:
        return None
    others = item.writes - {buffer_of(result)}
    if named.get("tail") or 0 in shape or len(result.shape) != len(shape) or others & reader.reads:
        return None
    tail = _tail(reader, result, keeps_value=True)
    return tail and Item(call_of(launcher, **named | {"tail": tail}, **extra))


def _tail(reader: Elementwise, result: View, *, keeps_value: bool) -> Tail | None:
    """The reader's formula in the shape of `result`, if it reads each element once, in order.

    All its outputs are among `others`. With `keeps_value`, the value itself comes before them.
    """
    in_order = View(result.tensor, reader.shape, contiguous_strides(reader.shape))
    own = [x for x in reader.inputs if isinstance(x, View) and x.shares_memory(result)]
    if not (own and is_whole(result) and is_whole(in_order)):
        return None
    if not all(x.matches(in_order) for x in own):
        return None
    inputs = [composed(result, x) if isinstance(x, View) else x for x in reader.inputs]
    outputs: list[Any] = [composed(result, x) for x in reader.outputs]
    if any(each is None for each in (*inputs, *outputs)):
        return None
    joining = Joining()
    value = joining.input(None, reader.formula.input_types[_first_of(own[0], reader)])
    stored = joining.as_stored(value, result)
    there = Elementwise(reader.op, reader.formula, inputs, outputs)  # type: ignore[arg-type]
    results = joining.add(there, lambda x: stored if buffer_of(x) is buffer_of(result) else None)
    return Tail(*joining.finish([value] * keeps_value + results), outputs)


def _first_of(source: View, reader: Elementwise) -> int:
    return next(position for position, each in enumerate(reader.inputs) if each is source)
