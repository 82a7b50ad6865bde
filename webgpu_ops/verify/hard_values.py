"""Check ops at the values that fast math breaks: NaN, infinities, and the huge and the tiny."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import ops
from ..context import Context
from ..reference import REFERENCES
from .awkward import EDGES, assert_agrees, by_twin, drawn, each_change, edges_of, floats_as
from .compare import Arguments, as_tuple, made, map_arrays, require
from .session import Check


def hard_values(names: Iterable[str], dtype: str) -> Iterator[Check]:
    for name in names:
        yield Check(f"hard values in {dtype}", name, partial(_check, name, dtype))


def _check(name: str, dtype: str, context: Context) -> None:
    reference = REFERENCES[name]
    if reference.arity and dtype == "float32":
        arguments, options = edges_of(name)
        _compare(context, name, arguments, dtype, "at the edges:", **options)
        if reference.arity == 1 and reference.differentiable:
            _slopes(context, name)
    arguments, arrays = drawn(reference.awkward or reference.samples[0])
    for note in each_change(dict(enumerate(arrays)), dtype):
        _compare(context, name, arguments, dtype, note)


def _compare(
    context: Context, name: str, arguments: Arguments, dtype: str, note: str, **options: Any
) -> None:
    arguments = floats_as(dtype, arguments)
    args, kwargs = made(context, map_arrays(context.tensor, arguments))
    ours = map(np.asarray, as_tuple(getattr(ops, name)(*args, **kwargs)))
    single, double = (by_twin(name, arguments, each) for each in ("float32", "float64"))
    for index, results in enumerate(zip(ours, single, double, strict=True)):
        assert_agrees(*results, f"{note} result {index}", **options)


def _slopes(context: Context, name: str) -> None:
    """Where exp overflows, gradients go wrong first. Only smooth places have a slope to compare."""
    points = EDGES[(abs(EDGES) > 0.1) & (abs(EDGES) < 100)].astype("float32").astype("float64")
    x, step = context.tensor(points, requires_grad=True), 1e-6
    if (y := getattr(ops, name)(x)).dtype.kind != "f":
        return
    y.backward(context.full(x.shape, 1))
    below, at, above = (by_twin(name, ((points + h,), {}), "float64")[0] for h in (-step, 0, step))
    found = np.asarray(x.grad)
    with np.errstate(all="ignore"):
        left, right = (at - below) / step, (above - at) / step
        allowed = 2e-3 * abs(right) + 1e-5
        smooth = (abs(left - right) <= allowed / 2) & (abs(right) < 1e38) & (abs(at) < 1e38)
        wrong = smooth & ~(abs(found - right) <= allowed)
    require(
        not wrong.any(), f"the slopes at {points[wrong]} are {found[wrong]}, not {right[wrong]}"
    )
