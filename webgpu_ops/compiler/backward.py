"""The way back through a compiled function, for a backward pass that starts outside it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ..backends.interface import Buffer
from ..dtypes import DType
from ..ops.elementwise import cast
from ..runtime.capture.steps import Fill, Step
from ..runtime.context import DeviceContext
from ..runtime.storage import Part, Placeholder, Storage
from ..runtime.tensor import Tensor
from ..wgsl.layout import round_up
from .items import Elementwise, item_of
from .program import Program
from .tracing import Spec


class Backward:
    """`steps` lead from the `seeds`, one for each differentiable result, to the `gradients`."""

    def __init__(
        self,
        context: DeviceContext,
        forward: Sequence[Step],
        kept: Collection[Buffer],
        steps: Sequence[Step],
        seeds: Sequence[Spec],
        gradients: Sequence[Spec],
        dtypes: Mapping[Buffer, DType],
    ) -> None:
        """`kept` is what the forward pass is given, and what it returns."""
        self._context, self._seeds, self._gradients, self._dtypes = (
            context,
            seeds,
            gradients,
            dtypes,
        )
        self._steps = [*_recomputed(forward, kept, steps), *steps]
        self._sizes = {x.buffer: x.size for step in self._steps for x in step.storages}
        earlier = {x.buffer for step in forward for x in step.storages}.union(kept)
        remade = {x.buffer for step in self._steps[: -len(steps) or None] for x in step.written}
        # What it reads of the forward pass, and the tensors that it closes over.
        self.saved = {
            buffer: size
            for buffer, size in self._sizes.items()
            if (buffer in earlier and buffer not in remade) or type(buffer) is not Placeholder
        }
        self._programs: dict[tuple[bool, ...], tuple[Program, Collection[Buffer]]] = {}

    def run(
        self, saved: Mapping[Buffer, Storage], given: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        if (used := tuple(dy is not None for dy in given)) not in self._programs:
            self._programs[used] = self._program(used)
        program, zeros = self._programs[used]
        storages = dict(saved)
        for seed, dy in zip(self._seeds, given, strict=True):
            if dy is not None:
                storages[seed.buffer] = (cast(dy, dy.dtype) if dy._is_span else dy)._storage
        program.run(storages, saved.__getitem__)
        return [
            None if each.buffer in zeros else each.made(self._context, storages[each.buffer])
            for each in self._gradients
        ]

    def _program(self, used: tuple[bool, ...]) -> tuple[Program, Collection[Buffer]]:
        """Work that stems only from unused results gives zeros: run on zeros, it could give NaN."""
        live = {seed.buffer for seed, is_used in zip(self._seeds, used, strict=True) if is_used}
        inputs = [*live, *(each for each in self.saved if type(each) is Placeholder)]
        zeros = {seed.buffer for seed in self._seeds} - live
        steps: list[Step] = [
            _cleared(Storage(each, self._sizes[each], 0)) for each in zeros if self._sizes.get(each)
        ]
        for step in self._steps:
            touched = {storage.buffer for storage in step.storages}
            written = {storage.buffer: storage for storage in step.written}
            if touched & live:
                live.update(written)
                zeros.difference_update(written)
            elif touched & zeros:
                zeros.update(written)
                steps += [_cleared(x) for x in written.values() if x.size and not x.layout]
                continue
            steps.append(step)
        wanted = {each.buffer for each in self._gradients} - zeros - set(inputs)
        outputs = {buffer: self._sizes.get(buffer, 0) for buffer in wanted}
        return Program(self._context, steps, inputs, outputs, self._dtypes), zeros


def _cleared(storage: Storage) -> Fill:
    return Fill(Part(storage, 0, round_up(storage.size, 4)))


def _recomputed(
    forward: Sequence[Step], kept: Collection[Buffer], backward: Sequence[Step]
) -> list[Step]:
    """The elementwise steps to do again, so that fusion need not store their results."""
    items = list(map(item_of, forward))
    writes = Counter(buffer for item in items for buffer in item.writes)
    last_write = {buffer: index for index, item in enumerate(items) for buffer in item.writes}
    stored = {b for item in items if not isinstance(item, Elementwise) for b in item.touches}
    stored.update(kept, (storage.buffer for step in backward for storage in step.written))
    needed = {storage.buffer for step in backward for storage in step.storages}
    again: list[Step] = []
    for index, item in reversed(list(enumerate(items))):
        if not isinstance(item, Elementwise) or (buffer := item.defined) not in needed:
            continue
        steady = all(last_write.get(each, -1) < index for each in item.reads)
        if steady and writes[buffer] == 1 and buffer not in stored and type(buffer) is Placeholder:
            again.append(forward[index])
            needed.update(item.reads)
    return again[::-1]
