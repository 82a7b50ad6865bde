"""Launch a formula so that the same shader and bindings serve all values of its `Size`s.

Only exports do. In Python the values are known, and `evaluate` picks a faster layout by them.
"""

import math
from collections.abc import Sequence
from typing import Any

from ...runtime.dims import broadcast_dims, same_dims
from ...runtime.sizes import find_size, same
from ...runtime.tensor import Tensor
from ..map import Input
from ..operands import Operands
from ..views import View, view
from .code import spelled
from .formula import Formula

_WORKGROUP_SIZE = 128


def runs_at_any_size(inputs: Sequence[Input], outputs: Sequence[Tensor | View]) -> bool:
    """Whether all are whole tensors, whose shapes broadcast to the outputs' at all sizes."""
    if any(isinstance(x, View) for x in (*inputs, *outputs)):
        return False
    read, written = ([x for x in each if isinstance(x, Tensor)] for each in (inputs, outputs))
    shape = written[0].shape
    for x in (*read, *written):
        if x._storage.sized and find_size(x.size) is None:
            return False
        others = [y for y in written if y._storage.buffer is x._storage.buffer]
        if any(y.dtype != x.dtype for y in others):
            return False
    whole = broadcast_dims([shape, *(x.shape for x in read)])
    return whole is not None and all(same_dims(whole, y.shape) for y in written)


def evaluate_at_any_size(
    op: str, formula: Formula, inputs: Sequence[Any], outputs: Sequence[Tensor]
) -> None:
    context = outputs[0]._context
    tensors = {f"out{number}": y for number, y in enumerate(outputs)}
    kinds, names, scalars = dict.fromkeys(tensors, "write"), [], {}
    written = {y._storage.buffer: name for name, y in tensors.items()}
    for number, x in enumerate(inputs):
        name = f"in{number}"
        if not isinstance(x, Tensor):
            scalars[name] = x
        elif x._storage.buffer in written:
            name = written[x._storage.buffer]
            kinds[name] = "update"
        else:
            tensors[name], kinds[name] = x, "read"
        names.append(name)

    (*outer, width), strides = _merged(outputs[0].shape, tensors)
    pieces = (width + 3) // 4
    count = math.prod(outer) * pieces
    operands = Operands(context, count=count, width=width, pieces=pieces)
    operands.extents(tuple(outer))
    for name, x in tensors.items():
        layout = _layout(x, strides[name], width, writes=kinds[name] != "read")
        operands.view(name, view(x, (x._count,)), kinds[name], layout)
        operands.strides(name, strides[name])
    operands.scalars(scalars)
    frame = {"rank": len(outer), "workgroupSize": _WORKGROUP_SIZE, "quads": 1, "whole_runs": False}
    code = spelled(formula, names, context._traits)
    operands.launch(op, "elementwise/formula", frame | {"code": code}, threads=count)


def _merged(
    shape: Sequence[Any], tensors: dict[str, Tensor]
) -> tuple[list[Any], dict[str, list[Any]]]:
    """The shape, with neighbouring axes merged where the same tensors repeat, and the strides."""
    sizes: list[Any] = []
    present: list[set[str]] = []  # for each axis, the tensors that have it
    for axis in range(-len(shape), 0):
        having = {n for n, x in tensors.items() if x.ndim >= -axis and not same(x.shape[axis], 1)}
        if present and having == present[-1]:
            sizes[-1] *= shape[axis]
        elif having:
            sizes.append(shape[axis])
            present.append(having)
    strides = {}
    for name in tensors:
        own = [size if name in having else 1 for size, having in zip(sizes, present, strict=True)]
        strides[name] = [
            math.prod(own[axis + 1 :]) if name in having else 0
            for axis, having in enumerate(present)
        ]
    return sizes, strides


def _layout(x: Tensor, strides: Sequence[Any], width: Any, *, writes: bool) -> str:
    *outer, step = strides
    if same(step, 0):
        return "splat"
    # A lone row may spill into the padding after it.
    aligned = all(map(_in_fours, [x._offset, *outer, *[width] * (writes and bool(outer))]))
    return "wide" if aligned else "strided"


def _in_fours(number: Any) -> bool:
    return same(number % 4, 0)
