"""Traced steps, fused and planned, with the placeholders that each run gives memory."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from ..backends.interface import BROWSER_LIMITS, Buffer
from ..dtypes import DType
from ..kernels.elementwise.evaluate import most_bindings
from ..runtime.capture.launchers import expanded
from ..runtime.capture.plans import Plan
from ..runtime.capture.steps import Discard, Step
from ..runtime.capture.trace import Trace, untraced
from ..runtime.context import DeviceContext
from ..runtime.dispatch.launch import Variable
from ..runtime.storage import Placeholder, Storage
from .fusion import fused

# More would save little, and take long to compile.
_MOST_BINDINGS = 16


class Program:
    """`inputs` come with each run, and `outputs` are allocated for it, by their sizes."""

    def __init__(
        self,
        context: DeviceContext,
        steps: Sequence[Step],
        inputs: Sequence[Buffer],
        outputs: Mapping[Buffer, int],
        dtypes: Mapping[Buffer, DType],
        variables: Sequence[Variable] = (),
    ) -> None:
        self._context, self._steps, self._outputs, self._dtypes = context, steps, outputs, dtypes
        self._variables = list(variables)
        self._arguments = [*inputs, *outputs]
        self.written = {storage.buffer for step in steps for storage in step.written}
        self._layouts = {x.buffer: x.layout for step in steps for x in step.written if x.layout}
        self._real_writes = [each for each in self.written if type(each) is not Placeholder]

    def run(
        self,
        storages: dict[Buffer, Storage],
        real: Callable[[Buffer], Storage],
        setters: Sequence[Callable[[], None]] = (),
    ) -> None:
        """Adds the outputs to `storages`. `real` gives the owner of a buffer in the steps, and
        `setters` give the variables their values."""
        for buffer, size in self._outputs.items():
            storages[buffer] = self._allocate(buffer, size)
        if trace := self._context._queue.trace():
            trace.renew(self._variables, setters)
            self._record(trace, dict(storages), real)
            return
        plan, arguments = self._plan, [storages[buffer] for buffer in self._arguments]
        for set_values in setters:  # Last, so that running out of memory counts no step.
            set_values()
        plan.run(arguments, [variable.value for variable in self._variables])
        for buffer in self._real_writes:
            real(buffer).version += 1

    @cached_property
    def _plan(self) -> Plan:
        steps = expanded(self._fused(min(most_bindings(self._context), _MOST_BINDINGS)))
        arguments = [Storage(buffer, 0, 0) for buffer in self._arguments]
        return Plan(self._context, steps, arguments, self._variables, resident=True)

    @cached_property
    def _portable_steps(self) -> list[Step]:
        """For a recording, which may be exported."""
        in_browsers = BROWSER_LIMITS["max-storage-buffers-per-shader-stage"]
        return self._fused(min(most_bindings(self._context), in_browsers))

    def _fused(self, bindings: int) -> list[Step]:
        with untraced():
            steps = fused(self._steps, self._arguments, bindings)
        if not self._context._sanitizer:
            return steps
        marked: list[Step] = []
        unmarked = dict(self._dtypes)
        for step in steps:
            for storage in step.storages:
                if storage.buffer in unmarked and self._is_new(storage.buffer):
                    marked.append(Discard(storage, unmarked.pop(storage.buffer)))
            marked.append(step)
        # An output that no step touches, such as an empty one, must be known to the sanitizer too.
        untouched = [each for each in self._outputs if each in unmarked]
        return [
            *(Discard(Storage(b, self._outputs[b], 0), unmarked[b]) for b in untouched),
            *marked,
        ]

    def _allocate(self, placeholder: Buffer, size: int) -> Storage:
        if layout := self._layouts.get(placeholder):
            return self._context._memory._allocate_texture(layout, size)
        return self._context._memory._allocate(size, temporary=True)

    def _is_new(self, buffer: Buffer) -> bool:
        return buffer in self._outputs or buffer not in self._arguments

    def _record(
        self, trace: Trace, storages: dict[Buffer, Storage], real: Callable[[Buffer], Storage]
    ) -> None:
        def storage_for(storage: Storage) -> Storage:
            if type(storage.buffer) is not Placeholder:
                return real(storage.buffer)
            if storage.buffer not in storages:
                storages[storage.buffer] = self._allocate(storage.buffer, storage.size)
            return storages[storage.buffer]

        steps = self._portable_steps
        last_use = {storage.buffer: step for step in steps for storage in step.storages}
        for step in steps:
            trace.add(step.rebound(storage_for))
            for storage in step.storages:
                if last_use[storage.buffer] is step:
                    storages.pop(storage.buffer, None)
