"""Launch matrix products on strided views: the templates in shaders/matmul."""

import math
from typing import Any, NamedTuple

from ..dtypes import FLOAT32
from ..runtime.context import Context
from ..wgsl.layout import round_up
from ._launch import Launch
from ._map import copy, empty_like
from ._variants import Family, Variant
from ._views import View, coalesce, view
from ._windows import Window, binding_limit, windows

# A longer sum is taken in pieces, which keeps every variant within a driver's loop budget and cuts
# rounding error: over a vocabulary, pieces of 32,768 made SmolLM2's gradients 15 times less exact.
_LONGEST_SUM, _PIECE = 4096, 2048
# Most products have at most this many batch axes, and so can share one shader.
_BATCH_RANK = 3
# From this size on, an operand is read often enough to repay copying it into aligned rows.
_WORTH_ALIGNING = 256
_FAR = 1 << 30


class Band(NamedTuple):
    """The elements of a matrix with low <= column − row <= high."""

    low: int = -_FAR
    high: int = _FAR

    def transposed(self) -> "Band":
        return Band(-self.high, -self.low)

    def seen_from(self, row: int, column: int) -> "Band":
        """The same band, in a block whose first element is at (row, column)."""
        low, high = (max(-_FAR, min(edge + row - column, _FAR)) for edge in self)
        return Band(low if self.low > -_FAR else -_FAR, high if self.high < _FAR else _FAR)


EVERYWHERE = Band()


class _Problem(NamedTuple):
    batch: int
    m: int
    n: int
    k: int

    @property
    def work(self) -> int:
        return math.prod(self)


class _Plan(NamedTuple):
    template: str
    workgroupSize: int
    tile_rows: int
    tile_columns: int
    quads: int
    shuffle: bool = False


def _registers(rows: int, quads: int, size: int = 8) -> _Plan:
    return _Plan("matmul/registers", size, rows, size * 4 * quads, quads)


def _shuffle(context: Context, problem: _Problem) -> _Plan | None:
    lanes = context._traits.subgroup_lanes
    if lanes not in (4, 8, 16):
        return None
    rows, quads = (64, 1) if lanes == 16 else (32, 2)
    if context._traits.slow_loads and problem.m >= 64 and problem.work >= 1 << 26:
        rows = 64  # A third fewer loads for each product, and twice as long to compile.
    return _registers(rows, quads, lanes)._replace(shuffle=True)


def _tiled(quads: int) -> _Plan:
    return _Plan("matmul/tiled", 256, 64 * quads, 64 * quads, quads)


def _large(problem: _Problem) -> bool:
    """Whether a product repays a CPU driver's second or two of compiling a wide tile."""
    return problem.m > 8 and problem.n > 8 and problem.work >= 1 << 20


def _fills_gpu(problem: _Problem) -> bool:
    return min(problem.m, problem.n) >= 128 and problem.batch * problem.m * problem.n >= 1 << 20


MATMUL: Family[_Problem, _Plan] = Family(
    "matmul",
    [
        Variant("row", "any", lambda *_: _registers(1, 1, 32), lambda problem: problem.m == 1),
        Variant("shuffle", "cpu", _shuffle, _large),
        Variant("registers", "cpu", lambda *_: _registers(16, 2), _large),
        Variant("tiled-128", "gpu", lambda *_: _tiled(2), _fills_gpu),
        Variant("tiled-64", "gpu", lambda *_: _tiled(1), lambda problem: problem.m > 8),
        Variant("small", "any", lambda *_: _registers(4, 1, 32)),
    ],
)


def multiply(
    op: str,
    c: View,
    a: View,
    b: View,
    *,
    bias: View | None = None,
    alpha: float = 1.0,
    accumulate: bool = False,
    wanted: Band = EVERYWHERE,
    nonzero: Band = EVERYWHERE,
) -> None:
    """c = alpha·a·b + bias, or c += that. The batch axes of a and b broadcast to those of c.

    Outside `wanted`, c may be left as it was. Outside `nonzero`, a must hold zeros.
    """
    context = c.base._context
    *batch, m, n = c.shape
    k = a.shape[-1]
    if k == 0:
        copy(c, 0.0 if bias is None else bias, accumulate=accumulate)
        return
    if n < min(m, 8) and bias is None and wanted == nonzero == EVERYWHERE:
        # Invocations lie side by side along n, so the long side belongs there.
        c, a, b, m, n = c.transposed(), b.transposed(), a.transposed(), n, m
    if min(m, n, k) >= _WORTH_ALIGNING:
        a, b = _aligned(a), _aligned(b)
    shape = (*batch, m, n, k)
    views = {"a": a.inserted(-2), "b": b.transposed().inserted(-3), "c": c.inserted(-1)}
    if bias is not None:
        views["bias"] = bias.inserted(-1)
    views = {name: each.broadcast(shape) for name, each in views.items()}
    views = coalesce(views, 0, len(batch), _BATCH_RANK)
    pieces = list(
        windows(context, views["c"].shape, views, {-1: _PIECE} if k > _LONGEST_SUM else None)
    )

    if c.base.dtype != FLOAT32 and any(piece.start[-1] for piece in pieces):
        # Sums that pass through memory between windows must not round to float16 on the way.
        exact = view(empty_like(c.base, c.shape, FLOAT32))
        multiply(op, exact, a, b, bias=bias, alpha=alpha, wanted=wanted, nonzero=nonzero)
        copy(c, exact, accumulate=accumulate)
        return
    for piece in pieces:
        *_, row, column, depth = piece.start
        uniforms: dict[str, Any] = {"alpha": alpha}
        uniforms["wanted_low"], uniforms["wanted_high"] = wanted.seen_from(row, column)
        uniforms["nonzero_low"], uniforms["nonzero_high"] = nonzero.seen_from(row, depth)
        _launch(op, context, piece, uniforms, accumulate or depth > 0)


def _aligned(operand: View) -> View:
    """The operand, copied if need be so that its rows can be read by the vec4."""
    if operand.strides[-1] != 1:
        return _aligned(operand.transposed()).transposed() if operand.strides[-2] == 1 else operand
    *outer, width = operand.shape
    padded = (*outer, round_up(width, 4))
    too_large = math.prod(padded) * 4 > binding_limit(operand.base._context)
    if too_large or not any(place % 4 for place in (operand.offset, *operand.strides[:-1])):
        return operand
    aligned = view(empty_like(operand.base, padded)).sliced(-1, 0, width)
    copy(aligned, operand)
    return aligned


def _launch(
    op: str, context: Context, window: Window, uniforms: dict[str, Any], accumulate: bool
) -> None:
    *batch, m, n, k = window.shape
    views = window.views
    a, b = views["a"].picked(-2, 0), views["b"].picked(-3, 0)
    plan = MATMUL.choose(context, _Problem(math.prod(batch), m, n, k))
    a_along, b_along = "k" if plan.tile_rows == 1 else _vector_axis(a, "m"), _vector_axis(b, "n")
    launch = Launch(context, m=m, n=n, k=k, **uniforms)
    launch.extents(tuple(batch))
    launch.view("a", a if a_along == "k" else a.transposed(), "read")
    launch.view("b", b if b_along == "k" else b.transposed(), "read")
    launch.view("c", views["c"].picked(-1, 0), "update" if accumulate else "write")
    if "bias" in views and window.start[-1] == 0:
        launch.view("bias", views["bias"].picked(-1, 0), "read")
    values = plan._asdict() | {"batch_rank": len(batch), "a_along": a_along, "b_along": b_along}
    grid = -(-m // plan.tile_rows), -(-n // plan.tile_columns), math.prod(batch)
    launch.run(op, plan.template, values, workgroups=grid)


def _vector_axis(operand: View, outer: str) -> str:
    """The axis along which an operand of shape (..., outer, k) lies next to itself in memory."""
    return (
        outer if operand.shape[-2] > 1 and operand.strides[-2] == 1 != operand.strides[-1] else "k"
    )
