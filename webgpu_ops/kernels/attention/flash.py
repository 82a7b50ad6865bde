"""Launch flash attention, which keeps two numbers for each query and no scores."""

import math
from collections.abc import Callable

from ...backends.interface import OFFSET_ALIGNMENT
from ...dtypes import FLOAT32
from ...runtime.capture.launchers import launcher
from ...runtime.context import DeviceContext
from ...runtime.faults import LOOP_BUDGET
from ...runtime.tensor import Tensor
from ..map import empty_like
from ..operands import Operands
from ..variants import MANY_REGISTERS
from ..views import View, view
from ..windows import binding_limit, windows
from .problem import Attention, Forward, Gradients

_TILE = 64
# Larger heads would need more registers than a GPU gives an invocation.
_LARGEST_HEAD = 128
# Of all the loops, in one tile.
_MOST_ITERATIONS = 160


def _chunks(x: Tensor) -> int:
    return -(-x.shape[3] // _TILE)


def _room(vendor: str) -> int:
    """How many chunks of results an invocation can hold, beside its scores."""
    return 5 if vendor in MANY_REGISTERS else 2 if vendor in ("apple", "qualcomm") else 1


def spills(vendor: str, problem: Attention) -> bool:
    return max(_chunks(problem.k), _chunks(problem.v)) > _room(vendor)


def plan(context: DeviceContext, problem: Attention) -> Forward | None:
    q, k, v = problem.q, problem.k, problem.v
    rows, keys, width = problem.group * q.shape[2], k.shape[2], max(k.shape[3], v.shape[3], 4)
    # Windows cut only between key heads, so all that belongs to one must fit a binding.
    elements = max(rows, keys) * width
    if problem.mask is not None:
        mask = problem.over_scores(problem.mask)
        reach = sum((n - 1) * s for n, s in zip(mask.shape[2:], mask.strides[2:], strict=True))
        elements = max(elements, reach + 1)
    tiles = max(problem.group * -(-q.shape[2] // _TILE), -(-keys // _TILE))
    iterations = tiles * _MOST_ITERATIONS
    fits = (
        0 < min(k.shape[3], v.shape[3]) <= width <= _LARGEST_HEAD
        and 4 * elements + 2 * OFFSET_ALIGNMENT <= binding_limit(context)
        and not (context._traits.cuts_loops and iterations > LOOP_BUDGET)
        and not problem.mask_needs_gradient
    )
    return forward if fits else None


def forward(problem: Attention, out: Tensor) -> Callable[[Tensor], Gradients]:
    stats = view(empty_like(out, (*problem.row_shape, 4), FLOAT32))
    _run(problem, "forward", {}, {"out": problem.by_query(out), "stats": stats})

    def backward(dout: Tensor) -> Gradients:
        problem.find_delta(stats.sliced(-1, 2, 1), dout, out)
        dq, dk, dv = (empty_like(x) for x in (problem.q, problem.k, problem.v))
        read = {"dout": problem.by_query(dout), "stats": stats}
        _run(problem, "queries", read, {"dq": problem.by_query(dq)})
        of_keys, of_values = {"dk": problem.by_key(dk)}, {"dv": problem.by_key(dv)}
        capped = problem.softcap is not None  # Its slopes need room too.
        if _chunks(dk) + _chunks(dv) + capped <= _room(dk._context._traits.vendor):
            _run(problem, "keys", read, of_keys | of_values)
        else:  # Each works out the scores.
            _run(problem, "keys", read, of_keys)
            _run(problem, "values", read, of_values)
        return [dq, dk, dv, None]

    return backward


def _use_of_registers(vendor: str, results: dict[str, Tensor]) -> dict[str, int]:
    """The template's header explains these values."""
    chunks, roomy = sum(map(_chunks, results.values())), vendor in MANY_REGISTERS
    slopes = "dq" in results or "dk" in results  # They take as much room as a chunk.
    ahead = roomy or (chunks == 1 and chunks + slopes <= _room(vendor))
    return {"unrolled": roomy, "blocks": 2 if roomy and chunks == 1 else 1, "ahead": ahead}


@launcher
def _run(problem: Attention, step: str, read: dict[str, View], write: dict[str, View]) -> None:
    q, k, v = problem.q, problem.k, problem.v
    views = (
        {"q": problem.by_query(q), "k": problem.by_key(k), "v": problem.by_key(v)} | read | write
    )
    if problem.mask is not None:
        views["mask"] = problem.over_scores(problem.mask)
    if step == "values":
        del views["v"]
    results = {name: each.base for name, each in write.items() if name != "stats"}
    values = problem.score_values | _use_of_registers(q._context._traits.vendor, results)
    values |= {"step": step, "results": (*results,), "key_chunks": _chunks(k)}
    values |= {"value_chunks": _chunks(v), "ragged": any(x.shape[3] % 16 for x in (k, v))}
    by_key = step in ("keys", "values")
    for window in windows(q._context, problem.row_shape[:2], views):
        operands = Operands(
            q._context,
            queries=q.shape[2],
            keys=k.shape[2],
            key_size=k.shape[3],
            value_size=v.shape[3],
            low=problem.band.low,
            high=problem.band.high,
            scale=problem.scale,
            cap=problem.softcap or 1.0,
        )
        operands.extents((*window.shape, problem.group))
        if (mask := window.views.pop("mask", None)) is not None:
            operands.view("mask", mask, "read", layout="strided")
        operands.views(window.views, write)
        rows, heads = (k.shape[2], 1) if by_key else (q.shape[2], problem.group)
        grid = -(-rows // _TILE), math.prod(window.shape) * heads
        others = problem.group * q.shape[2] if by_key else k.shape[2]
        flops = 4 * _TILE * others * (k.shape[3] + v.shape[3])
        operands.launch("attention", "attention/flash", values, workgroups=grid, flops=flops)
