"""Bind spans to a user's kernel, through copies where WebGPU cannot bind them as they are."""

from collections.abc import Sequence
from dataclasses import replace

from ...backends.interface import OFFSET_ALIGNMENT
from ..sanitizer.spans import copy_with_marks
from ..storage import Part
from ..tensor import Tensor
from .launch import Launch


def overlap(a: Part, b: Part) -> bool:
    """Of parts whose sizes are exact, as `Tensor._part` gives those of spans."""
    meet = a.offset < b.offset + b.size and b.offset < a.offset + a.size
    return meet and a.storage.buffer is b.storage.buffer


def run_on_spans(launch: Launch, tensors: Sequence[Tensor]) -> None:
    """`tensors` are those of its resources. None that it writes may overlap another."""
    context, resources = tensors[0]._context, list(launch.resources)
    copies: dict[int, Tensor] = {}
    for position, (x, part) in enumerate(zip(tensors, launch.resources, strict=True)):
        buffers = [each.storage.buffer for each in resources]
        # WebGPU lets no buffer be both written and otherwise bound, whatever the ranges.
        conflicts = buffers.count(part.storage.buffer) > 1 and any(
            buffers[each] is part.storage.buffer for each in launch.writes
        )
        if x._is_span and (conflicts or part.offset % OFFSET_ALIGNMENT or part.size % 4):
            copies[position] = context._empty(x.shape, x.dtype)
            resources[position] = copies[position]._part()
    assign = copy_with_marks if context._sanitizer else Tensor._assign
    with context._queue.held():
        for position, copy in copies.items():
            assign(copy, tensors[position])
        context._queue.run(replace(launch, resources=resources))
        for position in copies.keys() & launch.writes:
            assign(tensors[position], copies[position])
