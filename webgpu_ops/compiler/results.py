"""What a traced function returned, and the steps of the way back from it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..autograd.engine import Node, gradients_since
from ..errors import Error
from ..ops.elementwise import cast
from ..runtime.capture.steps import Step
from ..runtime.slices import note_reads
from ..runtime.storage import Placeholder
from ..runtime.tensor import Tensor
from ..runtime.textures.texture import Texture
from .arguments import mapped
from .tracing import FunctionTrace, Spec, TextureSpec


@dataclass(frozen=True)
class Slot:
    """Where a tensor goes in the nesting."""

    number: int


class Results:
    """It holds no tensor, so that those which outlive the trace can be told from them."""

    def __init__(self) -> None:
        self.nesting: Any = None
        self.specs: list[Spec | TextureSpec] = []
        # By number: those that are new leaves with requires_grad, and those with a way back.
        self.leaves: list[int] = []
        self.differentiable: list[int] = []
        self.steps: list[Step] = []
        self.seeds: list[Spec] = []
        self.gradients: list[Spec] = []
        # Where each gradient goes: an argument's position, an earlier op, or a leaf's weak ref.
        self.sources: list[Any] = []
        self.refusal = ""  # why there is no way back, which only matters if one is asked for

    def trace(self, trace: FunctionTrace, function: Callable[[], Any]) -> None:
        """Call the function, and trace the way back while its graph is there."""
        first_node = Node.next_serial()
        slots: dict[int, Slot] = {}
        tensors: list[Any] = []

        def placed(value: Any) -> Any:
            is_traced = isinstance(value, Texture) and type(value._storage.buffer) is Placeholder
            if not (is_traced or isinstance(value, Tensor)):
                return value
            if id(value) not in slots:
                slots[id(value)] = Slot(len(tensors))
                tensors.append(
                    value if is_traced or trace.is_new(value) else cast(value, value.dtype)
                )
            return slots[id(value)]

        self.nesting = mapped(placed, function())
        note_reads(x._storage for x in tensors)
        self.specs = [TextureSpec.of(x) if type(x) is Texture else Spec.of(x) for x in tensors]
        self.leaves = [n for n, x in enumerate(tensors) if x._requires_grad and not x._origin]
        self.differentiable = [n for n, x in enumerate(tensors) if x._origin]
        if self.differentiable:
            forward = len(trace.steps)
            try:
                self._trace_back(trace, [tensors[n] for n in self.differentiable], first_node)
                self.steps = trace.steps[forward:]
            except Error as error:
                self.refusal = str(error)
            del trace.steps[forward:]

    def _trace_back(self, trace: FunctionTrace, outputs: list[Tensor], first_node: int) -> None:
        seeds = [y._context._empty(y.shape, y.dtype) for y in outputs]
        self.seeds = list(map(Spec.of, seeds))
        for source, gradient in gradients_since(first_node, outputs, seeds):
            if isinstance(source, tuple):
                self.sources.append(source)
            elif id(source) in trace.positions:
                self.sources.append(trace.positions[id(source)])
            elif type(source._storage.buffer) is not Placeholder:
                self.sources.append(weakref.ref(source))
            else:
                continue
            if type(gradient._storage.buffer) is not Placeholder:
                gradient = cast(gradient, gradient.dtype)
            self.gradients.append(Spec.of(gradient))
