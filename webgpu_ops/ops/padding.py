"""Padding, as copies of a few strided views."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from .. import checks as check
from ..autograd.engine import Gradients, record
from ..dtypes import FLOAT32, WGSL_SCALAR, host_array
from ..errors import ArgumentError
from ..kernels.elementwise.evaluate import converted, copy
from ..kernels.map import empty_like
from ..kernels.reduce import summed
from ..kernels.views import View, view
from ..runtime.dispatch.launch import Variable
from ..runtime.tensor import Tensor

__all__ = ["pad"]


class _Stretch(NamedTuple):
    """Outputs along one axis, and the input that the first one reads; the rest follow by `step`."""

    outputs: range
    source: int
    step: int


def pad(
    input: Tensor,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float | None = None,
) -> Tensor:
    """`pad` is (before, after) for the last axis, then for the one before. Negative ones crop."""
    op, x = "pad", input
    check.tensors(op, input=x)
    check.choice(op, "mode", mode, ("constant", "reflect", "replicate", "circular"))
    amounts, shape = check.integers(op, "pad", pad), x.shape
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ArgumentError(f"{op}: pad must hold a pair for each of the last axes of {shape}")
    fill = host_array(0 if value is None else value, x.dtype, f"{op}: value")
    if fill.ndim or (mode != "constant" and fill != 0):
        raise ArgumentError(f"{op}: value must be one number, and only for mode='constant'")
    amounts += (0,) * (2 * x.ndim - len(amounts))
    margins = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    stretches = [_stretches(mode, size, *pair) for size, pair in zip(shape, margins, strict=True)]
    y = empty_like(x, tuple(size + sum(pair) for size, pair in zip(shape, margins, strict=True)))

    def blocks(target: View, source: View) -> Iterator[tuple[View, View]]:
        for block in itertools.product(*stretches):
            to, of = target, source
            for axis, (outputs, first, step) in enumerate(block):
                to = to.sliced(axis, outputs.start, len(outputs))
                of = of.sliced(axis, first, len(outputs), step)
            yield to, of

    if mode == "constant" and max(amounts, default=0) > 0:
        scalar = "f32" if x.dtype.kind == "f" else WGSL_SCALAR[x.dtype]
        copy(y, Variable(fill.item(), scalar))
    for to, of in blocks(view(y), view(x)):
        copy(to, of)

    def backward(dy: Tensor) -> Gradients:
        dx = dy._context.zeros(shape, FLOAT32)
        for of, to in blocks(view(dy), view(dx)):
            repeats = [axis for axis, stride in enumerate(to.strides) if stride == 0]
            share = view(summed(op, of, repeats)) if repeats else of
            copy(to._replace(shape=share.shape), share, accumulate=True)
        return [converted(dx, dy.dtype)]

    record(op, [y], [x], backward)
    return y


def _stretches(mode: str, size: int, before: int, after: int) -> list[_Stretch]:
    """For a constant, only what x fills."""
    first, end, total = max(-before, 0), size - max(-after, 0), before + size + after
    most = {"reflect": size - 1, "circular": end - first, "replicate": 0 if size == 0 else None}
    limit = most.get(mode)
    if total < 0 or (limit is not None and max(before, after) > max(limit, 0)):
        raise ArgumentError(
            f"pad: an axis of size {size} cannot take pad {before, after} in mode {mode!r}"
        )
    found = [_Stretch(range(before, before + size), 0, 1)]
    if mode != "constant":
        left, right, step = {
            "reflect": (before, size - 2, -1),
            "replicate": (0, size - 1, 0),
            "circular": (end - before, first, 1),
        }[mode]
        found += [
            _Stretch(range(before), left, step),
            _Stretch(range(before + size, total), right, step),
        ]
    kept = [
        (range(max(each.outputs.start, 0), min(each.outputs.stop, total)), each) for each in found
    ]
    return [
        _Stretch(own, source + (own.start - outputs.start) * step, step)
        for own, (outputs, source, step) in kept
        if own
    ]
