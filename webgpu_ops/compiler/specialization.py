"""One trace of a compiled function: when it is valid, and how to run it on a call's tensors."""

import gc
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ..autograd.engine import Node, Source, source_of
from ..backends.interface import Buffer
from ..errors import ArgumentError
from ..runtime.capture.sized import COMPUTED_FROM, pass_on
from ..runtime.capture.steps import Fill, Step
from ..runtime.capture.watch import FreezeWatch
from ..runtime.context import DeviceContext
from ..runtime.sizes import IN_USE
from ..runtime.storage import Placeholder, Storage
from ..runtime.tensor import Tensor
from .arguments import Arguments, mapped
from .backward import Backward
from .program import Program
from .results import Results, Slot
from .surroundings import Surroundings
from .tracing import FunctionTrace, GradUse, Spec, TextureSpec


def specialize(function: Callable[..., Any], arguments: Arguments) -> tuple["Specialization", Any]:
    """Trace the function, and make the call."""
    tensors, pinned = arguments.tensors, set[Hashable]()
    while True:
        fresh = Specialization(function, arguments, pinned)
        with fresh.held():
            if not fresh.grads_fit(tensors):
                continue  # Another thread has set one meanwhile.
            if not (shared := fresh.shared_inputs(tensors)):
                return fresh, fresh.run(tensors)
            if fresh.keeps_results:
                fresh.run(tensors)
                raise ArgumentError(
                    f"{arguments.name}: the function keeps a result outside, and changes an "
                    "argument that it also closes over; return the result"
                )
        pinned |= shared


class Specialization:
    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, pinned: set[Hashable]
    ) -> None:
        self._name, tensors = arguments.name, arguments.tensors
        surroundings, self._agings = Surroundings(function, arguments.objects), _agings()
        trace, self._results = FunctionTrace(self._name, tensors, pinned), Results()
        stand_ins = trace.stand_ins()
        self._given = {n: x._storage.buffer for n, x in enumerate(stand_ins) if n not in pinned}
        self._pinned = {n: weakref.ref(x) for n, x in enumerate(tensors) if n in pinned}
        self._flips: dict[int, bool] = {}  # the requires_grad that it gives to arguments
        try:
            trace.around(self._results.trace, trace, partial(arguments.call, function, stand_ins))
        except BaseException:
            # As in eager code, the work before the error is done. It may be needed to read a leak.
            self._results = Results()
            self._build(trace)
            if not self.shared_inputs(tensors):
                self.run(tensors)
            raise
        reassigned = any(x._origin for n, x in enumerate(stand_ins) if n not in pinned)
        leaves = [
            weakref.ref(x) for n, x in enumerate(stand_ins) if n in self._given and x._requires_grad
        ]
        self._flips = {
            n: x._requires_grad
            for n, x in enumerate(stand_ins)
            if x._requires_grad != tensors[n]._requires_grad
        }
        del stand_ins
        self._build(trace)
        if reassigned or any(leaf() is not None for leaf in leaves):
            if not self.shared_inputs(tensors):
                self.run(tensors)
            raise ArgumentError(
                f"{self._name}: a tensor that needs a gradient is assigned into an argument, or "
                "kept outside, where its gradient could not be followed; return it instead"
            )
        if name := surroundings.drop_changed():
            self._unrepeatable = f"it reads and changes '{name}'. Keep such state in a tensor"
        self._readings = surroundings.readings + trace.readings

    def stale(self) -> str:
        """Why it can never serve again, if so."""
        if self.keeps_results:
            return "it keeps a tensor outside. Return it, or change a tensor in place"
        replaced = "a tensor that it closes over was replaced" if self._dropped else ""
        return self._unrepeatable or replaced

    def held(self) -> AbstractContextManager[object]:
        """Keeps other threads from changing a grad between a check and the run."""
        return self._context._queue.held() if self._context and self._grads else nullcontext()

    def grads_fit(self, tensors: Sequence[Tensor]) -> bool:
        uses = (use for use in self._grads if use.reads)
        return all(_is_like(self._leaf(use, tensors)._grad, use.given) for use in uses)

    def mismatch(self, tensors: Sequence[Tensor]) -> str:
        """Why it cannot serve a call with the right signature, if so."""
        if cause := self.stale():
            return cause
        for each in self._readings:
            if not each.holds():
                return f"'{each.name}' has changed. Keep what varies in a tensor, and write to that"
        if self._context and self._context._plans_version != self._plans_version:
            self._dropped.append(None)
            return "kernels were tuned"
        if self._variables and self._context and self._context._queue.trace():
            return "each optimizer step in a recording needs numbers of its own"
        if self._watch.changed():
            return "requires_grad was changed on a tensor that it closes over"
        if self._grads and not self.grads_fit(tensors):
            return "a grad was set or cleared"
        same = all(x() is tensors[position] for position, x in self._pinned.items())
        return "" if same and not self.shared_inputs(tensors) else "it closes over an argument"

    def shared_inputs(self, tensors: Sequence[Tensor]) -> set[Hashable]:
        """The inputs that it also reaches in another way, and changes. They need pinning."""
        shared: set[Hashable] = {n for n in self._given if id(tensors[n]) in self._closed_leaves}
        seen: dict[Buffer, tuple[Hashable, Buffer]] = {}
        for key, stand_in, x in self._inputs(tensors) if self._written and not shared else ():
            buffer, changed = x._storage.buffer, stand_in in self._written
            if buffer in self._closed_over and (changed or buffer in self._written):
                shared.add(key)
            other_key, other = seen.setdefault(buffer, (key, stand_in))
            if other is not stand_in and (changed or other in self._written):
                shared |= {key, other_key}
        return shared

    def run(self, tensors: Sequence[Tensor]) -> Any:
        if (context := self._context) is None:
            return self._results.nesting
        storages = {stand_in: x._storage for _, stand_in, x in self._inputs(tensors)}
        if outer := context._queue.trace():
            for use in self._grads:
                if use.reads:
                    outer.grad_of(self._leaf(use, tensors))
                if use.trained:
                    outer.note_trained(self._leaf(use, tensors))
        self._program.run(storages, self._real, self._before_replay)
        if IN_USE and COMPUTED_FROM:
            used = storages | {buffer: self._real(buffer) for buffer in self._closed_over}
            pass_on(used.values(), (used[buffer] for buffer in self._written & used.keys()))
        for position, wanted in self._flips.items():
            tensors[position].requires_grad = wanted
        while self._leaked:
            leaked = self._leaked.pop()
            real, storages[leaked.buffer] = storages[leaked.buffer], leaked
            leaked.buffer, leaked.capacity, leaked.lender = real.buffer, real.capacity, real

        def made(spec: Spec | TextureSpec) -> Any:
            return spec.made(context, storages.get(spec.buffer) or self._real(spec.buffer))

        for use in self._grads:
            if not use.reads or use.left != use.given:
                self._leaf(use, tensors).grad = use.left and made(use.left)
        results = list(map(made, self._results.specs))
        for number in self._results.leaves:
            results[number]._requires_grad = True
        if self._results.differentiable:
            self._record_gradient(context, results, tensors, storages)
        self._held.clear()
        return mapped(lambda x: results[x.number] if type(x) is Slot else x, self._results.nesting)

    def _build(self, trace: FunctionTrace) -> None:
        trace.end()
        results = self._results
        self._context: DeviceContext | None = trace.queue.context() if trace.queue else None
        self._leaked = _still_alive(trace, aged=_agings() != self._agings)
        self.keeps_results, self._unrepeatable = bool(self._leaked), trace.unrepeatable
        self._grads = [
            use
            for use in trace.grads.values()
            if use.position is not None or use.leaf() is not None
        ]
        self._variables, self._before_replay = trace.variables, trace.before_replay
        self._dropped: list[object] = []
        self._written: set[Buffer] = set()
        # The first run needs even those tensors that the function has dropped.
        self._held: list[object] = [*trace.closed_over.values(), *(x.leaf() for x in self._grads)]
        self._closed_leaves = {id(x.leaf()) for x in self._grads if x.position is None}
        for use in self._grads:
            if use.position is None and (leaf := use.leaf()) is not None:
                use.leaf = weakref.ref(leaf, self._dropped.append)
        self._watch = FreezeWatch(trace.closed_over.values())
        if self._context:
            self._plan(self._context, trace, results)
        self._closed_over = {
            buffer: weakref.ref(storage, self._dropped.append)
            for buffer, storage in trace.closed_over.items()
        }
        trace.closed_over.clear()

    def _plan(self, context: DeviceContext, trace: FunctionTrace, results: Results) -> None:
        given = [*self._given.values(), *(x.given.buffer for x in self._grads if x.given)]
        inputs = [each for each in dict.fromkeys(given) if type(each) is Placeholder]
        returned: list[Spec | TextureSpec] = [
            *results.specs,
            *(use.left for use in self._grads if use.left),
        ]
        sizes = {x.buffer: x.size for x in returned} | {x.buffer: x.size for x in self._leaked}
        kept = {*inputs, *sizes, *(each.buffer for each in results.gradients)}
        self._constants = _uploaded_once(context, trace, [*trace.steps, *results.steps], kept)
        trace.closed_over.update((x.buffer, x) for x in self._constants.values())
        forward, backward = (_using(self._constants, x) for x in (trace.steps, results.steps))
        self._backward = Backward(
            context, forward, kept, backward, results.seeds, results.gradients, trace.dtypes
        )
        outputs = {
            buffer: size
            for buffer, size in (sizes | self._backward.saved).items()
            if type(buffer) is Placeholder and buffer not in inputs
        }
        self._program = Program(context, forward, inputs, outputs, trace.dtypes, trace.variables)
        self._written, self._plans_version = self._program.written, context._plans_version

    def _record_gradient(
        self,
        context: DeviceContext,
        results: list[Tensor],
        tensors: Sequence[Tensor],
        storages: dict[Buffer, Storage],
    ) -> None:
        traced, backward = self._results, self._backward
        saved = {buffer: storages.get(buffer) or self._real(buffer) for buffer in backward.saved}
        sources: list[Source] = [
            source_of(tensors[x]) if type(x) is int else x if type(x) is tuple else x()
            for x in traced.sources
        ]

        def rule(*given: Tensor | None) -> list[Tensor | None]:
            if traced.refusal:
                raise ArgumentError(traced.refusal)
            return backward.run(saved, given)

        node = Node(self._name, len(traced.differentiable), sources, rule, saved.values())
        node.attach([results[number] for number in traced.differentiable])

    def _inputs(self, tensors: Sequence[Tensor]) -> Iterator[tuple[Hashable, Buffer, Tensor]]:
        """Each one's key for pinning, the placeholder that stood in for it, and itself."""
        for position, stand_in in self._given.items():
            yield position, stand_in, tensors[position]
        for use in self._grads:
            if use.given and type(use.given.buffer) is Placeholder:
                leaf = self._leaf(use, tensors)
                assert leaf._grad is not None
                yield id(leaf), use.given.buffer, leaf._grad

    def _leaf(self, use: GradUse, tensors: Sequence[Tensor]) -> Tensor:
        leaf = use.leaf() if use.position is None else tensors[use.position]
        assert leaf is not None
        return leaf

    def _real(self, buffer: Buffer) -> Storage:
        storage = self._closed_over[buffer]()
        assert storage is not None
        return storage


def _is_like(grad: Tensor | None, given: Spec | None) -> bool:
    if grad is None or given is None:
        return grad is None and given is None
    found = Spec.of(grad)
    return given == (
        found._replace(buffer=given.buffer) if type(given.buffer) is Placeholder else found
    )


def _agings() -> int:
    """How often the collector has moved objects into its oldest generation."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def _still_alive(trace: FunctionTrace, *, aged: bool) -> list[Storage]:
    """The memory of tensors that the function has left somewhere, which must become real."""
    if any(each() for each in trace.made.values()):
        # Collecting every generation takes seconds in a large program.
        gc.collect(2 if aged else 1)
    return [storage for each in trace.made.values() if (storage := each())]


def _uploaded_once(
    context: DeviceContext, trace: FunctionTrace, steps: Sequence[Step], kept: set[Buffer]
) -> dict[Buffer, Storage]:
    """Real memory, filled now, for each tensor that the host fills and kernels then only read."""
    fills: dict[Buffer, list[Fill]] = {}
    used, changed = set[Buffer](), set(kept)
    for step in steps:
        if isinstance(step, Fill) and (buffer := step.part.storage.buffer) not in used:
            fills.setdefault(buffer, []).append(step)
        else:
            used.update(storage.buffer for storage in step.storages)
            changed.update(storage.buffer for storage in step.written)
    constants = {}
    for buffer, filling in fills.items():
        if type(buffer) is Placeholder and buffer in used and buffer not in changed:
            traced, memory = filling[0].part.storage, context._memory
            size, layout = traced.size, traced.layout
            real = memory._take_texture(layout, size) if layout else memory._take(size)
            constants[buffer] = real
            if context._sanitizer and not layout:
                context._queue.forget(real, trace.dtypes[buffer])
            for fill in filling:
                fill._replace(part=fill.part._replace(storage=real)).enqueue(context._queue)
    return constants


def _using(constants: dict[Buffer, Storage], steps: Sequence[Step]) -> list[Step]:
    def storage_for(storage: Storage) -> Storage:
        return constants[storage.buffer].unowned() if storage.buffer in constants else storage

    return [
        step.rebound(storage_for) if any(x.buffer in constants for x in step.storages) else step
        for step in steps
        if not (isinstance(step, Fill) and step.part.storage.buffer in constants)
    ]
