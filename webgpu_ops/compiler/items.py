"""Steps as fusion sees them: what each reads and writes, and the formula of an elementwise one."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from ..backends.interface import Buffer
from ..dtypes import FLOAT16
from ..kernels.elementwise.evaluate import evaluate, identity
from ..kernels.elementwise.formula import INPUT, TYPES, Formula, Graph
from ..kernels.map import Input
from ..kernels.operands import Scalar
from ..kernels.transpose import reorder_into
from ..kernels.views import View, contiguous_strides, view
from ..runtime.capture.launchers import Call, planned_call
from ..runtime.capture.steps import Step
from ..runtime.dispatch.launch import Variable
from ..runtime.tensor import Tensor


def buffer_of(source: View | Scalar) -> Buffer:
    """None for a number, and for a view that only counts."""
    is_memory = isinstance(source, View) and source.tensor is not None
    return source.base._storage.buffer if is_memory else None  # type: ignore[union-attr]


class Item:
    """A step that is left as it is."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.touches = {storage.buffer for storage in step.storages}
        self.writes = {storage.buffer for storage in step.written}

    def conflicts_with(self, other: "Item") -> bool:
        """Whether their order matters."""
        return bool(self.writes & other.touches or other.writes & self.touches)

    def arguments_of(self, launcher: Callable[..., None]) -> dict[str, Any] | None:
        """Its arguments by name, if it is a call of that launcher."""
        step = self.step
        if not isinstance(step, Call) or step.function is not inspect.unwrap(launcher):
            return None
        return dict(inspect.signature(launcher).bind(*step.arguments, **step.named).arguments)


def call_of(launcher: Callable[..., None], /, **arguments: Any) -> Call:
    bound = inspect.signature(launcher).bind(**arguments)
    return planned_call(inspect.unwrap(launcher), bound.args, bound.kwargs)


class Elementwise(Item):
    """Its inputs are broadcast to the shape of its outputs."""

    def __init__(
        self, op: str, formula: Formula, inputs: Sequence[Input], outputs: Sequence[Tensor | View]
    ) -> None:
        self.op, self.formula, self.outputs = op, formula, list(map(view, outputs))
        self.shape = self.outputs[0].shape
        self.inputs = [
            view(x).broadcast(self.shape) if isinstance(x, Tensor | View) else x for x in inputs
        ]
        self.reads = set(map(buffer_of, self.inputs)) - {None}
        self.writes = set(map(buffer_of, self.outputs))
        self.touches = self.reads | self.writes

    @cached_property
    def step(self) -> Step:  # type: ignore[override]
        named = {"formula": self.formula, "inputs": self.inputs, "outputs": self.outputs}
        return call_of(evaluate, op=self.op, **named)

    def only(self, outputs: Sequence[int]) -> "Elementwise":
        joining = Joining()
        results = joining.add(self)
        return joining.item(
            self.op, [results[n] for n in outputs], [self.outputs[n] for n in outputs]
        )

    @property
    def defined(self) -> Buffer:
        """The buffer whose whole contents are this formula's one result, or None."""
        whole = len(self.outputs) == 1 and is_whole(self.outputs[0])
        return buffer_of(self.outputs[0]) if whole and not self.reads & self.writes else None

    @property
    def is_copy(self) -> bool:
        source = self.inputs[0] if self.formula.is_identity and self.inputs else None
        return buffer_of(source) is not None and source.base.dtype == self.outputs[0].base.dtype  # type: ignore[union-attr, arg-type]

    @property
    def cost(self) -> int:
        return sum(node.op != INPUT for node in self.formula.nodes)

    @property
    def bindings(self) -> int:
        return len(self.outputs) + sum(buffer_of(x) is not None for x in self.inputs)


def item_of(step: Step) -> Item:
    item = Item(step)
    if named := item.arguments_of(evaluate):
        item = Elementwise(**named)
    elif named := item.arguments_of(reorder_into):
        item = Elementwise("transpose", identity(named["x"]), [named["x"]], [named["out"]])
    item.step = step
    return item


def is_whole(part: View) -> bool:
    """Whether it is all of its tensor's memory, in order."""
    in_order = part.matches(View(part.tensor, part.shape, contiguous_strides(part.shape)))
    return in_order and 0 < part.size * part.base._itemsize == part.base._storage.size


class Joining:
    """A graph of several items' formulas, in which equal inputs are one."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._sources: dict[Hashable, Any] = {}

    def input(self, source: View | Scalar | None, of: str) -> int:
        key: Any = source
        if isinstance(source, View):
            pairs = zip(source.shape, source.strides, strict=True)
            strides = tuple(stride if size > 1 else 0 for size, stride in pairs)
            dtype = None if source.tensor is None else source.base.dtype
            key = buffer_of(source), dtype, strides, source.offset
        elif not isinstance(source, Variable | None):
            key = type(source), repr(source)
        self._sources[key] = source
        return self.graph.input(key, of)

    def add(
        self, item: Elementwise, node_for: Callable[[Any], int | None] = lambda source: None
    ) -> list[int]:
        """Add its formula, and return its results. `node_for` may stand in for an input."""
        inputs = [
            self.input(source, of) if (node := node_for(source)) is None else node
            for source, of in zip(item.inputs, item.formula.input_types, strict=True)
        ]
        placed = self.graph.insert(item.formula, inputs)
        return [placed[output] for output in item.formula.outputs]

    def as_stored(self, node: int, target: View) -> int:
        """The value that would be read back from memory of the target's type."""
        node = self.graph.converted(node, TYPES[target.base.dtype])
        return self.graph.add("_half", "f32", node) if target.base.dtype == FLOAT16 else node

    def finish(self, results: Sequence[int]) -> tuple[Formula, list[Any]]:
        formula, keys = self.graph.finish(results)
        return formula, [self._sources[key] for key in keys]

    def item(self, op: str, results: Sequence[int], outputs: Sequence[View]) -> Elementwise:
        return Elementwise(op, *self.finish(results), outputs)
