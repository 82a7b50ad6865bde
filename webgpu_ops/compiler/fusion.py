"""Turn traced steps into fewer that compute the same."""

from collections.abc import Collection, Sequence

from ..backends.interface import Buffer
from ..kernels.views import View
from ..runtime.capture.steps import Fill, Step
from ..runtime.storage import Placeholder
from .inlining import inlined, within_limits
from .items import Elementwise, Item, Joining, buffer_of, is_whole, item_of
from .tails import with_tails

# How far back an elementwise step looks for one to share a kernel with.
_REACH = 32


def fused(steps: Sequence[Step], kept: Collection[Buffer], bindings: int) -> list[Step]:
    """Only real buffers and the `kept` placeholders matter afterwards."""
    items = [part for step in steps for part in _parts(item_of(step))]
    touched = {buffer for item in items for buffer in item.touches}
    needed = {each for each in touched if type(each) is not Placeholder}.union(kept)
    items = _pruned(inlined(items, needed, bindings), needed)
    items = _pruned(_merged(items, bindings), needed)
    return [item.step for item in with_tails(items, needed, bindings)]


def _parts(item: Item) -> list[Item]:
    """One step for each result, so that each can go where it is read. Merging joins the rest."""
    if not isinstance(item, Elementwise):
        return [item]
    if 0 in item.shape:
        return []
    if len(item.outputs) == 1 or item.reads & item.writes:
        return [item]
    return [item.only([number]) for number in range(len(item.outputs))]


def _pruned(items: Sequence[Item], needed: Collection[Buffer]) -> list[Item]:
    """Without the elementwise results and fills that nothing reads."""
    live, remaining = set(needed), []
    for item in reversed(items):
        if isinstance(item, Elementwise):
            wanted = [n for n, output in enumerate(item.outputs) if buffer_of(output) in live]
            if not wanted:
                continue
            if len(wanted) < len(item.outputs):
                item = item.only(wanted)
            live.difference_update(buffer_of(x) for x in item.outputs if is_whole(x))
            live |= item.reads
        elif isinstance(item.step, Fill) and live.isdisjoint(item.writes):
            continue
        else:
            live |= item.touches
        remaining.append(item)
    return remaining[::-1]


def _merged(items: Sequence[Item], bindings: int) -> list[Item]:
    """Elementwise steps of one shape that touch the same memory share a kernel."""
    result: list[Item] = []
    for item in items:
        for index in reversed(range(max(len(result) - _REACH, 0), len(result))):
            if (both := _joined(result[index], item)) and within_limits(both, bindings):
                result[index] = both
                break
            if result[index].conflicts_with(item):
                result.append(item)
                break
        else:
            result.append(item)
    return result


def _joined(first: Item, second: Item) -> Elementwise | None:
    if not (isinstance(first, Elementwise) and isinstance(second, Elementwise)):
        return None
    if first.shape != second.shape or first.touches.isdisjoint(second.touches):
        return None
    # One invocation does both at one element, so no element may depend on another's result.
    outputs = [*first.outputs, *second.outputs]
    views = [x for x in [*first.inputs, *second.inputs, *outputs] if isinstance(x, View)]
    if any(x.shares_memory(output) and not x.matches(output) for x in views for output in outputs):
        return None
    joining = Joining()
    results = {
        buffer_of(x): (x, node) for x, node in zip(first.outputs, joining.add(first), strict=True)
    }

    def node_for(source: View) -> int | None:
        target, node = results.get(buffer_of(source), (None, 0))
        return None if target is None else joining.as_stored(node, target)

    later = joining.add(second, node_for)
    results |= {buffer_of(x): (x, node) for x, node in zip(second.outputs, later, strict=True)}
    targets, nodes = zip(*results.values(), strict=True)
    return joining.item("fused", nodes, targets)
